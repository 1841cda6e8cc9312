"""From a path to a checked data set with its splits. Pictures stay on disk."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from tinywatch.model.dataset import Sample, frame_mark, mark_of
from tinywatch.model.errors import UsageError, printable, show_path
from tinywatch.model.labels.classes import choose_classes
from tinywatch.model.labels.mending import OUTSIDE, mend
from tinywatch.model.labels.recognise import FORMATS, read_labels
from tinywatch.model.labels.records import MAX_PICTURES, Entry
from tinywatch.model.labels.splits import assign_splits
from tinywatch.model.labels.tree import in_natural_order
from tinywatch.model.layout import Size
from tinywatch.model.stills import THUMBNAIL, Still, probe_still
from tinywatch.model.userfile import identity

MAX_SHARE_OUTSIDE = 0.1
FEW_BOXES = 10
SPLITS = ("train", "val", "test")
PROBED_AT_ONCE = 256


@dataclass(frozen=True)
class Request:
    """Where a data set is, and what to take from it."""

    data: Path
    labels: Path | None = None
    format: str | None = None
    frames: slice | None = None
    classes: Sequence[str] = ()
    """The classes to keep; or, for labels that only have numbers, their names."""
    seed: int = 0
    likely_classes: Sequence[str] = ()
    """Names for numbers, if `classes` gives none: those of the model at hand."""


@dataclass(frozen=True)
class LabelledSet:
    format: str
    classes: tuple[str, ...]
    splits: dict[str, list[Sample]]
    """Always train, val and test, of which some may be empty."""
    own_validation: bool
    only_split: str | None
    """The one that the set says all its pictures are in, if so. They are split anew."""
    notes: list[str]
    """What was mended, dropped or assumed."""
    coco_classes: dict[object, str]

    @property
    def samples(self) -> list[Sample]:
        return [sample for split in self.splits.values() for sample in split]


def load_set(request: Request, video_size: Callable[[Path], Size]) -> LabelledSet:
    """Raises UsageError, with the file and line, for what cannot be read without guessing."""
    kind, listing = read_labels(request.data, request.labels, request.format, request.frames)
    entries, notes = _each_once(listing.entries)
    if not entries:
        raise UsageError(f"{show_path(request.data)} has no labelled picture or frame to use")
    if len(entries) > MAX_PICTURES:
        raise UsageError(f"the set has more than the limit of {MAX_PICTURES:,} pictures")
    classes, labels, more = choose_classes(listing, kind, request.classes, request.likely_classes)
    stills = _probe(entries, video_size)
    counts: Counter[str] = Counter()
    truths = [
        mend(entry, still.size, still.orientation, labels, counts)
        for entry, still in zip(entries, stills, strict=True)
    ]
    given = sum(len(entry.boxes) for entry in entries)
    if counts[OUTSIDE] > max(FEW_BOXES, given * MAX_SHARE_OUTSIDE):
        raise UsageError(
            f"{counts[OUTSIDE]} of {given} boxes lie outside their pictures:"
            " are the labels for another size?"
        )
    thumbnails = np.frombuffer(b"".join(still.thumbnail for still in stills), np.uint8)
    assigned, own, leaks = assign_splits(entries, thumbnails.reshape(len(stills), -1), request.seed)

    splits: dict[str, list[Sample]] = {split: [] for split in SPLITS}
    video_identity = cache(identity)
    for entry, still, truth, split in zip(entries, stills, truths, assigned, strict=True):
        mark = mark_of(still.thumbnail)
        if entry.frame is not None:
            mark = frame_mark(video_identity(entry.picture), entry.frame)
        path = Path(os.path.abspath(entry.picture))  # noqa: PTH100, as other nodes have other links
        splits[split].append(Sample(path, entry.frame, still.size, truth, mark, entry.coco_id))
    mended = [f"{what}: {count}" for what, count in counts.items() if count]
    notes = [printable(note) for note in (*listing.notes, *notes, *more, *mended, *leaks)]
    only, *others = {entry.split for entry in entries}
    return LabelledSet(
        FORMATS[kind], classes, splits, own, None if others else only, notes, listing.coco_classes
    )


def _each_once(entries: Sequence[Entry]) -> tuple[list[Entry], list[str]]:
    """In order of name and time. One that train shares with another split is trained on."""
    kept: dict[tuple[Path, int | None], Entry] = {}
    shared = 0
    for entry in sorted(entries, key=lambda entry: (*SPLITS, None).index(entry.split)):
        first = kept.setdefault((entry.picture, entry.frame), entry)
        if first.boxes != entry.boxes:
            raise entry.place.error(f"{first.place.path} gives {entry.picture} other boxes")
        shared += first.split == "train" and entry.split in SPLITS[1:]
    rank = {path: n for n, path in enumerate(in_natural_order({path for path, _ in kept}))}
    note = f"The splits leak. Pictures that train shares with another, kept in train only: {shared}"
    ordered = sorted(kept.values(), key=lambda entry: (rank[entry.picture], entry.frame or 0))
    return ordered, [note] * bool(shared)


def _probe(entries: Sequence[Entry], video_size: Callable[[Path], Size]) -> list[Still]:
    blank = bytes(THUMBNAIL.width * THUMBNAIL.height)
    videos = {entry.picture for entry in entries if entry.frame is not None}
    frames = {path: Still(video_size(path), 1, blank) for path in videos}
    stills: list[Still] = []
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as threads:
        for start in range(0, len(entries), PROBED_AT_ONCE):
            paths = [entry.picture for entry in entries[start : start + PROBED_AT_ONCE]]
            stills += threads.map(lambda path: frames.get(path) or probe_still(path), paths)
    return stills
