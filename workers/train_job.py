"""The Ray Train job. Only its worker imports torch."""

import logging
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import ray
import ray.train
from ray.train.v2.api.config import ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.queue import Empty, Queue

from tinywatch.model.errors import TinywatchError
from tinywatch.model.outcome import Scores, Step
from tinywatch.model.saved import Model
from tinywatch.model.spec import ModelSpec
from tinywatch.pipeline.footage import Footage
from tinywatch.workers.cluster import Room, explain

MAX_CPUS = 8  # the batches are too small to keep more busy
PACKAGING_S = 14.0  # kept back for export, quantization, scoring and shutdown
REPORT_EVERY_S = 1.0
START_TIMEOUT_S = 180.0
MODEL_FILE = "model"


@dataclass(frozen=True)
class Recipe:
    spec: ModelSpec
    started_s: float
    seconds: float
    epochs: float
    seed: int


@dataclass(frozen=True)
class Result:
    model: Model
    scores: Scores
    epochs: float
    device: str


def run(
    recipe: Recipe,
    footage: Footage,
    room: Room,
    device: str,
    storage: Path,
    on_step: Callable[[Step], None],
) -> Result:
    on_gpu = room.wants_gpu(device)
    cpus = min(room.cpus, MAX_CPUS)
    steps = Queue(actor_options={"num_cpus": 0})
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    # Not TorchTrainer: its process group listens on every interface, even for one worker.
    trainer = DataParallelTrainer(
        _work,
        train_loop_config={
            "recipe": recipe,
            "footage": ray.put(footage),
            "steps": steps,
            "cpus": cpus,
            "device": device if on_gpu else "cpu",
        },
        scaling_config=ScalingConfig(
            num_workers=1,
            use_gpu=on_gpu,
            resources_per_worker={"CPU": cpus},
            label_selector=room.selector,
        ),
        run_config=ray.train.RunConfig(name="train", storage_path=str(storage)),
    )
    outcome = _in_background(trainer.fit)
    give_up_s: float | None = time.monotonic() + START_TIMEOUT_S
    while not outcome.done():
        with suppress(Empty):
            on_step(steps.get(timeout=0.5))
            give_up_s = None
        if give_up_s and time.monotonic() > give_up_s:
            raise TinywatchError("the Ray cluster has no room for a training worker")
    if error := outcome.exception():
        failures = getattr(error, "worker_failures", None) or {0: error}
        raise TinywatchError(f"training failed: {explain(next(iter(failures.values())))}")
    result = outcome.result()
    model = Model.load(Path(result.checkpoint.path, MODEL_FILE))
    metrics = result.metrics
    return Result(model, Scores(**metrics["scores"]), metrics["epochs"], metrics["device"])


def _in_background(function: Callable[[], Any]) -> Future[Any]:
    """In a thread that does not hold up an exit, and where Ray Train leaves Ctrl-C alone."""
    outcome: Future[Any] = Future()

    def call() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return outcome


def _work(config: dict[str, Any]) -> None:
    import torch

    from tinywatch.model.export import package
    from tinywatch.model.training import choose_device, fit, mixed_precision_pays

    recipe: Recipe = config["recipe"]
    footage: Footage = ray.get(config["footage"])
    torch.set_num_threads(config["cpus"])
    device = choose_device(config["device"])
    left_s = recipe.started_s + recipe.seconds - time.time() - PACKAGING_S
    reporter = _Reporter(config["steps"])
    network = fit(
        recipe.spec,
        footage.training,
        device,
        seconds=max(left_s, recipe.seconds / 2),
        epochs=recipe.epochs,
        seed=recipe.seed,
        on_step=reporter.add,
    )
    model, scores = package(recipe.spec, network, footage.training, footage.held_out)
    precision = "mixed bfloat16" if mixed_precision_pays(device) else "float32"
    metrics = {
        "scores": asdict(scores),
        "epochs": reporter.epochs,
        "device": f"{device.type}, {precision}",
    }
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, MODEL_FILE))
        ray.train.report(metrics, ray.train.Checkpoint.from_directory(folder))


class _Reporter:
    """Sends the mean loss once a second. `ray.train.report` would stall the loop for longer."""

    def __init__(self, steps: Queue) -> None:
        self._steps = steps
        self._losses: list[float] = []
        self._report_at_s = 0.0
        self.epochs = 0.0

    def add(self, step: Step) -> None:
        self._losses.append(step.loss)
        self.epochs = step.epochs
        if time.monotonic() >= self._report_at_s or step.done == 1:
            self._steps.put(Step(step.done, step.epochs, sum(self._losses) / len(self._losses)))
            self._losses.clear()
            self._report_at_s = time.monotonic() + REPORT_EVERY_S
