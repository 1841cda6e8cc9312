"""The bounded queues between a worker's readers, its senders and its publisher."""

import math
import threading
import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from tinywatch.pipeline import batching
from tinywatch.pipeline.detector import Answer
from tinywatch.pipeline.events import StreamEvent
from tinywatch.pipeline.health import OVERLOAD, REDIS
from tinywatch.pipeline.stream import Settings, Shot, Stream

NO_PICTURE = np.empty((0, 0, 3), np.uint8)


class Ready(NamedTuple):
    """A stream's next items, with nothing unanswered before them."""

    stream: Stream
    items: list[Shot | StreamEvent]
    last: bool


class Queues:
    """Carries out the policy in `batching`. Any thread may call any method."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._chunk_due = threading.Condition(self._lock)
        self._publishable = threading.Condition(self._lock)
        self._room: dict[Stream, threading.Condition] = {}
        self._chunk_size = batching.ChunkSize()
        self._chunk_frames = self._chunk_size.frames(cameras=False)
        self._waiting = 0
        self._departure_s = math.inf
        """The deadline that a sender has been told of."""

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
                elif batching.has_room(stream, shot, self._chunk_frames):
                    self._enqueue(stream, shot)
                    return
                elif stream.live:
                    self._drop_oldest_waiting(stream)
                else:
                    self._room[stream].wait()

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

    def take_chunk(self) -> list[tuple[Stream, Shot]]:
        """Waits until a chunk is full or due."""
        with self._lock:
            while True:
                self._departure_s = batching.next_departure_s(self._room, self._chunk_frames)
                wait_s = self._departure_s - time.monotonic()
                if wait_s <= 0:
                    break
                self._chunk_due.wait(None if wait_s == math.inf else wait_s)
            chunk = batching.choose(self._room, self._chunk_frames)
            for stream, _ in chunk:
                stream.waiting.popleft()
            self._waiting -= len(chunk)
            self._departure_s = math.inf
            for stream in dict(chunk):
                self._room[stream].notify()
            if self._waiting:
                self._chunk_due.notify()
            return chunk

    def settle(self, chunk: Sequence[tuple[Stream, Shot]], answer: Answer) -> None:
        with self._lock:
            self._chunk_size.observe(len(chunk), answer.busy_s)
            cameras = any(stream.live for stream in self._room)
            self._chunk_frames = self._chunk_size.frames(cameras=cameras)
            for (stream, shot), found in zip(chunk, answer.found, strict=True):
                shot.found, shot.picture = found, NO_PICTURE
                stream.counts.detecting_s += answer.busy_s / len(chunk)
            self._publishable.notify()

    def take_ready(self) -> list[Ready]:
        """Waits until some stream has something to publish."""
        with self._lock:
            while not (ready := {s: items for s in self._room if (items := self._ready(s))}):
                self._publishable.wait()
            for stream, items in ready.items():
                for _ in items:
                    stream.unpublished.popleft()
                self._room[stream].notify()
            return [
                Ready(stream, items, last=stream.ended.is_set() and not stream.unpublished)
                for stream, items in ready.items()
            ]

    def _enqueue(self, stream: Stream, shot: Shot) -> None:
        shot.queued_s = time.monotonic()
        stream.waiting.append(shot)
        stream.unpublished.append(shot)
        self._waiting += 1
        # Waking a sender for every frame would cost more than the queueing does.
        full = batching.is_full(self._waiting, self._waiting * shot.held_bytes, self._chunk_frames)
        if full or batching.deadline_s(stream) < self._departure_s:
            self._departure_s = min(self._departure_s, batching.deadline_s(stream))
            self._chunk_due.notify()

    def _drop_oldest_waiting(self, stream: Stream) -> None:
        oldest = stream.waiting.popleft()
        stream.unpublished.remove(oldest)
        stream.counts.dropped[OVERLOAD] += 1
        self._waiting -= 1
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
        self._publishable.notify()

    def _discard(self, stream: Stream, newest: int) -> None:
        for _ in range(newest):
            stream.unpublished.pop()
        self._waiting -= len(stream.waiting)
        stream.waiting.clear()

    @staticmethod
    def _ready(stream: Stream) -> list[Shot | StreamEvent]:
        items = []
        for item in stream.unpublished:
            if isinstance(item, Shot) and item.found is None:
                break
            items.append(item)
        return items
