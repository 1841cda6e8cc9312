"""The Ray Train job, from the caller's side, which imports neither Ray Train nor torch."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray

from tinywatch.model.errors import TinywatchError
from tinywatch.model.outcome import Step
from tinywatch.pipeline.annex import yield_to_streams
from tinywatch.workers.cluster import explain, room
from tinywatch.workers.train_board import Board, Fitted, Job, News
from tinywatch.workers.train_nodes import Places

log = logging.getLogger(__name__)

POLL_S = 0.5
MAX_LOST_WORKERS = 10
MAX_SILENCE_S = 300.0  # long enough for an autoscaler to bring a node
STOP_S = 10.0


def run(
    job: Job,
    places: Places,
    scratch: Path,
    on_step: Callable[[Step], None],
    stop: threading.Event | None = None,
) -> Fitted:
    """Raises TinywatchError. However it ends, the workers are told to stop."""
    here = room(this_node_only=True).selector
    board: Any = ray.remote(num_cpus=0, label_selector=here)(Board).remote()
    # In a thread, a `fit` that is slow to end would crash this process when it leaves Ray.
    task: Any = ray.remote(num_cpus=0, label_selector=here, max_calls=1, max_retries=0)(_fit)
    call = task.remote({"job": ray.put(job), "board": board, "places": places}, scratch)
    try:
        return _follow(board, call, on_step, stop or threading.Event())
    finally:
        with suppress(ray.exceptions.RayError):
            ray.get(board.stop.remote(), timeout=STOP_S)
            # A slow one is left to end by itself: killed, it would keep its cores reserved.
            ray.get(call, timeout=STOP_S)


def _follow(
    board: Any, call: Any, on_step: Callable[[Step], None], stop: threading.Event
) -> Fitted:
    heard_s, attempts = time.monotonic(), 1
    while not stop.is_set():
        ended = bool(ray.wait([call], timeout=POLL_S)[0])
        news: News = ray.get(board.news.remote())
        if news.attempts > attempts:
            log.warning("A worker was lost. Training goes on from the last checkpoint")
            attempts = news.attempts
        for step in news.steps:
            on_step(step)
        if news.error:
            raise news.error
        if news.fitted:
            return news.fitted
        if ended:
            raise TinywatchError(f"training failed: {ray.get(call)}")
        heard_s = time.monotonic() if news.alive else heard_s
        if time.monotonic() > heard_s + MAX_SILENCE_S:
            raise TinywatchError("the Ray cluster has no room for the training workers")
    raise TinywatchError("training was stopped")


def _fit(config: dict[str, Any], scratch: Path) -> str:
    """Returns why it has ended, for when the workers gave no result."""
    places: Places = config["places"]
    if places.share:
        yield_to_streams()
    import ray.train
    from ray.train.v2.api.config import FailureConfig, ScalingConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
    from ray.train.v2.api.exceptions import TrainingFailedError

    # Not TorchTrainer: its process group listens on every interface, even for one worker.
    trainer = DataParallelTrainer(
        _work,
        train_loop_config=config,
        scaling_config=ScalingConfig(
            num_workers=places.workers,
            use_gpu=places.on_gpu,
            resources_per_worker=places.reserved,
            label_selector=places.selector or None,
        ),
        run_config=ray.train.RunConfig(
            name="train",
            storage_path=str(scratch),  # for Ray's own records; checkpoints go to the run's folder
            failure_config=FailureConfig(max_failures=MAX_LOST_WORKERS),
        ),
    )
    try:
        trainer.fit()
    except TrainingFailedError as error:
        failures = getattr(error, "worker_failures", None) or {0: error}
        return str(explain(next(iter(failures.values()))))
    return "its workers left"


def _work(config: dict[str, Any]) -> None:
    # Read when torch is imported. By default, its threads spin so long for each other that
    # training all but stops on a machine with other work.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    if config["places"].share:
        yield_to_streams()
    from tinywatch.workers.train_worker import work

    work(ray.get(config["job"]), config["board"], config["places"])
