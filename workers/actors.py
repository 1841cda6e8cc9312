"""Detectors and stream workers as Ray actors."""

import gc
import logging
import math
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from uuid import uuid4

import ray
from ray.exceptions import GetTimeoutError, RayActorError, RayError, RayTaskError

from tinywatch.model.engine import Device
from tinywatch.model.errors import TinywatchError
from tinywatch.pipeline.detector import Answer, Detector, Request
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.store import Claim, Store
from tinywatch.pipeline.stream import Settings
from tinywatch.pipeline.worker import STOP_TIMEOUT_S, StreamWorker, WorkerStatus
from tinywatch.workers.cluster import Room, explain
from tinywatch.workers.launch import CPU_DETECTORS_PER_STREAM, Workload

log = logging.getLogger(__name__)

CHUNKS_PER_DETECTOR = 2  # one at work and one on its way, so that it never idles
CPUS_PER_STREAM_WORKER = 4  # its Python takes well under one; FFmpeg runs beside it
CALL_TIMEOUT_S = 60.0
RESEND_FOR_S = 45.0
FIRST_ANSWER_S = 30.0  # it may have to start, and load a model
HUNG_AFTER_S = 5.0
MAX_FAILED_CALLS = 30


class DetectorActor(Detector):
    def __init__(self, redis_url: str, device: Device) -> None:
        super().__init__(Store(redis_url).get_model, device)
        gc.freeze()


class StreamWorkerActor(StreamWorker):
    def __init__(self, redis_url: str, lanes: Sequence[str], cores: int) -> None:
        """`lanes` name detectors. Handles as arguments would not outlast a restart."""
        detectors = {name: RemoteDetector(name) for name in set(lanes)}
        sends = [detectors[name].send for name in lanes]
        super().__init__(Store(redis_url), sends, cores)
        gc.freeze()  # or each full collection walks all that is imported, and every camera waits


class RemoteDetector:
    """It holds no state. When it dies or hangs, Ray starts it again and the chunk is resent."""

    def __init__(self, name: str) -> None:
        self._actor: Any = ray.get_actor(name)
        self._lock = threading.Lock()
        self._patience_s = FIRST_ANSWER_S
        self._killed_s = -math.inf

    def send(self, chunk: list[Request]) -> Answer:
        give_up_s = time.monotonic() + RESEND_FOR_S
        while True:
            sent_s = time.monotonic()
            try:
                answer: Answer = ray.get(self._actor.detect.remote(chunk), timeout=self._patience_s)
            except RayError as error:
                self._recover(error, sent_s)
                if time.monotonic() > give_up_s:
                    raise TinywatchError(f"a detector failed: {explain(error)}") from None
            else:
                self._patience_s = max(HUNG_AFTER_S, 10 * answer.busy_s)
                return answer

    def _recover(self, error: RayError, sent_s: float) -> None:
        if not isinstance(error, GetTimeoutError | RayActorError):
            raise TinywatchError(f"a detector failed: {explain(error)}") from None
        with self._lock:
            self._patience_s = FIRST_ANSWER_S
            if isinstance(error, GetTimeoutError) and sent_s > self._killed_s:  # once for all lanes
                ray.kill(self._actor, no_restart=False)
                self._killed_s = time.monotonic()
        time.sleep(0.25)


