"""Checks of the arguments that the jobs on labelled data share."""

import math
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tinywatch.model.adapters.vision_names import FIXED_SIZES, SHORT_NAMES
from tinywatch.model.dataset import BACKGROUND, Sample
from tinywatch.model.errors import UsageError, show_path
from tinywatch.model.framed import cropped
from tinywatch.model.framing import WHOLE, Region
from tinywatch.model.labels.loading import LabelledSet, Request
from tinywatch.model.layout import LAYOUTS, Size
from tinywatch.model.recipe import SIDE_STEP_PX
from tinywatch.model.report import is_report
from tinywatch.model.spec import MAX_INPUT_SIDE_PX
from tinywatch.pipeline.sources import PathLike
from tinywatch.workers.options import check_frames, check_writable

MIN_INPUT_SIDE_PX = 64
MIN_PICTURES = 5
TINY_MODEL_MB = 16
REPORT_MB = 1
OTHER_KINDS = {".onnx": "a YOLO export", ".json": "a file of detections"}


def data_request(
    data: PathLike,
    labels: PathLike | None,
    format: str | None,
    frames: slice | None,
    classes: Sequence[str],
    seed: int = 0,
) -> Request:
    check_frames(frames)
    return Request(
        Path(data), None if labels is None else Path(labels), format, frames, classes, seed
    )


def training_samples(labelled: LabelledSet, region: Region = WHOLE) -> list[Sample]:
    samples = labelled.splits["train"]
    if len(samples) < MIN_PICTURES:
        raise UsageError(
            f"training needs {MIN_PICTURES} pictures, and the set leaves {len(samples)}"
        )
    if not count_boxes(samples):
        raise UsageError("every labelled box is in the pictures that are held out")
    if not count_boxes(samples := cropped(samples, region)):
        raise UsageError("no labelled box of the training pictures lies in the region")
    return samples


def count_boxes(samples: Sequence[Sample]) -> int:
    return sum(int((sample.truth.labels > BACKGROUND).sum()) for sample in samples)


def outside_notes(samples: Sequence[Sample], region: Region) -> list[str]:
    outside = count_boxes(samples) - count_boxes(cropped(samples, region))
    return [f"Boxes that lie mostly outside the region, left out: {outside:,}"] * bool(outside)


def check_length(minutes: float | None, epochs: float | None, seed: int, workers: int) -> None:
    if minutes is not None and epochs is not None:
        raise UsageError("give --minutes or --epochs, not both")
    for option, length in ("--minutes", minutes), ("--epochs", epochs), ("--workers", workers):
        if length is not None and not 0 < length < math.inf:
            raise UsageError(f"{option} must be above 0, not {length}")
    if not 0 <= seed < 2**63:
        raise UsageError("--seed must be from 0 to 2^63 − 1")


def check_network(
    arch: str, size: tuple[int, int] | None, others: Sequence[str] = ()
) -> Size | None:
    if arch not in (*LAYOUTS, *others):
        names = [*LAYOUTS, *SHORT_NAMES] if others else LAYOUTS
        raise UsageError(f"--arch is {' or '.join(names)}, not {arch!r}")
    if size and arch in FIXED_SIZES:
        raise UsageError(f"{arch} has an input of its own: leave out --size")
    if size and any(
        side not in range(MIN_INPUT_SIDE_PX, MAX_INPUT_SIDE_PX + 1, SIDE_STEP_PX) for side in size
    ):
        raise UsageError(
            f"--size takes multiples of {SIDE_STEP_PX},"
            f" from {MIN_INPUT_SIDE_PX} to {MAX_INPUT_SIDE_PX}"
        )
    return Size(*size) if size else None


def check_report(path: Path) -> None:
    """A report replaces an earlier one, and no other file."""
    check_writable(path)
    if path.exists() and not is_report(path):
        raise UsageError(f"{path} exists, and is no report: choose another --report")
    check_room(path, REPORT_MB)


def check_model_file(path: Path, needed_mb: int) -> None:
    if kind := OTHER_KINDS.get(path.suffix.casefold()):
        raise UsageError(f"a model that ends in {path.suffix} would be taken for {kind}: rename it")
    check_room(path, needed_mb)


def check_room(path: Path, needed_mb: int) -> None:
    """For what is written after long work. Only trying shows a quota, or a file server's rules."""
    try:
        with tempfile.TemporaryFile(dir=path.parent) as file:
            file.writelines([bytes(1 << 20)] * needed_mb)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise UsageError(
            f"cannot write {show_path(path)}, which takes up to {needed_mb} MB: {error.strerror}"
        ) from None
