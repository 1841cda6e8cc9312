"""Labelled pictures."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from tinywatch.model.arrays import Picture
from tinywatch.model.framing import WHOLE, Region
from tinywatch.model.layout import Size

BACKGROUND = 0
IGNORED = -1  # whatever the class; lower labels are ignored boxes of one class

Item = TypeVar("Item")
Label = TypeVar("Label", int, NDArray[np.int64])


def mark_of(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())


def frame_mark(video_identity: str, frame: int) -> int:
    return mark_of(f"{video_identity}:{frame}".encode())


def ignored_label(label: Label) -> Label:
    """For a crowd, or a difficult box, of the class that has `label`. It is its own inverse."""
    return IGNORED - label


@dataclass(frozen=True, slots=True)
class Truth:
    """One picture's boxes: (M, 4) corners in fractions, and (M,) classes from 1, or ignored.

    For training, a BACKGROUND box marks a hard negative: crops are centred on it as on an object.
    """

    boxes_xyxy: NDArray[np.float32]
    labels: NDArray[np.int64]
    areas_px: NDArray[np.float32] | None = None
    """Of the objects' outlines, or NaN. COCO tells small from large by these."""


@dataclass(frozen=True, slots=True)
class Sample:
    """A labelled picture that has not been read."""

    path: Path
    frame: int | None
    """In the video; None for a still."""
    size: Size
    truth: Truth
    mark: int
    """Tells the picture from others, under any name: 64 bits."""
    coco_id: object = None
    region: Region = WHOLE
    """The part of the file's picture that `size` and `truth` are of."""

    @property
    def name(self) -> str:
        return self.path.name + ("" if self.frame is None else f", frame {self.frame}")


class Pictures(Protocol):
    def __getitem__(self, index: int, /) -> Picture: ...


@dataclass(frozen=True)
class Dataset:
    pictures: Pictures
    """At the model's input size, or with tiles, that of their canvas."""
    truths: Sequence[Truth]

    def __len__(self) -> int:
        return len(self.truths)


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """All of them, or else `most` at even steps, with the first and the last."""
    places = np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)
    return [items[place] for place in places]


def pad(truths: Sequence[Truth]) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Boxes (B, M, 4) and labels (B, M), M ≥ 1, filled up with empty BACKGROUND boxes."""
    most = max(1, *(len(truth.labels) for truth in truths))
    boxes = np.zeros((len(truths), most, 4), np.float32)
    labels = np.full((len(truths), most), BACKGROUND, np.int64)
    for row, truth in enumerate(truths):
        boxes[row, : len(truth.labels)] = truth.boxes_xyxy
        labels[row, : len(truth.labels)] = truth.labels
    return boxes, labels


def box_sizes(truths: Sequence[Truth]) -> NDArray[np.float32]:
    """(N, 2) widths and heights of the boxes that are not ignored."""
    boxes = np.concatenate([truth.boxes_xyxy[truth.labels > BACKGROUND] for truth in truths])
    return boxes[:, 2:] - boxes[:, :2]
