"""Labelled video as pictures to train on and pictures to hold out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tinywatch.model.dataset import BACKGROUND, Dataset, box_sizes, choose_input_size
from tinywatch.model.errors import UsageError
from tinywatch.model.layout import Size
from tinywatch.model.mot import MotLabels, read_mot
from tinywatch.pipeline.container import VideoError
from tinywatch.pipeline.frames import Scaler
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.video import Video

HELD_OUT_SHARE = 0.1
MIN_FRAMES = 10
MIN_SHARE_INSIDE = 0.9
MAX_PICTURE_BYTES = 768 << 20  # of a longer video, evenly spaced frames are taken
DEFAULT_CLASS = "person"
LABELS_PAST_THE_END = 2  # tools disagree on whether a video's last frame or two exist


@dataclass(frozen=True)
class Footage:
    classes: tuple[str, ...]
    training: Dataset
    held_out: Dataset
    """The last frames in time: neighbours of a trained frame would flatter the score."""
    training_frames: Sequence[int]
    held_out_frames: Sequence[int]


def load_footage(
    video: Path,
    labels_path: Path,
    frames: slice | None = None,
    classes: Sequence[str] = (),
    input_size: Size | None = None,
) -> Footage:
    """Without `input_size`, one is chosen to suit the boxes. Raises UsageError for bad input."""
    source = Source.parse(video)
    labels = read_mot(labels_path)
    names = _class_names(labels, classes)
    known = _within(labels.labelled_frames(), frames or slice(None))
    if len(known) < MIN_FRAMES:
        raise UsageError(f"training needs {MIN_FRAMES} labelled frames, and there are {len(known)}")
    try:
        with Video(source) as opened:
            picture = next(opened.frames()).size
        boxed = [frame for frame in labels.rows if frame in known]
        given = sum(not row.ignored for frame in boxed for row in labels.rows[frame])
        if not given:
            raise UsageError("the chosen frames have no labelled box")
        sizes = box_sizes(labels.truths(boxed, picture))
        if len(sizes) < given * MIN_SHARE_INSIDE:
            raise UsageError(
                f"{given - len(sizes)} of {given} boxes are empty or outside the video's"
                f" {picture.width}×{picture.height} pixels: are the labels for another size?"
            )
        size = input_size or choose_input_size(sizes, picture)
        every = -(-len(known) * size.width * size.height * 3 // MAX_PICTURE_BYTES)
        indices, pictures = _decode(source, known[::every], size)
    except VideoError as error:
        raise UsageError(f"{source.shown}: {error}") from None

    data = Dataset(pictures, labels.truths(indices, picture))
    split = len(data) - max(1, round(len(data) * HELD_OUT_SHARE))
    if not any((truth.labels > BACKGROUND).any() for truth in data.truths[:split]):
        raise UsageError("every labelled box is in the last tenth of the frames, which is held out")
    return Footage(names, data[:split], data[split:], indices[:split], indices[split:])


def _class_names(labels: MotLabels, given: Sequence[str]) -> tuple[str, ...]:
    numbers = labels.class_numbers()
    names = tuple(given) or (DEFAULT_CLASS,)
    if not numbers:
        raise UsageError("every box in the labels is flagged 0, to be ignored")
    if len({name.casefold() for name in names}) != len(names):
        raise UsageError("--classes names a class twice")
    if len(names) != len(numbers):
        raise UsageError(
            f"the labels have the class numbers {numbers[:20]}: give --classes one name for each"
        )
    return names


def _within(known: range, frames: slice) -> range:
    first, stop, _ = frames.indices(known.stop)
    skipped = len(range(known.start, first, known.step))
    return range(known.start, stop, known.step)[skipped:]


def _decode(source: Source, wanted: range, size: Size) -> tuple[list[int], np.ndarray]:
    pictures = np.empty((len(wanted), size.height, size.width, 3), np.uint8)
    indices: list[int] = []
    scaler = Scaler()
    last = -1
    with Video(source) as video:
        for frame in video.frames():
            last = frame.index
            if last in wanted:
                pictures[len(indices)] = scaler.picture(frame, size)
                indices.append(last)
            if last >= wanted[-1]:
                break
    if video.damaged:
        raise VideoError("it is damaged, so its frames may no longer line up with the labels")
    if last + LABELS_PAST_THE_END < wanted[-1]:
        raise VideoError(f"it has {last + 1} frames, but the labels go on to {wanted[-1] + 1}")
    return indices, pictures[: len(indices)]
