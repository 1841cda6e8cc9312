"""The pictures of a labelled set, whether they are stills or frames of a video."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

from tinywatch.model.arrays import Picture
from tinywatch.model.dataset import Dataset, Sample
from tinywatch.model.errors import UsageError, show_path
from tinywatch.model.framing import Framing
from tinywatch.model.labels.loading import LabelledSet, Request, load_set
from tinywatch.model.layout import Size
from tinywatch.model.picture_file import PictureFile
from tinywatch.model.stills import read_still
from tinywatch.pipeline.container import VideoError
from tinywatch.pipeline.frames import Scaler
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.video import Video

LABELS_PAST_THE_END = 2  # tools disagree on whether a video's last frame or two exist


def load_labelled(request: Request) -> LabelledSet:
    """Raises UsageError for bad input."""
    return load_set(request, _video_size)


def read_pictures(samples: Sequence[Sample], size: Size | None) -> Iterator[tuple[int, Picture]]:
    """Each sample's index and its picture, at `size` or its own, in order of file and time.

    Frames just past a video's end are left out. Raises UsageError.
    """
    order = sorted(range(len(samples)), key=lambda n: (samples[n].path, samples[n].frame or 0))
    for path, group in groupby(order, lambda index: samples[index].path):
        wanted = {samples[index].frame: index for index in group}
        if None in wanted:
            still = samples[wanted[None]]
            yield wanted[None], read_still(path, size or still.size, still.region)
        else:
            yield from _decode(path, {frame or 0: n for frame, n in wanted.items()}, samples, size)


@contextmanager
def open_pictures(samples: Sequence[Sample], size: Size) -> Iterator[tuple[Dataset, list[Sample]]]:
    """For reading in any order. Also yields the samples that are in it, as `read_pictures`."""
    stills = [sample for sample in samples if sample.frame is None]
    frames = [sample for sample in samples if sample.frame is not None]
    with PictureFile([*stills, *frames], size) as file:
        present = stills
        for index, picture in read_pictures(frames, size):
            file.put(len(present), picture)
            present.append(frames[index])
        yield Dataset(file, [sample.truth for sample in present]), present


@contextmanager
def _opened(path: Path) -> Iterator[Video]:
    try:
        with Video(Source.parse(path)) as video:
            yield video
    except VideoError as error:
        raise UsageError(f"{show_path(path)}: {error}") from None


def _video_size(path: Path) -> Size:
    with _opened(path) as video:
        return next(video.frames()).size


def _decode(
    path: Path, wanted: dict[int, int], samples: Sequence[Sample], size: Size | None
) -> Iterator[tuple[int, Picture]]:
    scaler, last, end = Scaler(), -1, max(wanted)
    with _opened(path) as video:
        for frame in video.frames():
            if video.damaged:
                raise VideoError(
                    "it is damaged, so its frames may no longer line up with the labels"
                )
            if (last := frame.index) in wanted:
                region = samples[wanted[last]].region
                own = Framing(region).region_px(frame.size)
                yield wanted[last], scaler.picture(frame, size or own, region)
            if last >= end:
                return
        if last + LABELS_PAST_THE_END < end:
            raise VideoError(f"it has {last + 1} frames, but the labels go on to {end + 1}")