class RemoteWorker:
    """A service's is killed when it hangs or crashes, and Ray then starts it again, empty."""

    def __init__(self, actor: Any, *, restarts: bool) -> None:
        self._actor = actor
        self._restarts = restarts
        self._failed_calls = 0

    def add(self, source: Source, settings: Settings, claim: Claim) -> None:
        self._call(self._actor.add.remote(source, settings, claim))

    def update(self, name: str, settings: Settings) -> None:
        self._call(self._actor.update.remote(name, settings))

    def remove(self, name: str) -> None:
        self._call(self._actor.remove.remote(name))

    def status(self) -> WorkerStatus:
        status: WorkerStatus = self._call(self._actor.status.remote())
        return status

    def _call(self, result: Any) -> Any:
        try:
            answer = ray.get(result, timeout=HUNG_AFTER_S if self._restarts else CALL_TIMEOUT_S)
        except (RayActorError, GetTimeoutError, RayTaskError) as error:
            self._failed_calls += 1
            if self._restarts and self._failed_calls > MAX_FAILED_CALLS:
                raise RayError("a stream worker does not start again") from None
            if self._restarts and self._failed_calls == 1 and not isinstance(error, RayActorError):
                ray.kill(self._actor, no_restart=False)
            raise TinywatchError("a stream worker died; its streams are unfinished") from None
        self._failed_calls = 0
        return answer


@contextmanager
def start_actors(
    redis_url: str, device: str, job: Workload | None, here: Room, anywhere: Room
) -> Iterator[tuple[list[RemoteWorker], str]]:
    """Yields the stream workers, which run `here` with the files, and a line on the engine."""
    on_gpu = anywhere.wants_gpu(device)
    model_digest, streams = job or (None, sys.maxsize)
    while True:
        with ExitStack() as stack:
            most = anywhere.gpus if on_gpu else anywhere.cpus
            count = min(most, streams * (1 if on_gpu else CPU_DETECTORS_PER_STREAM))
            names = [f"tinywatch-detector-{uuid4().hex}" for _ in range(count)]
            detectors = [_start_detector(stack, one, redis_url, on_gpu, anywhere) for one in names]
            workers = _start_workers(stack, redis_url, names, streams, here, restarts=not job)
            try:
                loads = [detector.load.remote(model_digest) for detector in detectors]
                checks = [worker.status.remote() for worker in workers]
                engine = ray.get(loads + checks, timeout=CALL_TIMEOUT_S)[0]
            except GetTimeoutError:
                raise TinywatchError("the Ray cluster has no room for a detector") from None
            except RayError as error:
                if not (on_gpu and device == "auto"):
                    raise
                log.warning("Using the CPU, as the GPU fails: %s", explain(error))
                on_gpu = False
                continue
            stack.callback(_stop, workers)
            yield (
                [RemoteWorker(worker, restarts=not job) for worker in workers],
                f"{count} × {engine}",
            )
            return


def _start_detector(stack: ExitStack, name: str, redis_url: str, on_gpu: bool, room: Room) -> Any:
    actor = ray.remote(DetectorActor).options(
        name=name,
        num_cpus=0 if on_gpu else 1,
        num_gpus=1 if on_gpu else 0,
        label_selector=room.selector,
        max_restarts=-1,
        enable_task_events=False,
    )
    detector: Any = actor.remote(redis_url, "cuda" if on_gpu else "cpu")
    stack.callback(ray.kill, detector)
    return detector


def _start_workers(
    stack: ExitStack, redis_url: str, detectors: list[str], streams: int, room: Room, restarts: bool
) -> list[Any]:
    count = min(streams, math.ceil(room.cpus / CPUS_PER_STREAM_WORKER))
    lanes = detectors * max(CHUNKS_PER_DETECTOR, math.ceil(2 * count / len(detectors)))
    # They reserve no CPU: on a small machine, that would leave the detectors none.
    actor = ray.remote(StreamWorkerActor).options(
        num_cpus=0,
        label_selector=room.selector,
        max_restarts=-1 if restarts else 0,
        enable_task_events=False,
    )
    cores = math.ceil(room.cpus / count)
    workers: list[Any] = [
        actor.remote(redis_url, lanes[number::count], cores) for number in range(count)
    ]
    for worker in workers:
        stack.callback(ray.kill, worker)
    return workers


def _stop(workers: list[Any]) -> None:
    with suppress(RayError):
        ray.get([worker.stop.remote() for worker in workers], timeout=STOP_TIMEOUT_S + 2)
