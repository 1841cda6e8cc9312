"""A job's detectors and stream workers, which end with it."""

import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from uuid import uuid4

import ray
from ray.exceptions import GetTimeoutError, RayActorError, RayError, RayTaskError

from tinywatch.model.errors import TinywatchError
from tinywatch.pipeline.cluster.staffing import split_node
from tinywatch.pipeline.cluster.teams import deal
from tinywatch.pipeline.dispatch import SLOW
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.store import Claim
from tinywatch.pipeline.stream import Settings
from tinywatch.pipeline.worker import STOP_TIMEOUT_S, WorkerStatus
from tinywatch.workers.actors import NAMESPACE, StreamWorkerActor, detector_class
from tinywatch.workers.cluster import Room, explain, slow_detectors
from tinywatch.workers.launch import Workload

log = logging.getLogger(__name__)

CALL_TIMEOUT_S = 60.0
NO_START = "the machine is overloaded, or the Ray cluster has no room"


class RemoteWorker:
    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def add(self, source: Source, settings: Settings, claim: Claim) -> None:
        self._call(self._actor.add.remote(source, settings, claim))

    def status(self) -> WorkerStatus:
        status: WorkerStatus = self._call(self._actor.status.remote())
        return status

    @staticmethod
    def _call(result: Any) -> Any:
        try:
            return ray.get(result, timeout=CALL_TIMEOUT_S)
        except (RayActorError, GetTimeoutError, RayTaskError):
            raise TinywatchError("a stream worker died; its streams are unfinished") from None


@contextmanager
def start_crew(
    redis_url: str, device: str, job: Workload, here: Room, anywhere: Room
) -> Iterator[tuple[list[RemoteWorker], str]]:
    """Yields the stream workers, which run `here` with the files, and a line on the engine."""
    on_gpu = anywhere.wants_gpu(device)
    while True:
        with ExitStack() as stack:
            most = anywhere.gpus if on_gpu else anywhere.cpus
            most = most if on_gpu or not job.slow else slow_detectors(anywhere)
            count = min(most, job.most_detectors(on_gpu=on_gpu))
            names = [f"detector-{uuid4().hex}" for _ in range(count)]
            detectors = [_start_detector(stack, one, redis_url, on_gpu, anywhere) for one in names]
            workers = _start_workers(stack, redis_url, job.streams, here, on_gpu and here.gpus > 0)
            numbers = dict.fromkeys(map(str, range(len(workers))), "")
            teams = deal(numbers, dict.fromkeys(names, ""), {}).values()
            try:
                loads = [detector.load.remote(job.model_digest) for detector in detectors]
                loads += [
                    one.set_team.remote(team) for one, team in zip(workers, teams, strict=True)
                ]
                patience_s = SLOW.first_answer_s if job.slow else CALL_TIMEOUT_S
                engine = ray.get(loads, timeout=patience_s)[0]
            except GetTimeoutError:
                raise TinywatchError(
                    f"no detector has started in {patience_s:.0f} s: {NO_START}"
                ) from None
            except RayError as error:
                if not (on_gpu and device == "auto"):
                    raise
                log.warning("Using the CPU, as the GPU fails: %s", explain(error))
                on_gpu = False
                continue
            stack.callback(_stop, workers)
            yield [RemoteWorker(worker) for worker in workers], f"{count} × {engine}"
            return


def _start_detector(stack: ExitStack, name: str, redis_url: str, on_gpu: bool, room: Room) -> Any:
    actor = detector_class().options(
        name=name,
        namespace=NAMESPACE,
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
    stack: ExitStack, redis_url: str, streams: int, room: Room, on_gpu: bool
) -> list[Any]:
    count = min(streams, split_node(room.cpus)[0])
    # They reserve no CPU: on a small machine, that would leave the detectors none.
    actor = ray.remote(StreamWorkerActor).options(
        num_cpus=0, label_selector=room.selector, enable_task_events=False
    )
    workers: list[Any] = [
        actor.remote(redis_url, math.ceil(room.cpus / count), on_gpu) for _ in range(count)
    ]
    for worker in workers:
        stack.callback(ray.kill, worker)
    return workers


def _stop(workers: list[Any]) -> None:
    with suppress(RayError):
        ray.get([worker.stop.remote() for worker in workers], timeout=STOP_TIMEOUT_S + 2)
