"""Whether a call of `train` may start a run in its folder, or go on with the one that is there."""

import hashlib
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from tinywatch.model.dataset import Sample
from tinywatch.model.errors import TinywatchError, UsageError
from tinywatch.model.spec import ModelSpec
from tinywatch.workers.storage import CHECKPOINT, RunFolder
from tinywatch.workers.train_board import Job

log = logging.getLogger(__name__)


def check_run(folder: RunFolder, resume: bool, overwrite: bool) -> dict[str, Any] | None:
    if resume and overwrite:
        raise UsageError("give --resume or --overwrite, not both")
    record = folder.record()
    if resume and (record is None or record.get("finished")):
        raise UsageError(f"there is no interrupted run in {folder} to resume")
    if record and not record.get("finished") and not (resume or overwrite):
        raise UsageError(
            f"{folder} holds an unfinished run: --resume goes on, and --overwrite starts anew"
        )
    if record and not (resume or overwrite):
        raise UsageError(f"{folder} holds an earlier run: choose another --out, or add --overwrite")
    return record


def settings_of(job: Job, samples: Sequence[Sample]) -> dict[str, str]:
    """What must be the same for a run to be resumed, by the words for it in a message."""
    data = hashlib.sha256()
    for one in samples:
        data.update(
            one.mark.to_bytes(8) + one.truth.boxes_xyxy.tobytes() + one.truth.labels.tobytes()
        )
    recipe, spec = job.recipe, job.recipe.spec
    length = f"--epochs {recipe.epochs:g}" if recipe.seconds == math.inf else ""
    init = job.init and hashlib.sha256(job.init.to_bytes()).hexdigest()[:16]
    shapes = np.concatenate(spec.anchor_shapes) if isinstance(spec, ModelSpec) else np.zeros(1)
    return {
        "length": length or f"--minutes {recipe.seconds / 60:g}",
        "seed": f"--seed {recipe.seed}",
        "classes": f"the classes {', '.join(spec.classes)}",
        "data": f"other pictures or labels ({data.hexdigest()[:16]})",
        "init": f"another --init ({init})",
        "network": recipe.framing.describe("{} at {}x{}".format(spec.arch, *spec.input_size)),
        "anchors": f"other --anchors ({shapes.sum():.2f})",
    }


@contextmanager
def claimed(
    folder: RunFolder, settings: dict[str, str], resume: bool, overwrite: bool
) -> Iterator[None]:
    """A run that fails before its first checkpoint leaves nothing."""
    record = check_run(folder, resume, overwrite)  # again, as loading the data took a while
    if resume and record:
        for name, value in settings.items():
            if (before := record["settings"].get(name)) != value:
                raise UsageError(f"the run in {folder} was started with {before}")
    else:
        if record:
            folder.remove()
        folder.keep_record({"settings": settings, "finished": False})
    try:
        yield
    except BaseException:
        with suppress(TinywatchError):
            if CHECKPOINT in folder.names():
                log.warning("The run is kept in %s. The same command with --resume goes on", folder)
            else:
                folder.remove()
        raise
    folder.keep_record({"settings": settings, "finished": True})
    folder.remove(CHECKPOINT)
