"""Choosing a trained model's precision and minimum scores on held-out pictures."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from tinywatch.model.arrays import Picture
from tinywatch.model.dataset import Pictures, Sample
from tinywatch.model.decoding import DEFAULT_IOU, Detections, Query
from tinywatch.model.engine import load_engine
from tinywatch.model.evaluation import choose_min_score, f1_scores
from tinywatch.model.metrics import SCORING, Measures, ap50, measure
from tinywatch.model.outcome import Scores
from tinywatch.model.saved import AnyModel, Model

IOUS = (DEFAULT_IOU, 0.6, 0.65, 0.7)
NEARLY_AS_GOOD = 0.002
MAX_F1_COST = 0.015


class Selected(NamedTuple):
    model: AnyModel
    scores: Scores
    found: list[Detections]
    measures: Measures


def select(
    float32: AnyModel, int8: Model | None, pictures: Pictures, held: dict[int, Sample]
) -> Selected:
    """`held` is by index into `pictures`."""
    samples: Sequence[Sample] = list(held.values())
    truths, count = [sample.truth for sample in samples], len(float32.classes)
    models = [float32, *filter(None, [int8])]
    found = [detect_all(model, (pictures[index] for index in held)) for model in models]
    exact, rounded, *_ = *(ap50(one, truths, count) for one in found), None
    scores = Scores(exact, rounded)
    measures = measure(found[scores.int8_holds], truths, [one.size for one in samples], count)
    min_scores = tuple(map(choose_min_score, measures.outcomes))
    model = replace(models[scores.int8_holds], min_scores=min_scores)
    return Selected(model, scores, found[scores.int8_holds], measures)


def choose_iou(model: Model, pictures: Sequence[Picture], samples: Sequence[Sample]) -> float:
    """A higher one keeps apart objects that overlap, and may also keep two boxes on one."""
    truths, sizes = [one.truth for one in samples], [one.size for one in samples]
    aps, f1s = {}, {}
    for iou in IOUS:
        found = detect_all(replace(model, iou_threshold=iou), pictures)
        measures = measure(found, truths, sizes, len(model.classes))
        aps[iou] = measures.ap50 or 0
        f1s[iou] = fmean(f1_scores(outcomes).max() for outcomes in measures.outcomes)
    sound = [iou for iou in IOUS if f1s[iou] >= max(f1s.values()) - MAX_F1_COST]
    return next(
        iou for iou in sound if aps[iou] >= max(map(aps.__getitem__, sound)) - NEARLY_AS_GOOD
    )


def detect_all(
    model: AnyModel, pictures: Iterable[Picture], query: Query = SCORING
) -> list[Detections]:
    """On the CPU. The pictures are canvases of the model's own framing."""
    engine, query = load_engine(model), replace(query, tiles=model.framing.tiles)
    return [engine.detect([picture], query)[0] for picture in pictures]
