"""Labelled pictures as a model sees them through a region and tiles."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tinywatch.model.arrays import Array
from tinywatch.model.boxes import TINY, area, from_within, to_within
from tinywatch.model.dataset import BACKGROUND, Sample, Truth, ignored_label
from tinywatch.model.framing import ONE_TILE, OVERLAP, WHOLE, Framing, Region, Tiles, span

MIN_VISIBLE = 0.5  # a box that is cut to less is neither an example nor background


def cropped(samples: Sequence[Sample], region: Region) -> list[Sample]:
    """Each one's region. Boxes outside it go, and those mostly outside are ignored."""
    if region == WHOLE:
        return list(samples)
    return [
        replace(
            one,
            size=Framing(region).region_px(one.size),
            truth=_within(one.truth, np.array(region)),
            region=tuple(from_within(np.array(region), np.array(one.region)).tolist()),
        )
        for one in samples
    ]


def as_tiles(samples: Sequence[Sample], tiles: Tiles) -> list[Sample]:
    """To choose sizes and anchors by: each has a tile's size, and every box as its tile sees it."""
    if tiles == ONE_TILE:
        return list(samples)
    return [
        replace(
            one,
            size=Framing(WHOLE, tiles).tile_px(one.size),
            truth=replace(one.truth, boxes_xyxy=_in_nearest(one.truth.boxes_xyxy, tiles)),
        )
        for one in samples
    ]


def nearest_tiles(boxes_xyxy: Array, tiles: Tiles) -> Array:
    """(N, 4): for each box, the tile whose middle is nearest."""
    sides = 1 / np.array([span(count) for count in tiles])
    steps, middles = sides * (1 - OVERLAP), (boxes_xyxy[:, :2] + boxes_xyxy[:, 2:]) / 2
    starts = ((middles - sides / 2) / steps).round().clip(0, np.subtract(tiles, 1)) * steps
    return np.hstack([starts, starts + sides]).clip(0, 1)


def _in_nearest(boxes_xyxy: Array, tiles: Tiles) -> Array:
    return to_within(boxes_xyxy, nearest_tiles(boxes_xyxy, tiles)).clip(0, 1).astype(np.float32)


def _within(truth: Truth, region: Array) -> Truth:
    boxes = to_within(truth.boxes_xyxy, region)
    visible = boxes.clip(0, 1).astype(np.float32)
    share = area(visible) / area(boxes).clip(min=TINY)
    mostly_outside = (share < MIN_VISIBLE) & (truth.labels > BACKGROUND)
    labels = np.where(mostly_outside, ignored_label(truth.labels), truth.labels)
    areas_px = None if truth.areas_px is None else (truth.areas_px * share)[share > 0]
    return Truth(visible[share > 0], labels[share > 0], areas_px)
