"""`train`: checks the request, reads the footage, and runs the Ray Train job."""

import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tinywatch.model.dataset import box_sizes
from tinywatch.model.errors import TinywatchError, UsageError
from tinywatch.model.layout import FAST, LAYOUTS, TEXTBOOK, TEXTBOOK_SIZE
from tinywatch.model.outcome import Scores, Step
from tinywatch.model.saved import Model
from tinywatch.model.spec import ModelSpec
from tinywatch.pipeline.footage import load_footage
from tinywatch.pipeline.scratch import scratch_folder
from tinywatch.workers.cluster import ray_cluster, room
from tinywatch.workers.options import check_device, check_frames, check_writable

DEFAULT_MINUTES = 4.0
ANCHORS = ("fitted", "textbook")
OBJECT_STORE_SPARE_BYTES = 128 << 20


@dataclass(frozen=True)
class Trained:
    model: Model
    scores: Scores
    training_frames: Sequence[int]
    held_out_frames: Sequence[int]
    epochs: float
    device: str
    """Where, and in which precision, it was trained."""


def train(
    data: str | os.PathLike[str],
    *,
    labels: str | os.PathLike[str],
    out: str | os.PathLike[str],
    frames: slice | None = None,
    classes: Sequence[str] = (),
    arch: str = FAST,
    anchors: str = "fitted",
    minutes: float | None = None,
    epochs: float | None = None,
    seed: int = 0,
    overwrite: bool = False,
    ray: str | None = None,
    device: str = "auto",
    on_step: Callable[[Step], None] = lambda _: None,
) -> Trained:
    """Trains on a video with MOT labels, and writes the model to `out`.

    `minutes` covers the whole call, unless that leaves less than half of it for training.
    Raises UsageError for wrong arguments or unusable data, and TinywatchError if the job fails.
    """
    started_s = time.time()
    _check(Path(out), arch, anchors, minutes, epochs, seed, overwrite)
    check_frames(frames)
    check_device(device)
    size = TEXTBOOK_SIZE if arch == TEXTBOOK else None
    footage = load_footage(Path(data), Path(labels), frames, classes, size)
    boxes_wh = box_sizes(footage.training.truths) if anchors == "fitted" else None
    spec = ModelSpec.of(arch, footage.classes, footage.training.size, boxes_wh)
    seconds = math.inf if epochs else (minutes or DEFAULT_MINUTES) * 60
    footage_bytes = footage.training.pictures.nbytes + footage.held_out.pictures.nbytes

    with (
        scratch_folder() as scratch,
        ray_cluster(ray, scratch, footage_bytes + OBJECT_STORE_SPARE_BYTES),
    ):
        from tinywatch.workers.train_job import Recipe, run  # imports Ray, so after its settings

        recipe = Recipe(spec, started_s, seconds, epochs or math.inf, seed)
        # The job's storage is this machine's scratch folder, so its worker must run here.
        result = run(recipe, footage, room(this_node_only=True), device, scratch, on_step)
        try:
            result.model.save(out)
        except OSError as error:
            raise TinywatchError(f"cannot write {out}: {error.strerror}") from None
    return Trained(
        result.model,
        result.scores,
        footage.training_frames,
        footage.held_out_frames,
        result.epochs,
        result.device,
    )


def _check(
    out: Path,
    arch: str,
    anchors: str,
    minutes: float | None,
    epochs: float | None,
    seed: int,
    overwrite: bool,
) -> None:
    if arch not in LAYOUTS:
        raise UsageError(f"--arch is {' or '.join(LAYOUTS)}, not {arch!r}")
    if anchors not in ANCHORS:
        raise UsageError(f"--anchors is {' or '.join(ANCHORS)}, not {anchors!r}")
    if minutes is not None and epochs is not None:
        raise UsageError("give --minutes or --epochs, not both")
    for option, length in (("--minutes", minutes), ("--epochs", epochs)):
        if length is not None and not 0 < length < math.inf:
            raise UsageError(f"{option} must be above 0, not {length}")
    if not 0 <= seed < 2**63:
        raise UsageError("--seed must be from 0 to 2^63 − 1")
    check_writable(out)
    if out.exists():
        if not overwrite:
            raise UsageError(f"{out} exists: choose another --out, or add --overwrite")
        Model.load(out)  # --overwrite replaces a model, and never a video or its labels
