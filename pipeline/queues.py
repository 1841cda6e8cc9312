"""The bounded queues between a worker's readers, its senders and its publisher."""

import math
import threading
import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from tinywatch.pipeline import batching
from tinywatch.pipeline.detector import NOTHING, Answer
from tinywatch.pipeline.events import StreamEvent
from tinywatch.pipeline.health import OVERLOAD, REDIS
from tinywatch.pipeline.stages import Stages
from tinywatch.pipeline.stream import Settings, Shot, Stream

NO_PICTURE = np.empty((0, 0, 3), np.uint8)


class Ready(NamedTuple):
    """A stream's next items, with nothing unanswered before them."""

    stream: Stream
    items: list[Shot | StreamEvent]
    last: bool


class _Lane:
    """Slow models' frames go in other chunks than fast ones', and so never hold those up."""

    def __init__(self, lock: "threading.RLock", size: batching.ChunkSize) -> None:
        self.chunk_due = threading.Condition(lock)
        self.size = size
        self.chunk_frames = size.frames(cameras=False)
        self.waiting = 0
        self.departure_s = math.inf
        """The deadline that a sender has been told of."""


class Queues:
    """Carries out the policy in `batching`. Any thread may call any method."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._publishable = threading.Condition(self._lock)
        self._room: dict[Stream, threading.Condition] = {}
        self.stages = Stages()
        sizes = batching.ChunkSize(), batching.ChunkSize(first=1)
        self._lanes = [_Lane(self._lock, size) for size in sizes]

    def add(self, stream: Stream) -> None:
        with self._lock:
            self._room[stream] = threading.Condition(self._lock)

    def remove(self, stream: Stream) -> None:
        with self._lock:
            self._discard(stream, len(stream.unpublished))
            stream.ended.set()
            if room := self._room.pop(stream, None):
                room.notify()

    def update(self, stream: Stream, settings: Settings) -> None:
        with self._lock:
            stream.settings = settings
            if room := self._room.get(stream):
                room.notify()

    def streams(self) -> list[Stream]:
        with self._lock:
            return list(self._room)

    def put(self, stream: Stream, shot: Shot) -> None:
        """When the stream has no room, a file waits and a live stream drops its oldest frame."""
        with self._lock:
            while not stream.ended.is_set():
                if stream.live and batching.is_clogged(stream, shot):
                    stream.counts.dropped[REDIS] += 1
                    if not self._drop_oldest_settled(stream, Shot):
                        return
                elif batching.has_room(stream, shot, self._lane(shot).chunk_frames):
                    (self._carry if shot.like else self._enqueue)(stream, shot)
                    return
                elif stream.live:
                    self._drop_oldest_waiting(stream)
                else:
                    self._room[stream].wait()

    def put_answered(self, stream: Stream, shot: Shot) -> None:
        """Queues a teacher's answer behind the frames so far."""
        with self._lock:
            if batching.is_clogged(stream, shot):
                stream.counts.dropped[REDIS] += 1
            elif not stream.ended.is_set():
                shot.original = shot.original if batching.keeps_frame(stream, shot) else None
                stream.unpublished.append(shot)
                self._publishable.notify()

    def announce(
        self,
        stream: Stream,
        change: StreamEvent,
        *,
        last: bool = False,
        only_from: Collection[str] = (),
    ) -> None:
        """Queues a change of state behind the frames so far."""
        with self._lock:
            if not stream.ended.is_set() and (not only_from or stream.state in only_from):
                self._append_change(stream, change, last=last)

    def abort(self, stream: Stream, change: StreamEvent) -> None:
        """Ends a stream before its first frame that has no answer yet."""
        with self._lock:
            ready = len(self._ready(stream))
            if stream.ended.is_set() and ready == len(stream.unpublished):
                return
            self._discard(stream, len(stream.unpublished) - ready)
            self._append_change(stream, change, last=True)

    def take_chunk(self, slow: bool = False) -> list[tuple[Stream, Shot]]:
        """Waits until a chunk is full or due."""
        lane = self._lanes[slow]
        with self._lock:
            while True:
                busy = [
                    one for one in self._room if one.waiting and self._lane(one.waiting[0]) is lane
                ]
                lane.departure_s = batching.next_departure_s(busy, lane.chunk_frames)
                wait_s = lane.departure_s - time.monotonic()
                if wait_s <= 0:
                    break
                lane.chunk_due.wait(None if wait_s == math.inf else wait_s)
            chunk = batching.choose(busy, lane.chunk_frames)
            now_s = time.monotonic()
            for stream, shot in chunk:
                shot.sent_s = now_s
                self._left(stream.waiting.popleft(), stream)
            lane.departure_s = math.inf
            for stream in dict(chunk):
                self._room[stream].notify()
            if lane.waiting:
                lane.chunk_due.notify()
            return chunk

    def settle(self, chunk: Sequence[tuple[Stream, Shot]], answer: Answer) -> None:
        lane, now_s = self._lane(chunk[0][1]), time.monotonic()
        with self._lock:
            self.stages.chunk_frames.add(len(chunk))
            lane.size.observe(len(chunk), answer.busy_s)
            lane.chunk_frames = lane.size.frames(cameras=any(one.live for one in self._room))
            for (stream, shot), found in zip(chunk, answer.found, strict=True):
                shot.found, shot.picture, shot.answered_s = found, NO_PICTURE, now_s
                shot.original = shot.original if batching.keeps_frame(stream, shot) else None
                stream.counts.detecting_s += answer.busy_s / len(chunk)
            self._publishable.notify()

    def take_ready(self, timeout_s: float | None = None) -> list[Ready]:
        """Waits until some stream has something to publish. Empty after the timeout."""
        with self._lock:
            while not (ready := self._all_ready()):
                if not self._publishable.wait(timeout_s):
                    return []
            for stream, items in ready.items():
                for _ in items:
                    stream.unpublished.popleft()
                self._room[stream].notify()
            return [
                Ready(stream, items, last=stream.ended.is_set() and not stream.unpublished)
                for stream, items in ready.items()
            ]

    def _lane(self, shot: Shot) -> _Lane:
        return self._lanes[shot.settings.model.slow]

    def _enqueue(self, stream: Stream, shot: Shot) -> None:
        lane, shot.queued_s = self._lane(shot), time.monotonic()
        stream.waiting.append(shot)
        stream.unpublished.append(shot)
        lane.waiting += 1
        # Waking a sender for every frame would cost more than the queueing does.
        full = batching.is_full(lane.waiting, lane.waiting * shot.held_bytes, lane.chunk_frames)
        if full or batching.deadline_s(stream) < lane.departure_s:
            lane.departure_s = min(lane.departure_s, batching.deadline_s(stream))
            lane.chunk_due.notify()

    def _carry(self, stream: Stream, shot: Shot) -> None:
        shot.found, shot.picture = NOTHING, NO_PICTURE  # until the ledger gives it its boxes
        shot.original = shot.original if batching.keeps_frame(stream, shot) else None
        stream.unpublished.append(shot)
        stream.counts.carried += 1
        self._publishable.notify()

    def _left(self, shot: Shot, stream: Stream) -> None:
        lane = self._lane(shot)
        lane.waiting -= 1
        if stream.waiting and (other := self._lane(stream.waiting[0])) is not lane:
            other.chunk_due.notify()

    def _drop_oldest_waiting(self, stream: Stream) -> None:
        oldest = stream.waiting.popleft()
        stream.unpublished.remove(oldest)
        stream.counts.dropped[OVERLOAD] += 1
        self._left(oldest, stream)
        if stream.waiting:  # the stream keeps its place in the line, so that all slow evenly
            stream.waiting[0].queued_s = oldest.queued_s

    def _drop_oldest_settled(self, stream: Stream, kind: type) -> bool:
        for item in stream.unpublished:
            if isinstance(item, kind) and not (isinstance(item, Shot) and item.found is None):
                stream.unpublished.remove(item)
                return True
        return False

    def _append_change(self, stream: Stream, change: StreamEvent, *, last: bool) -> None:
        if len(stream.unpublished) > 2 * batching.LIVE_BUFFER and stream.live:
            self._drop_oldest_settled(stream, StreamEvent)
        stream.enter(change)
        stream.unpublished.append(change)
        if last:
            stream.ended.set()
            self._room[stream].notify()
            if stream.waiting:
                self._lane(stream.waiting[0]).chunk_due.notify()
        self._publishable.notify()

    def _discard(self, stream: Stream, newest: int) -> None:
        for _ in range(newest):
            stream.unpublished.pop()
        while stream.waiting:
            self._lane(stream.waiting.pop()).waiting -= 1

    def _all_ready(self) -> dict[Stream, list[Shot | StreamEvent]]:
        return {one: items for one in self._room if one.unpublished and (items := self._ready(one))}

    @staticmethod
    def _ready(stream: Stream) -> list[Shot | StreamEvent]:
        items = []
        for item in stream.unpublished:
            if isinstance(item, Shot) and item.found is None:
                break
            items.append(item)
        return items
