"""One worker of the Ray Train job. The first also reports, keeps checkpoints and exports."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import ray
import ray.train
import torch
from ray.train.collective import broadcast_from_rank_zero

from tinywatch.model import checkpoint
from tinywatch.model.dataset import Dataset, Sample
from tinywatch.model.errors import TinywatchError
from tinywatch.model.export import to_framed_models
from tinywatch.model.hardware import mixed_precision_pays, reuse_memory
from tinywatch.model.outcome import Step
from tinywatch.model.picture_file import PictureFile
from tinywatch.model.tensorboard import events_file
from tinywatch.model.training import Trainer, choose_device
from tinywatch.pipeline.footage import open_pictures
from tinywatch.pipeline.learning.viewing import scaled
from tinywatch.workers.storage import CHECKPOINT, TENSORBOARD
from tinywatch.workers.train_board import Fitted, Job
from tinywatch.workers.train_group import joined
from tinywatch.workers.train_nodes import Places

BEAT_S = 1.0
CHECKPOINT_EVERY_S = 5.0
CHECKPOINT_SHARE = 0.01  # of the time, at most, where storage is slow


@dataclass
class _Pulse:
    step: Step | None = None
    stop: bool = False
    over: threading.Event = field(default_factory=threading.Event)


def work(job: Job, board: Any, places: Places) -> None:
    """Tells the board of the result, or of an error that another try would meet too."""
    rank = ray.train.get_context().get_world_rank()
    if not (attempt := broadcast_from_rank_zero(None if rank else ray.get(board.begin.remote()))):
        return
    torch.set_num_threads(places.cpus)
    reuse_memory()
    try:
        with _beating(board) as pulse:
            fitted = _train(job, board, places, rank, attempt, pulse)
    except (TinywatchError, OSError) as error:
        failed = TinywatchError(f"training failed: {error}")
        ray.get(board.end.remote(failed if isinstance(error, OSError) else error))
        raise  # so that Ray Train ends the workers that wait for this one
    if fitted:
        ray.get(board.end.remote(fitted))


def _train(
    job: Job, board: Any, places: Places, rank: int, attempt: int, pulse: _Pulse
) -> Fitted | None:
    recipe = job.recipe
    device = choose_device(places.device)
    with (
        joined(board, attempt, rank, places.workers) as team,
        _pictures(job, job.samples[rank :: places.workers]) as data,
    ):
        trainer = Trainer(recipe, data, device, team, len(job.samples), job.init)
        if saved := job.folder and job.folder.read(CHECKPOINT):
            checkpoint.restore(trainer, saved)
        else:
            left_s = recipe.seconds - ray.get(board.since_s.remote(job.called_s)) - job.finishing_s
            trainer.progress.seconds = max(left_s, recipe.seconds / 2)
        due_s, step_s = 0.0, time.thread_time()
        for step in trainer.steps(lambda: pulse.stop):
            if rank == 0 and time.monotonic() >= due_s:
                due_s = _keep(job, trainer)
            pulse.step = None if rank else step
            if places.share:
                time.sleep((time.thread_time() - step_s) * (1 / places.share - 1))
                step_s = time.thread_time()
        if rank:
            return None
        _keep(job, trainer)
        if trainer.progress.done < 1:
            return None
        exact, rounded = to_framed_models(recipe, trainer.trained(), data)
    precision = "mixed bfloat16" if mixed_precision_pays(device) else "float32"
    return Fitted(exact, rounded, trainer.progress.curve(), f"{device.type}, {precision}")


@contextmanager
def _pictures(job: Job, samples: list[Sample]) -> Iterator[Dataset]:
    size = job.recipe.canvas
    if not job.jpegs:
        with open_pictures(samples, size) as (data, _):
            yield data
        return
    with PictureFile(samples, size) as file:
        for index, picture in enumerate(scaled([job.jpegs[one.mark] for one in samples], size)):
            file.put(index, picture)
        yield Dataset(file, [sample.truth for sample in samples])


def _keep(job: Job, trainer: Trainer) -> float:
    """Returns when to do it again."""
    if not job.folder:
        return math.inf
    started_s = time.monotonic()
    job.folder.write(CHECKPOINT, checkpoint.save(trainer))
    job.folder.write(f"{TENSORBOARD}/events.out.tfevents.0", events_file(trainer.progress.points))
    return started_s + max(CHECKPOINT_EVERY_S, (time.monotonic() - started_s) / CHECKPOINT_SHARE)


@contextmanager
def _beating(board: Any) -> Iterator[_Pulse]:
    """From a thread, so that the loop never waits for Ray, and loading data is not silence."""
    pulse = _Pulse()

    def beat() -> None:
        told = None
        while not pulse.over.wait(BEAT_S if told else BEAT_S / 10):
            step = pulse.step
            pulse.stop = ray.get(board.beat.remote(None if step is told else step))
            told = step

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield pulse
    finally:
        pulse.over.set()
        thread.join()
