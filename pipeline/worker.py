"""A stream worker: the one owner of its streams, from decoding to publishing."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tinywatch.model.errors import TinywatchError
from tinywatch.pipeline.detector import Answer, Request
from tinywatch.pipeline.events import FAILED, OFFLINE
from tinywatch.pipeline.publisher import Publisher
from tinywatch.pipeline.queues import Queues
from tinywatch.pipeline.reader import Reader
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.store import Claim, Store
from tinywatch.pipeline.stream import Settings, Stream, StreamStatus

Send: TypeAlias = Callable[[list[Request]], Answer]
"""Has a detector answer a chunk, or raises TinywatchError."""

STOP_TIMEOUT_S = 10.0


@dataclass(frozen=True)
class WorkerStatus:
    streams: dict[str, StreamStatus]
    trouble: str | None
    """Why it cannot publish just now."""


class StreamWorker:
    """Keeps one chunk in flight on each of `lanes`. A lane that is free takes the next."""

    def __init__(self, store: Store, lanes: Sequence[Send]) -> None:
        self._queues = Queues()
        self._publisher = Publisher(store, self._queues)
        self._threads = [_start(self._publisher.run)]
        self._threads += [_start(self._send_chunks, send) for send in lanes]

    def add(self, source: Source, settings: Settings, claim: Claim) -> None:
        stream = Stream(source, settings, claim)
        self._queues.add(stream)
        _start(Reader(stream, self._queues).run)

    def status(self) -> WorkerStatus:
        if not all(thread.is_alive() for thread in self._threads):
            raise TinywatchError("a stream worker has crashed")
        streams = {
            stream.claim.stream: StreamStatus(stream.live, stream.expected_frames, stream.dropped)
            for stream in self._queues.streams()
        }
        return WorkerStatus(streams, self._publisher.trouble)

    def stop(self) -> None:
        """Ends every stream where it is, and waits for its annotated video to be closed."""
        for stream in self._queues.streams():
            self._queues.abort(stream, stream.change(OFFLINE, "stopped"))
        deadline_s = time.monotonic() + STOP_TIMEOUT_S
        while self._queues.streams() and time.monotonic() < deadline_s:
            time.sleep(0.02)

    def _send_chunks(self, send: Send) -> None:
        while True:
            chunk = self._queues.take_chunk()
            requests = [
                Request(s.settings.model.digest, s.settings.query, shot.picture)
                for s, shot in chunk
            ]
            try:
                self._queues.settle(chunk, send(requests))
            except TinywatchError as error:
                for stream in dict(chunk):
                    self._queues.abort(stream, stream.change(FAILED, str(error)))
            del requests  # an idle lane holds no pictures


def _start(target: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, daemon=True)
    thread.start()
    return thread
