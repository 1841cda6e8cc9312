"""A teacher on every free core or GPU of the cluster, for as long as `learn` runs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayActorError

from tinywatch.model.engine import Device, load_engine
from tinywatch.model.errors import TinywatchError
from tinywatch.model.learning.lesson import Box, Lesson, View, boxes_of, decode_jpeg, teaching_query
from tinywatch.model.saved import AnyModel
from tinywatch.pipeline.dispatch import SLOW
from tinywatch.pipeline.learning.study import scaled
from tinywatch.workers.cluster import Room, explain, slow_detectors
from tinywatch.workers.train_nodes import TEACHERS_GPU_SHARE

MAX_TEACHERS = 64
POLL_S = 0.2


class Teacher:
    def __init__(self, shared: list[Any], device: Device) -> None:
        """The model's reference comes in a list, as Ray complains of a bare one."""
        self._model: AnyModel = ray.get(shared[0])
        self._engine = load_engine(self._model, device)

    def describe(self) -> str:
        return self._engine.description

    def label(self, jpeg: bytes) -> tuple[Box, ...]:
        model = self._model
        picture = next(scaled([jpeg], model.input_size)) if model.input_size else decode_jpeg(jpeg)
        (found,) = self._engine.detect([picture], teaching_query(model.min_scores))
        return boxes_of(found, model.classes, model.min_scores)


class Teachers:
    def __init__(self, actors: list[Any]) -> None:
        self._idle = actors.copy()
        self._asked: dict[Any, tuple[Any, View]] = {}
        self._first = actors[0]
        self.count = len(actors)
        self.lessons: dict[View, Lesson] = {}

    def describe(self, timeout_s: float = SLOW.first_answer_s) -> str:
        """Waits for the first to be ready."""
        try:
            return f"{self.count} × {ray.get(self._first.describe.remote(), timeout=timeout_s)}"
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
                self._asked[actor.label.remote(view.jpeg)] = actor, view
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
    count, shared = min(MAX_TEACHERS, free.gpus if on_gpu else slow_detectors(free)), ray.put(model)
    with ExitStack() as stack:
        actors = [teacher.remote([shared], "cuda" if on_gpu else "cpu") for _ in range(count)]
        for actor in actors:
            stack.callback(ray.kill, actor)
        yield Teachers(actors)
