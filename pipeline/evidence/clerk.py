"""The thread that makes a worker's evidence and hands it in, so that no stream waits for that."""

import threading
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple, TypeAlias

from tinywatch.model.errors import TinywatchError
from tinywatch.model.userfile import write_whole
from tinywatch.pipeline.evidence.archive import check_room
from tinywatch.pipeline.evidence.link import EvidenceError, Link, NoArchiveError
from tinywatch.pipeline.evidence.orders import Clip, Darkroom, Snapshot
from tinywatch.pipeline.store import Store, StoreError
from tinywatch.pipeline.stream import Shot, Stream

MAX_ORDERS = 16  # of a camera
MAX_HELD_BYTES = 192 << 20  # of the pictures of all cameras' orders
FILE_WAITS_FROM = 4
MAX_OUTBOX_BYTES = 96 << 20
POLL_S = 0.1
RETRY_S = 2.0
BEHIND = "events come faster than their evidence can be made"

Order: TypeAlias = Snapshot | Clip


class _Made(NamedTuple):
    stream: Stream
    name: str
    content: bytes


class Clerk:
    def __init__(self, store: Store) -> None:
        self._link = Link(store)
        self._darkroom = Darkroom()
        self._changed = threading.Condition()
        self._orders: dict[Stream, list[Order]] = {}
        """The stream that has waited longest comes first."""
        self._held_bytes = 0
        self._outbox: deque[_Made] = deque()
        self._retry_at_s = self._refused_until_s = 0.0
        self.pending = 0
        self.trouble: str | None = None
        """The latest, of any stream."""

    def order(
        self, stream: Stream, shot: Shot, event_id: str, snapshot: bool, clip: bool
    ) -> tuple[str | None, str | None]:
        """The names that they will have. The events of one frame share a snapshot."""
        stem = event_id
        if isinstance(shot.settings.evidence, Path):
            stem = f"{stream.claim.stream}-{shot.frame:06}-{event_id[:8]}"
        with self._changed:
            if snapshot and not shot.original:
                self._lose(stream, "its frames wait too long for Redis or a detector")
            elif snapshot and not shot.snapshot and shot.original and self._has_room(stream):
                shot.snapshot = f"{stem}.jpg"
                self._add(stream, Snapshot(shot.snapshot, shot.original, shot.main_cue))
            return shot.snapshot if snapshot else None, (
                self._order_clip(stream, shot, f"{stem}.mp4") if clip else None
            )

    def await_room(self, stream: Stream) -> None:
        """A file waits for its evidence, and so loses none."""
        while stream in self._orders and not stream.ended.is_set():
            with self._changed:
                if sum(one.is_ready for one in self._orders.get(stream, ())) < FILE_WAITS_FROM:
                    return
                self._changed.wait(POLL_S)

    def run(self) -> None:
        while True:
            if taken := self._take():
                self._make(*taken)
            self._hand_in()
            with self._changed:
                self.pending -= bool(taken)
                self._changed.notify_all()

    def _order_clip(self, stream: Stream, shot: Shot, name: str) -> str | None:
        if not (cue := shot.main_cue or shot.cue):
            self._lose(stream, stream.tape_trouble or "no keyframe has come yet for a clip")
            return None
        after_s = shot.settings.clip_after_s
        to_s = cue.at_s + after_s
        for one in (one for one in self._orders.get(stream, ()) if isinstance(one, Clip)):
            if one.cue.tape is cue.tape and 0 <= cue.at_s - one.cue.at_s <= after_s / 2:
                one.to_s = max(one.to_s, to_s)
                return one.name
        if not self._has_room(stream):
            return None
        self._add(stream, Clip(name, cue, to_s))
        return name

    def _has_room(self, stream: Stream) -> bool:
        orders = len(self._orders.get(stream, ()))
        if time.monotonic() < self._refused_until_s:
            self._lose(stream, str(self.trouble))
        elif stream.live and (
            orders >= MAX_ORDERS or (orders and self._held_bytes > MAX_HELD_BYTES)
        ):
            self._lose(stream, BEHIND)
        else:
            return True
        return False

    def _add(self, stream: Stream, order: Order) -> None:
        self._orders.setdefault(stream, []).append(order)
        self._held_bytes += _held_by(order)
        self.pending += 1
        self._changed.notify_all()

    def _take(self) -> tuple[Stream, Order] | None:
        with self._changed:
            for stream, orders in self._orders.items():
                if order := next((one for one in orders if one.is_ready), None):
                    orders.remove(order)
                    del self._orders[stream]
                    if orders:
                        self._orders[stream] = orders
                    self._held_bytes -= _held_by(order)
                    return stream, order
            self._changed.wait(POLL_S if self._orders or self._outbox else None)
        return None

    def _make(self, stream: Stream, order: Order) -> None:
        try:
            content, place = order.make(self._darkroom), stream.settings.evidence
            if isinstance(place, Path):
                check_room(place, len(content))
                write_whole(place / order.name, content)
                stream.evidence_trouble = None
            else:
                self._outbox.append(_Made(stream, order.name, content))
        except Exception as error:  # one stream's odd video must not end the others' evidence
            known = isinstance(error, TinywatchError)
            cause = str(error) if known else getattr(error, "strerror", type(error).__name__)
            self._lose(stream, cause)

    def _hand_in(self) -> None:
        """What is made while `serve` or Redis is away is kept for them, the newest first."""
        outbox = self._outbox
        while outbox and time.monotonic() >= self._retry_at_s:
            stream, name, content = outbox[0]
            try:
                self._link.put(name, content)
                stream.evidence_trouble = None
            except (NoArchiveError, StoreError) as error:
                stream.evidence_trouble = str(error)
                self._retry_at_s = time.monotonic() + RETRY_S
                break
            except TinywatchError as error:
                self._lose(stream, str(error))
                if isinstance(error, EvidenceError) and name.endswith(".jpg"):
                    self._refused_until_s = time.monotonic() + RETRY_S
            outbox.popleft()
        excess = sum(len(one.content) for one in outbox) - MAX_OUTBOX_BYTES
        while excess > 0:
            excess -= len((lost := outbox.popleft()).content)
            self._lose(lost.stream, "no `tinywatch serve` has taken it in time")

    def _lose(self, stream: Stream, cause: str) -> None:
        stream.counts.evidence_dropped += 1
        stream.evidence_trouble = self.trouble = cause


def _held_by(order: Order) -> int:
    return (
        order.frame.size.width * order.frame.size.height * 2 if isinstance(order, Snapshot) else 0
    )
