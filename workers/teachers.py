"""A teacher on every free core or GPU of the cluster, for as long as `learn` runs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayActorError

from tinywatch.model.engine import Device, Engine, load_engine
from tinywatch.model.errors import TinywatchError
from tinywatch.model.learning.lesson import Box, Lesson, View, boxes_of, teaching_query
from tinywatch.model.saved import AnyModel
from tinywatch.pipeline.dispatch import SLOW
from tinywatch.pipeline.learning.viewing import canvases
from tinywatch.workers.cluster import Room, explain, slow_detectors
from tinywatch.workers.train_nodes import TEACHERS_GPU_SHARE

MAX_TEACHERS = 64
POLL_S = 0.2


class Teacher:
    """The model comes with each call: Ray cannot restart an actor that was made with one."""

    def __init__(self, device: Device) -> None:
        self._device: Device = device
        self._loaded: tuple[AnyModel, Engine] | None = None

    def describe(self, shared: list[Any]) -> str:
        return self._load(shared)[1].description

    def label(self, shared: list[Any], jpeg: bytes) -> tuple[Box, ...]:
        model, engine = self._load(shared)
        query = teaching_query(model.min_scores, model.framing.tiles)
        (found,) = engine.detect([*canvases([jpeg], model)], query)
        return boxes_of(found, model.classes, model.min_scores)

    def _load(self, shared: list[Any]) -> tuple[AnyModel, Engine]:
        if not self._loaded:
            model: AnyModel = ray.get(shared[0])
            self._loaded = model, load_engine(model, self._device)
        return self._loaded


class Teachers:
    def __init__(self, actors: list[Any], model: AnyModel) -> None:
        self._shared = [ray.put(model)]
        self._idle = actors.copy()
        self._asked: dict[Any, tuple[Any, View]] = {}
        self._loading = [actor.describe.remote(self._shared) for actor in actors]
        self.count = len(actors)
        self.lessons: dict[View, Lesson] = {}

    def describe(self, timeout_s: float = SLOW.first_answer_s) -> str:
        """Waits for the first to be ready."""
        try:
            return f"{self.count} × {ray.get(self._loading[0], timeout=timeout_s)}"
        except GetTimeoutError:
            raise TinywatchError("the Ray cluster has no room for the teacher") from None

    def has_seen(self, view: View) -> bool:
        return view in self.lessons or any(view is one for _, one in self._asked.values())

    def label(self, views: Iterator[View], go_on: Callable[[], bool], resting: int = 0) -> None:
        """Until the views run out, or `go_on` says no. So many teachers are `resting`."""
        while go_on():
            while len(self._idle) > min(resting, self.count - 1):
                if not (view := next((one for one in views if not self.has_seen(one)), None)):
                    break
                actor = self._idle.pop()
                self._asked[actor.label.remote(self._shared, view.jpeg)] = actor, view
            if not self._asked:
                return
            self._collect()

    def _collect(self) -> None:
        for call in ray.wait([*self._asked], timeout=POLL_S)[0]:
            actor, view = self._asked.pop(call)
            try:
                self.lessons[view] = Lesson(view, ray.get(call))
            except RayActorError as error:  # it has died too often
                self.count -= 1
                if not self.count:
                    raise TinywatchError(f"the teacher fails: {explain(error)}") from None
            else:
                self._idle.append(actor)


@contextmanager
def start_teachers(model: AnyModel, device: str, free: Room) -> Iterator[Teachers]:
    """They reserve no core, as they rest while training takes theirs."""
    on_gpu = free.wants_gpu(device)
    teacher: Any = ray.remote(Teacher).options(
        num_cpus=0,
        num_gpus=TEACHERS_GPU_SHARE * on_gpu,
        label_selector=free.selector,
        scheduling_strategy="SPREAD",
        max_restarts=3,
        max_task_retries=3,
    )
    count = min(MAX_TEACHERS, free.gpus if on_gpu else slow_detectors(free))
    with ExitStack() as stack:
        actors = [teacher.remote("cuda" if on_gpu else "cpu") for _ in range(count)]
        for actor in actors:
            stack.callback(ray.kill, actor)
        yield Teachers(actors, model)
