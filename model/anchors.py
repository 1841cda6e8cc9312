"""Anchors: their shapes for each feature map, given or fitted, and their places in the picture."""

from collections.abc import Sequence
from math import sqrt
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tinywatch.model.layout import Size

Shapes: TypeAlias = tuple[tuple[float, float], ...]
"""The (width, height) of each anchor in a cell, in fractions of the picture."""

TEXTBOOK_SIZES = ((0.2, 0.272), (0.37, 0.447), (0.54, 0.619), (0.71, 0.79), (0.88, 0.961))
TEXTBOOK_RATIOS = (1.0, 2.0, 0.5)
SHAPES_PER_CELL = 4
CELLS_PER_BOX = 5  # a box goes to the finest map on which it is under this many cells across
SIZE_JITTER = 0.35  # spread of log size, so that anchors also cover zoomed copies of the boxes
FIT_SAMPLES = 4000
FIT_ROUNDS = 25


def given_shapes(sizes: Sequence[float], ratios: Sequence[float], picture: Size) -> Shapes:
    """Every size with the first ratio, then the first size with every other ratio."""
    pairs = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    aspect = picture.height / picture.width
    return tuple((size * sqrt(ratio) * aspect, size / sqrt(ratio)) for size, ratio in pairs)


def textbook_shapes(picture: Size) -> tuple[Shapes, ...]:
    return tuple(given_shapes(sizes, TEXTBOOK_RATIOS, picture) for sizes in TEXTBOOK_SIZES)


def fit_shapes(boxes_wh: NDArray[np.float32], maps: Sequence[Size]) -> tuple[Shapes, ...]:
    """Shapes for each map by k-means on the (N, 2) boxes whose size suits that map.

    Clustering all boxes at once would put small anchors on coarse maps, whose cells are too far
    apart to match them. A map that no box suits gets one anchor of its own scale.
    """
    random = np.random.default_rng(0)
    log_wh = np.log(random.choice(boxes_wh, FIT_SAMPLES))
    log_wh = log_wh + random.normal(0, SIZE_JITTER, (FIT_SAMPLES, 1))
    largest = np.log([CELLS_PER_BOX / sqrt(cells.width * cells.height) for cells in maps[:-1]])
    homes = np.searchsorted(largest, log_wh.mean(axis=1))
    shapes = []
    for index, cells in enumerate(maps):
        members = log_wh[homes == index]
        if len(members) < FIT_SAMPLES // 100:
            centres = np.minimum(CELLS_PER_BOX * 0.75 / np.array([cells]), 1.0)
        else:
            centres = np.exp(_k_means(members, SHAPES_PER_CELL))
        shapes.append(tuple((width, height) for width, height in centres.tolist()))
    return tuple(shapes)


def _k_means(points: NDArray[np.float64], count: int) -> NDArray[np.float64]:
    by_size = points[np.argsort(points.sum(axis=1))]
    centres = np.stack([part.mean(axis=0) for part in np.array_split(by_size, count)])
    for _ in range(FIT_ROUNDS):
        nearest = ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
        for index in np.unique(nearest):
            centres[index] = points[nearest == index].mean(axis=0)
    return centres


def place_anchors(shapes: Sequence[Shapes], maps: Sequence[Size]) -> NDArray[np.float32]:
    """(A, 4) anchors as cx, cy, w, h in fractions, ordered by map, row, column and shape."""
    placed = []
    for cell_shapes, cells in zip(shapes, maps, strict=True):
        grid = np.empty((cells.height, cells.width, len(cell_shapes), 4), np.float32)
        grid[..., 0] = ((np.arange(cells.width) + 0.5) / cells.width)[:, None]
        grid[..., 1] = ((np.arange(cells.height) + 0.5) / cells.height)[:, None, None]
        grid[..., 2:] = cell_shapes
        placed.append(grid.reshape(-1, 4))
    return np.concatenate(placed)
