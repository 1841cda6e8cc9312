"""From boxes as they were written to boxes that can be trained on, with every change counted."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from tinywatch.model.dataset import IGNORED, Truth, ignored_label
from tinywatch.model.labels.records import Entry
from tinywatch.model.layout import Size
from tinywatch.model.names import fold
from tinywatch.model.stills import TURNED

SLACK_PX = 1.5  # tools count pixels from 0 or from 1
SWAPPED = "Boxes with swapped corners, mended"
CLIPPED = "Boxes that reach past the picture, clipped"
EMPTY = "Boxes without width or height, dropped"
OUTSIDE = "Boxes outside the picture, dropped"
REPEATED = "Boxes given twice, dropped"
SCALED = "Pictures resized since they were labelled, with their boxes scaled"
ROTATED = "Pictures labelled before their EXIF rotation, with their boxes turned"


def mend(
    entry: Entry, size: Size, orientation: int, labels: Mapping[str, int], counts: Counter[str]
) -> Truth:
    """`labels` has each wanted class by its folded name. Boxes of other classes are left out."""
    boxes = [box for box in entry.boxes if not box.name or fold(box.name) in labels]
    written = np.array([box.xyxy for box in boxes], np.float64).reshape(-1, 2, 2)
    counts[SWAPPED] += int((written[:, 0] > written[:, 1]).any(axis=1).sum())
    whole = np.sort(_in_fractions(written, entry, size, orientation, counts), axis=1)
    corners = whole.clip(0, 1).astype(np.float32)
    empty = (whole[:, 0] == whole[:, 1]).any(axis=1)
    keep = np.asarray((corners[:, 0] < corners[:, 1]).all(axis=1))
    counts[EMPTY] += int(empty.sum())
    counts[OUTSIDE] += int((~keep & ~empty).sum())
    counts[CLIPPED] += int((keep & (abs(whole - corners) * size > SLACK_PX).any(axis=(1, 2))).sum())

    numbers = [labels[fold(box.name)] if box.name else IGNORED for box in boxes]
    seen = set()
    for index, box in enumerate(boxes):
        if box.ignored and box.name:
            numbers[index] = ignored_label(numbers[index])
        if keep[index] and (key := (numbers[index], *box.xyxy)) in seen:
            keep[index] = False
            counts[REPEATED] += 1
        elif keep[index]:
            seen.add(key)
    areas_px = None
    if any(box.area_px for box in boxes):
        areas_px = np.array([box.area_px or math.nan for box in boxes], np.float32)[keep]
    return Truth(corners.reshape(-1, 4)[keep], np.array(numbers, np.int64)[keep], areas_px)


def _in_fractions(
    corners: NDArray[np.float64], entry: Entry, size: Size, orientation: int, counts: Counter[str]
) -> NDArray[np.float64]:
    if entry.in_fractions:
        return corners
    width, height = entry.size or size
    if math.isclose(width / height, size.width / size.height, rel_tol=0.02):
        counts[SCALED] += abs(width - size.width) > SLACK_PX
        return corners / [width, height]
    if orientation in TURNED and (height, width) == size:
        counts[ROTATED] += 1
        upright = (corners / [width, height])[..., ::-1]
        return np.where([orientation in (6, 7), orientation in (7, 8)], 1 - upright, upright)
    if not entry.boxes:
        return corners
    raise entry.place.error(
        f"the labels are for {width:g}×{height:g} pixels,"
        f" but {entry.picture} has {size.width}×{size.height}"
    )
