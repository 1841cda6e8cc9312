"""Where a student is likely to be wrong, and where it is."""

from collections.abc import Sequence

import numpy as np

from tinywatch.model.boxes import iou
from tinywatch.model.decoding import Detections
from tinywatch.model.learning.lesson import Box, Lesson, View, overlap

DOUBTFUL = (0.5, 1.3)  # times the class's minimum score
NEIGHBOUR_S = 0.5
FOLLOWED_IOU = 0.2
HIT_IOU = 0.5
BESIDE_IOU = 0.3


def doubts(
    views: Sequence[View], found: Sequence[Detections], min_scores: Sequence[float]
) -> list[int]:
    """For frames in order of time: the boxes that are unsure, or that a neighbour lacks."""
    ratios = [one.scores / np.array(min_scores)[one.class_ids] for one in found]
    reported = [one.boxes_xyxy[ratio >= 1] for one, ratio in zip(found, ratios, strict=True)]
    counts = [int(((DOUBTFUL[0] <= ratio) & (ratio < DOUBTFUL[1])).sum()) for ratio in ratios]
    for later in range(1, len(views)):
        first, second = views[later - 1], views[later]
        if first.source == second.source and second.at_s - first.at_s <= NEIGHBOUR_S:
            follows = iou(reported[later - 1][:, None], reported[later]) >= FOLLOWED_IOU
            flickers = int((~follows.any(axis=0)).sum() + (~follows.any(axis=1)).sum())
            counts[later - 1] += flickers
            counts[later] += flickers
    return counts


def most_doubtful(views: Sequence[View], counts: Sequence[int]) -> list[View]:
    """Those with a doubt, worst first, and of neighbours only one."""
    chosen: list[View] = []
    for place in sorted(np.flatnonzero(counts).tolist(), key=lambda place: -counts[place]):
        view = views[place]
        near = (one for one in chosen if one.source == view.source)
        if all(abs(one.at_s - view.at_s) > NEIGHBOUR_S for one in near):
            chosen.append(view)
    return chosen


def mistakes(
    lesson: Lesson, reported: Sequence[Box], classes: Sequence[str]
) -> tuple[list[Box], list[Box]]:
    """The teacher's boxes of these classes that a student has missed, and its false alarms."""
    names = {name.casefold() for name in classes}
    wanted = (box for box in lesson.sure if box.name.casefold() in names)
    missed = [box for box in wanted if overlap(box, reported) < HIT_IOU]
    return missed, [box for box in reported if overlap(box, lesson.boxes) < BESIDE_IOU]
