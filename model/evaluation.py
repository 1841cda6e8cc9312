"""What a score means to a user: each class at its minimum score, and the worst mistakes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinywatch.model.boxes import iou
from tinywatch.model.dataset import Sample
from tinywatch.model.decoding import DEFAULT_MIN_SCORE, Detections
from tinywatch.model.metrics import Measures, Outcomes

MIN_BOXES_TO_CHOOSE = 10
CANDIDATE_SCORES = np.arange(10, 91) / 100
NEARLY_BEST = 0.01
SHOWN = 12
BESIDE_A_BOX_IOU = 0.3


class Mistake(NamedTuple):
    sample: Sample
    label: str
    box_xyxy: tuple[float, ...]
    """In pixels."""
    score: float
    """Of a miss: that of the best box that would have found it, or 0."""


@dataclass(frozen=True)
class ClassScore:
    name: str
    boxes: int
    ap: float | None
    ap50: float | None
    min_score: float
    precision: float | None
    recall: float | None
    """Both at `min_score` and IoU 0.5."""


@dataclass(frozen=True)
class Evaluation:
    pictures: int
    ap: float | None
    ap50: float | None
    ap75: float | None
    ap_by_size: dict[str, float | None]
    classes: list[ClassScore]
    curves: list[list[float]] = field(repr=False)
    """For each class, the precision at 101 recalls from 0 to 1."""
    misses: list[Mistake] = field(repr=False)
    false_alarms: list[Mistake] = field(repr=False)


def f1_scores(outcomes: Outcomes) -> NDArray[np.float64]:
    """At each of CANDIDATE_SCORES."""
    kept, boxes = outcomes.scores >= CANDIDATE_SCORES[:, None], len(outcomes.found_with)
    f1: NDArray[np.float64] = np.divide(
        2 * (kept & outcomes.hits).sum(axis=1), np.maximum(kept.sum(axis=1) + boxes, 1)
    )
    return f1


def choose_min_score(outcomes: Outcomes) -> float:
    """The middle of the scores whose F1 is nearly the best, as the very best is mostly chance."""
    f1 = f1_scores(outcomes)
    if len(outcomes.found_with) < MIN_BOXES_TO_CHOOSE or not f1.any():
        return DEFAULT_MIN_SCORE
    good = CANDIDATE_SCORES[f1 >= f1.max() - NEARLY_BEST]
    return float(good[len(good) // 2])


def evaluation_of(
    measures: Measures, samples: Sequence[Sample], names: Sequence[str], min_scores: Sequence[float]
) -> Evaluation:
    classes, misses, alarms = [], [], []
    for index, (name, least, own) in enumerate(
        zip(names, min_scores, measures.outcomes, strict=True)
    ):
        kept, boxes = own.hits[own.scores >= least], len(own.found_with)
        precision = float(kept.mean()) if len(kept) else None
        recall = float(kept.sum() / boxes) if boxes else None
        aps = measures.ap_by_class[index], measures.ap50_by_class[index]
        classes.append(ClassScore(name, boxes, *aps, least, precision, recall))
        sides = own.labelled_xyxy[:, 2:] - own.labelled_xyxy[:, :2]
        missed = [
            Mistake(
                samples[own.labelled_pictures[n]], name, (*own.labelled_xyxy[n],), own.found_with[n]
            )
            for n in np.lexsort((-sides.prod(axis=1), own.found_with))
            if own.found_with[n] < least
        ]
        misses.append(_varied(missed))
        wrong = [
            Mistake(samples[own.pictures[n]], name, (*own.boxes_xyxy[n],), own.scores[n])
            for n in np.flatnonzero(~own.hits & (own.scores >= least))
        ]
        alarms.append(_varied(wrong))
    return Evaluation(
        len(samples),
        measures.ap,
        measures.ap50,
        measures.ap75,
        measures.ap_by_size,
        classes,
        measures.precisions.tolist(),
        _in_turns(misses),
        _in_turns(alarms),
    )


def only_labelled(evaluation: Evaluation) -> Evaluation:
    """Without the many classes of a general detector that the labels do not speak of."""
    kept = [place for place, one in enumerate(evaluation.classes) if one.boxes]
    names = {evaluation.classes[place].name for place in kept}
    return replace(
        evaluation,
        classes=[evaluation.classes[place] for place in kept],
        curves=[evaluation.curves[place] for place in kept],
        false_alarms=[one for one in evaluation.false_alarms if one.label in names],
    )


def hardest_negatives(
    found: Sequence[Detections], samples: Sequence[Sample], names: Sequence[str]
) -> list[Mistake]:
    """The background of training pictures that still scores highest, which mining takes first.

    Boxes on or beside a labelled one are left out: they are many, and show nothing new.
    """
    hard = []
    for detections, sample in zip(found, samples, strict=True):
        overlaps = iou(detections.boxes_xyxy[:, None], sample.truth.boxes_xyxy)
        for n in np.flatnonzero((overlaps < BESIDE_A_BOX_IOU).all(axis=1))[:SHOWN]:
            box = (detections.boxes_xyxy[n] * [*sample.size, *sample.size]).tolist()
            name = names[detections.class_ids[n]]
            hard.append(Mistake(sample, name, tuple(box), float(detections.scores[n])))
    return _varied(sorted(hard, key=lambda one: -one.score))


def _varied(mistakes: Sequence[Mistake]) -> list[Mistake]:
    """The first few, with one thing in a video shown once, not in every frame."""
    shown: list[Mistake] = []
    for one in mistakes:
        earlier = [other.box_xyxy for other in shown if other.sample.path == one.sample.path]
        if not earlier or iou(np.array(one.box_xyxy), np.array(earlier)).max() < BESIDE_A_BOX_IOU:
            shown.append(one)
        if len(shown) == SHOWN:
            break
    return shown


def _in_turns(by_class: Sequence[Sequence[Mistake]]) -> list[Mistake]:
    return [one for rank in zip_longest(*by_class) for one in rank if one][:SHOWN]
