"""Labelled pictures in memory, and the input size that suits them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tinywatch.model.layout import Size

BACKGROUND = 0
IGNORED = -1

SMALL_BOX_PERCENTILE = 10
SMALL_BOX_PX = 18  # about two cells of the finest map
LONG_SIDE_PX = (192, 640)
SIDE_STEP_PX = 32


@dataclass(frozen=True)
class Truth:
    """One picture's boxes: (M, 4) corners in fractions, and (M,) classes from 1, or IGNORED."""

    boxes_xyxy: NDArray[np.float32]
    labels: NDArray[np.int64]


@dataclass(frozen=True)
class Dataset:
    pictures: NDArray[np.uint8]
    """(N, H, W, 3) RGB at the model's input size."""
    truths: Sequence[Truth]

    def __len__(self) -> int:
        return len(self.truths)

    def __getitem__(self, part: slice) -> Self:
        return type(self)(self.pictures[part], self.truths[part])

    @property
    def size(self) -> Size:
        return Size(self.pictures.shape[2], self.pictures.shape[1])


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


def choose_input_size(boxes_wh: NDArray[np.float32], picture: Size) -> Size:
    """The smallest size of the picture's shape at which the small boxes stay visible."""
    sides_px = np.sqrt(boxes_wh.prod(axis=1) * picture.width * picture.height)
    scale = min(1.0, SMALL_BOX_PX / float(np.percentile(sides_px, SMALL_BOX_PERCENTILE)))
    scale = float(np.clip(scale * max(picture), *LONG_SIDE_PX)) / max(picture)
    width, height = (max(2, round(side * scale / SIDE_STEP_PX)) * SIDE_STEP_PX for side in picture)
    return Size(width, height)
