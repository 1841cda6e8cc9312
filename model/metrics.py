"""Scoring detections against labels, by the COCO evaluator."""

import contextlib
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tinywatch.model.dataset import IGNORED, Truth, ignored_label
from tinywatch.model.decoding import Detections, Query
from tinywatch.model.layout import Size

SCORING = Query(min_score=0.02)
SIZES = ("small", "medium", "large")


class Outcomes(NamedTuple):
    """One class at IoU 0.5: a row for each detection, best first, and one for each labelled box."""

    scores: NDArray[np.float64]
    hits: NDArray[np.bool_]
    pictures: NDArray[np.int64]
    boxes_xyxy: NDArray[np.float64]
    """In pixels."""
    labelled_pictures: NDArray[np.int64]
    labelled_xyxy: NDArray[np.float64]
    found_with: NDArray[np.float64]
    """The score of each labelled box's detection, or 0."""


@dataclass(frozen=True)
class Measures:
    """COCO's figures. One is None where there is no labelled box to measure it on."""

    ap: float | None
    ap50: float | None
    ap75: float | None
    ap_by_size: dict[str, float | None]
    ap_by_class: list[float | None]
    ap50_by_class: list[float | None]
    precisions: NDArray[np.float64] = field(repr=False)
    """(classes, 101): at IoU 0.5, for recalls from 0 to 1."""
    outcomes: list[Outcomes] = field(repr=False)


def measure(
    found: Sequence[Detections], truths: Sequence[Truth], sizes: Sequence[Size], class_count: int
) -> Measures:
    evaluator = _evaluate(found, truths, sizes, class_count, quick=False)
    precision = evaluator.eval["precision"][..., -1]  # by IoU, recall, class and size
    overall = precision[..., 0]
    return Measures(
        _mean(overall),
        _mean(overall[0]),
        _mean(overall[5]),
        {name: _mean(precision[..., place]) for place, name in enumerate(SIZES, 1)},
        [_mean(overall[..., class_id]) for class_id in range(class_count)],
        [_mean(overall[0, :, class_id]) for class_id in range(class_count)],
        overall[0].T,
        _outcomes(evaluator, class_count),
    )


def ap50(found: Sequence[Detections], truths: Sequence[Truth], class_count: int) -> float | None:
    """As in `measure`, in a tenth of the time."""
    evaluator = _evaluate(found, truths, [Size(1000, 1000)] * len(found), class_count, quick=True)
    return _mean(evaluator.eval["precision"][..., -1])


def _mean(precision: NDArray[np.float64]) -> float | None:
    return float(precision[precision >= 0].mean()) if (precision >= 0).any() else None


def _evaluate(
    found: Sequence[Detections],
    truths: Sequence[Truth],
    sizes: Sequence[Size],
    class_count: int,
    *,
    quick: bool,
) -> COCOeval:
    labelled, detected = [], []
    for picture, (detections, truth, size) in enumerate(zip(found, truths, sizes, strict=True)):
        for index, bbox in enumerate(_in_pixels(truth.boxes_xyxy, size)):
            label = int(truth.labels[index])
            area_px = math.nan if truth.areas_px is None else float(truth.areas_px[index])
            more = {"iscrowd": label < 0} | ({} if math.isnan(area_px) else {"area": area_px})
            own = label if label > 0 else ignored_label(label)
            for class_id in range(class_count) if label == IGNORED else [own - 1]:
                labelled.append(_annotation(picture, class_id, bbox) | more)
        boxes = _in_pixels(detections.boxes_xyxy, size)
        columns = boxes, detections.class_ids.tolist(), detections.scores.tolist()
        for bbox, class_id, score in zip(*columns, strict=True):
            detected.append(_annotation(picture, class_id, bbox) | {"score": score})

    with contextlib.redirect_stdout(io.StringIO()):
        sets = (_coco(listed, len(truths), class_count) for listed in (labelled, detected))
        evaluator = COCOeval(*sets, "bbox")
        evaluator.params.maxDets = evaluator.params.maxDets[-1:]
        if quick:
            evaluator.params.iouThrs = evaluator.params.iouThrs[:1]
            evaluator.params.areaRng = evaluator.params.areaRng[:1]
        evaluator.evaluate()
        evaluator.accumulate()
    return evaluator


def _in_pixels(boxes_xyxy: NDArray[np.float32], size: Size) -> list[list[float]]:
    """Left, top, width and height. Rounding brings back whole pixels, and so exact IoUs."""
    boxes = (boxes_xyxy.astype(np.float64) * [*size, *size]).round(3)
    boxes[:, 2:] -= boxes[:, :2]
    return list(boxes.tolist())


def _annotation(picture: int, class_id: int, bbox: list[float]) -> dict[str, Any]:
    return {"image_id": picture, "category_id": class_id, "bbox": bbox, "area": bbox[2] * bbox[3]}


def _coco(annotations: list[dict[str, Any]], pictures: int, class_count: int) -> COCO:
    for number, annotation in enumerate(annotations, 1):
        annotation["id"] = number
    coco = COCO()
    coco.dataset = {
        "images": [{"id": picture} for picture in range(pictures)],
        "categories": [{"id": class_id} for class_id in range(class_count)],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco


def _outcomes(evaluator: COCOeval, class_count: int) -> list[Outcomes]:
    detected, labelled = evaluator.cocoDt.anns, evaluator.cocoGt.anns
    rows: list[tuple[list[Any], list[Any]]] = [([], []) for _ in range(class_count)]
    for one in evaluator.evalImgs:
        if one and one["aRng"] == evaluator.params.areaRng[0]:
            guesses, boxes = rows[one["category_id"]]
            columns = one["dtIds"], one["dtMatches"][0], one["dtIgnore"][0]
            for number, match, ignored in zip(*columns, strict=True):
                if not ignored:
                    own = detected[number]
                    guesses.append((own["image_id"], *own["bbox"], own["score"], match > 0))
            columns = one["gtIds"], one["gtMatches"][0], one["gtIgnore"]
            for number, match, ignored in zip(*columns, strict=True):
                if not ignored:
                    score = detected[match]["score"] if match else 0
                    boxes.append((one["image_id"], *labelled[number]["bbox"], score))
    return [
        _columns(np.reshape(guesses, (-1, 7)), np.reshape(boxes, (-1, 6)))
        for guesses, boxes in rows
    ]


def _columns(guesses: NDArray[np.float64], boxes: NDArray[np.float64]) -> Outcomes:
    guesses = guesses[np.argsort(-guesses[:, 5], kind="stable")]
    for table in guesses, boxes:
        table[:, 3:5] += table[:, 1:3]
    return Outcomes(
        guesses[:, 5],
        guesses[:, 6] > 0,
        guesses[:, 0].astype(int),
        guesses[:, 1:5],
        boxes[:, 0].astype(int),
        boxes[:, 1:5],
        boxes[:, 5],
    )
