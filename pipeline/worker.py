"""A stream worker: the one owner of its streams, from decoding to publishing."""

import threading
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Protocol

from tinywatch.model.errors import TinywatchError
from tinywatch.pipeline.detector import Failure, Request
from tinywatch.pipeline.dispatch import CHUNKS_PER_DETECTOR, SLOW, Dispatcher, Line, Team
from tinywatch.pipeline.events import DEGRADED, FAILED, OFFLINE, ONLINE
from tinywatch.pipeline.evidence.clerk import Clerk
from tinywatch.pipeline.learning.tutor import Tutor
from tinywatch.pipeline.nvdec import Nvdec
from tinywatch.pipeline.pace import Turns
from tinywatch.pipeline.preview.previewer import Previewer
from tinywatch.pipeline.publisher import Publisher
from tinywatch.pipeline.queues import Queues
from tinywatch.pipeline.reader import Reader
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.stages import Stages
from tinywatch.pipeline.store import Claim, Store
from tinywatch.pipeline.stream import Settings, Shot, Stream, StreamStatus

STOP_TIMEOUT_S = 10.0
ASSESS_EVERY_S = 1.0
CONNECTED = (ONLINE, DEGRADED)


@dataclass(frozen=True)
class WorkerStatus:
    streams: dict[str, StreamStatus]
    trouble: str | None
    """Why it cannot publish just now."""
    engines: frozenset[str]
    """Those that have answered it, and how it decodes if it has a GPU."""
    evidence_pending: int = 0
    evidence_trouble: str | None = None
    stages: Stages | None = None


class Worker(Protocol):
    """What a job needs of a StreamWorker in another process. Calls raise TinywatchError."""

    def add(self, source: Source, settings: Settings, claim: Claim) -> None: ...
    def status(self) -> WorkerStatus: ...


class StreamWorker:
    def __init__(
        self, store: Store, connect: Callable[[str, bool], Line], cores: int, *, on_gpu: bool
    ) -> None:
        """`connect` gives the line to a detector, by its name and whether it is for slow models."""
        self._queues = Queues()
        self._turns = Turns(cores)
        self._nvdec = Nvdec(wanted=on_gpu)
        self._engines: frozenset[str] = frozenset()
        self._clerk = Clerk(store)
        self._publisher = Publisher(store, self._queues, self._clerk)
        self._dispatchers = {
            False: Dispatcher(lambda name: connect(name, False)),
            True: Dispatcher(lambda name: connect(name, True), SLOW),
        }
        self._next_sender = {slow: threading.Lock() for slow in self._dispatchers}
        self.tutor = Tutor(store, self._queues, self._dispatchers[True])
        loops = self._publisher.run, self._assess_streams, self.tutor.run, self._clerk.run
        previewer = Previewer(store, self._queues.streams)
        self._threads = [_start(loop) for loop in (*loops, previewer.run)]
        self._senders: list[threading.Thread] = []

    def set_team(self, team: Team) -> None:
        """The chunks of a detector that leaves are finished there, or sent again."""
        for dispatcher in self._dispatchers.values():
            dispatcher.set_team(team)
        while len(self._senders) < CHUNKS_PER_DETECTOR * len(team) * len(self._dispatchers):
            self._senders += [_start(self._send_chunks, slow) for slow in self._dispatchers]

    def add(self, source: Source, settings: Settings, claim: Claim) -> None:
        self.remove(claim.stream)
        stream = Stream(source, settings, claim, live=source.is_url)
        self._queues.add(stream)
        helpers = self.tutor.see, self._clerk.await_room, self._nvdec.accel
        _start(Reader(stream, self._queues, self._turns, *helpers).run)

    def update(self, name: str, settings: Settings) -> None:
        """Takes effect at the stream's next frame, on the same connection."""
        for stream in self._named(name):
            self._queues.update(stream, settings)

    def remove(self, name: str) -> None:
        """Its reader closes the source as soon as FFmpeg hands back control."""
        for stream in self._named(name):
            self._queues.remove(stream)

    def status(self) -> WorkerStatus:
        if not all(thread.is_alive() for thread in self._threads + self._senders):
            raise TinywatchError("a stream worker has crashed")
        learning = {stream: one.status() for stream, one in self.tutor.apprentices.items()}
        streams = {
            one.claim.stream: one.status(learning.get(one)) for one in self._queues.streams()
        }
        engines, clerk = self._engines | self.tutor.engines, self._clerk
        engines |= {self._nvdec.finding} if self._nvdec.finding else set()
        trouble, stages = self._publisher.trouble, deepcopy(self._queues.stages)
        return WorkerStatus(streams, trouble, engines, clerk.pending, clerk.trouble, stages)

    def stop(self) -> None:
        """Ends every stream where it is, and waits for its annotated video and its evidence."""
        for stream in self._queues.streams():
            self._queues.abort(stream, stream.change(OFFLINE, "stopped"))
        deadline_s = time.monotonic() + STOP_TIMEOUT_S
        while (self._queues.streams() or self._clerk.pending) and time.monotonic() < deadline_s:
            time.sleep(0.02)

    def _named(self, name: str) -> list[Stream]:
        return [stream for stream in self._queues.streams() if stream.claim.stream == name]

    def _send_chunks(self, slow: bool) -> None:
        while True:
            self._send_chunk(slow)

    def _send_chunk(self, slow: bool) -> None:
        with self._next_sender[slow]:
            self._dispatchers[slow].await_room()
            chunk = self._queues.take_chunk(slow)
            send = self._dispatchers[slow].reserve([_request(shot) for _, shot in chunk])
        try:
            answer = send()
        except TinywatchError as error:
            for stream in dict(chunk):
                self._abort(stream, Failure(str(error), lasting=False))
            return
        for place, ((stream, shot), found) in enumerate(zip(chunk, answer.found, strict=True)):
            if failure := answer.failure_of(place, shot.settings.model.digest):
                self._abort(stream, failure)
            elif shot.settings.teacher:
                self.tutor.see(stream, shot, found.reported())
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
        fps = stream.fps if watched and not stream.settings.teacher_serves else None
        stream.health.slow_model = stream.settings.model.slow
        trouble = stream.health.assess(time.monotonic(), stream.counts, fps)
        trouble = self.tutor.trouble(stream) or trouble
        if watched and trouble != stream.cause:
            change = stream.change(DEGRADED, trouble) if trouble else stream.change(ONLINE)
            self._queues.announce(stream, change, only_from=CONNECTED)
        return watched


def _request(shot: Shot) -> Request:
    return Request(shot.settings.model.digest, shot.settings.query, shot.picture)


def _start(target: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, daemon=True)
    thread.start()
    return thread
