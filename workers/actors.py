"""Detectors and stream workers as Ray actors. A service's have a `name`, and beat under it."""

import gc
import os
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError

from tinywatch.model.engine import Device
from tinywatch.pipeline.annex import Annex
from tinywatch.pipeline.cluster import member
from tinywatch.pipeline.cluster.agent import Agent
from tinywatch.pipeline.cluster.records import Post, Pulse
from tinywatch.pipeline.detector import Answer, Detector, Request
from tinywatch.pipeline.dispatch import POLL_S, DetectorAwayError
from tinywatch.pipeline.store import Store
from tinywatch.pipeline.worker import StreamWorker
from tinywatch.workers.cluster import explain

NAMESPACE = "tinywatch"


class DetectorActor(Detector):
    def __init__(self, redis_url: str, device: Device, name: str | None = None) -> None:
        super().__init__(Store(redis_url).get_model, device)
        self._annex = Annex(redis_url, device) if name else None
        if name:
            described = self.load(None)
            store = Store(redis_url, member.SOCKET_TIMEOUT_S)
            _live(store, name, lambda _: member.detector_pulse(self, described), lambda: None)
        gc.freeze()

    @ray.method(concurrency_group="slow")
    def detect_slowly(self, chunk: list[Request]) -> Answer:
        """A job has one model, so only a service has anything that a slow one could hold up."""
        return (self._annex or self).detect(chunk)


def detector_class() -> Any:
    return ray.remote(concurrency_groups={"slow": 1})(DetectorActor)  # type: ignore[call-overload]


class StreamWorkerActor(StreamWorker):
    def __init__(
        self, redis_url: str, cores: int, on_gpu: bool, seat: tuple[str, Post] | None = None
    ) -> None:
        super().__init__(
            Store(redis_url), partial(RayLine, restarts=not seat), cores, on_gpu=on_gpu
        )
        if seat:
            store, (name, post) = Store(redis_url, member.SOCKET_TIMEOUT_S), seat
            _live(store, name, Agent(store, name, post.node, self).feel, self.stop)
        gc.freeze()  # or each full collection walks all that is imported, and every camera waits


def _live(
    store: Store, name: str, feel: Callable[[bool], Pulse | None], stop: Callable[[], None]
) -> None:
    def run() -> None:
        try:
            member.keep_beating(store, name, feel)
            stop()
        finally:
            os._exit(0)

    threading.Thread(target=run, daemon=True).start()


class RayLine:
    def __init__(self, name: str, slow: bool, *, restarts: bool) -> None:
        """A job's detector `restarts` when it is killed. A service's is left to the controller."""
        self._name = name
        self._slow = slow
        self._restarts = restarts
        self._actor: Any = None
        self._overdue: list[Any] = []

    def call(self, chunk: list[Request], keep_waiting: Callable[[], bool]) -> Answer:
        try:
            # Ray would queue chunks for a hung detector without bound.
            if self._overdue and ray.wait(self._overdue, timeout=0)[1]:
                raise DetectorAwayError("a detector hangs")
            self._overdue = []
            self._actor = self._actor or ray.get_actor(self._name, NAMESPACE)
            method = self._actor.detect_slowly if self._slow else self._actor.detect
            return self._await(method.remote(chunk), keep_waiting)
        except (RayError, ValueError) as error:
            raise DetectorAwayError(f"a detector failed: {explain(error)}") from None

    def _await(self, result: Any, keep_waiting: Callable[[], bool]) -> Answer:
        while True:
            try:
                answer: Answer = ray.get(result, timeout=POLL_S)
            except GetTimeoutError:
                if not keep_waiting():
                    break
            else:
                return answer
        if self._restarts and not self._overdue:
            ray.kill(self._actor, no_restart=False)
        self._overdue = [result]
        raise DetectorAwayError("a detector hangs")
