"""A stream worker: the one owner of its streams, from decoding to publishing."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from tinywatch.model.errors import TinywatchError
from tinywatch.pipeline.detector import Answer, Failure, Request
from tinywatch.pipeline.events import DEGRADED, FAILED, OFFLINE, ONLINE
from tinywatch.pipeline.pace import Turns
from tinywatch.pipeline.publisher import Publisher
from tinywatch.pipeline.queues import Queues
from tinywatch.pipeline.reader import Reader
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.store import Claim, Store
from tinywatch.pipeline.stream import Settings, Shot, Stream, StreamStatus

Send: TypeAlias = Callable[[list[Request]], Answer]
"""Has a detector answer a chunk, or raises TinywatchError."""

STOP_TIMEOUT_S = 10.0
ASSESS_EVERY_S = 1.0
CONNECTED = (ONLINE, DEGRADED)


@dataclass(frozen=True)
class WorkerStatus:
    streams: dict[str, StreamStatus]
    trouble: str | None
    """Why it cannot publish just now."""
    engines: frozenset[str]
    """Those that have answered it."""


class Worker(Protocol):
    """A StreamWorker, or a handle to one in another process. Calls raise TinywatchError."""

    def add(self, source: Source, settings: Settings, claim: Claim) -> None: ...
    def update(self, name: str, settings: Settings) -> None: ...
    def remove(self, name: str) -> None: ...
    def status(self) -> WorkerStatus: ...


class StreamWorker:
    """Keeps one chunk in flight on each of `lanes`. A lane that is free takes the next."""

    def __init__(self, store: Store, lanes: Sequence[Send], cores: int) -> None:
        self._queues = Queues()
        self._turns = Turns(cores)
        self._engines: frozenset[str] = frozenset()
        self._publisher = Publisher(store, self._queues)
        self._threads = [_start(self._publisher.run), _start(self._assess_streams)]
        self._threads += [_start(self._send_chunks, send) for send in lanes]

    def add(self, source: Source, settings: Settings, claim: Claim) -> None:
        self.remove(claim.stream)
        stream = Stream(source, settings, claim, live=source.is_url)
        self._queues.add(stream)
        _start(Reader(stream, self._queues, self._turns).run)

    def update(self, name: str, settings: Settings) -> None:
        """Takes effect at the stream's next frame, on the same connection."""
        for stream in self._named(name):
            self._queues.update(stream, settings)

    def remove(self, name: str) -> None:
        """Its reader closes the source as soon as FFmpeg hands back control."""
        for stream in self._named(name):
            self._queues.remove(stream)

    def status(self) -> WorkerStatus:
        if not all(thread.is_alive() for thread in self._threads):
            raise TinywatchError("a stream worker has crashed")
        streams = {stream.claim.stream: stream.status() for stream in self._queues.streams()}
        return WorkerStatus(streams, self._publisher.trouble, self._engines)

    def stop(self) -> None:
        """Ends every stream where it is, and waits for its annotated video to be closed."""
        for stream in self._queues.streams():
            self._queues.abort(stream, stream.change(OFFLINE, "stopped"))
        deadline_s = time.monotonic() + STOP_TIMEOUT_S
        while self._queues.streams() and time.monotonic() < deadline_s:
            time.sleep(0.02)

    def _named(self, name: str) -> list[Stream]:
        return [stream for stream in self._queues.streams() if stream.claim.stream == name]

    def _send_chunks(self, send: Send) -> None:
        while True:
            self._send(send, self._queues.take_chunk())

    def _send(self, send: Send, chunk: list[tuple[Stream, Shot]]) -> None:
        requests = [
            Request(shot.settings.model.digest, shot.settings.query, shot.picture)
            for _, shot in chunk
        ]
        try:
            answer = send(requests)
        except TinywatchError as error:
            for stream in dict(chunk):
                self._abort(stream, Failure(str(error), lasting=False))
            return
        for stream, shot in chunk:
            if failure := answer.failures.get(shot.settings.model.digest):
                self._abort(stream, failure)
        self._engines |= answer.engines
        self._queues.settle(chunk, answer)

    def _abort(self, stream: Stream, failure: Failure) -> None:
        will_restart = stream.settings.supervised and not failure.lasting
        self._queues.abort(
            stream, stream.change(OFFLINE if will_restart else FAILED, failure.cause)
        )

    def _assess_streams(self) -> None:
        while True:
            time.sleep(ASSESS_EVERY_S)
            self._turns.cameras = any([self._assess(stream) for stream in self._queues.streams()])  # noqa: C419

    def _assess(self, stream: Stream) -> bool:
        """Announces a change in a camera's health. Returns whether it is a connected camera."""
        watched = stream.live and stream.state in CONNECTED
        fps = stream.fps if watched else None
        trouble = stream.health.assess(time.monotonic(), stream.counts, fps)
        if watched and trouble != stream.cause:
            change = stream.change(DEGRADED, trouble) if trouble else stream.change(ONLINE)
            self._queues.announce(stream, change, only_from=CONNECTED)
        return watched


def _start(target: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, daemon=True)
    thread.start()
    return thread
