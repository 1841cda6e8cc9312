"""A round of learning on Ray Train. Its pictures travel with it, so any node can take it."""

import threading
import time
from dataclasses import replace
from pathlib import Path

from tinywatch.model.saved import Model
from tinywatch.pipeline.annex import yield_to_streams
from tinywatch.pipeline.learning.study import Examined, Round, examine, prepare
from tinywatch.pipeline.scratch import scratch_folder
from tinywatch.workers.train_board import Fitted, Job
from tinywatch.workers.train_job import run
from tinywatch.workers.train_nodes import Places

EXPORT_S = 8.0


def fit_student(
    round_: Round, places: Places, scratch: Path, stop: threading.Event | None = None
) -> Fitted:
    called_s = time.monotonic()
    recipe, samples = prepare(round_)
    jpegs = {lesson.view.mark: lesson.view.jpeg for lesson in round_.training}
    job = Job(recipe, samples, round_.earlier, None, called_s, EXPORT_S, jpegs)
    return run(
        job, replace(places, workers=min(places.workers, len(jpegs))), scratch, lambda _: None, stop
    )


def examine_fitted(round_: Round, fitted: Fitted) -> Examined:
    assert isinstance(fitted.float32, Model)
    return examine(round_, fitted.float32, fitted.int8, fitted.losses)


def run_beside_streams(round_: Round, places: Places) -> Examined:
    """For a process of its own."""
    yield_to_streams()
    with scratch_folder() as scratch:
        return examine_fitted(round_, fit_student(round_, places, scratch))
