"""Average precision, by the COCO evaluator."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tinywatch.model.dataset import IGNORED, Truth
from tinywatch.model.decoding import MAX_DETECTIONS, Detections, Query

SCORING = Query(min_score=0.05)


def ap50(found: Sequence[Detections], truths: Sequence[Truth], class_count: int) -> float | None:
    """AP at IoU 0.5, averaged over the classes that occur. None if no box does."""
    labelled, detected = [], []
    for picture, (detections, truth) in enumerate(zip(found, truths, strict=True)):
        for box, label in zip(truth.boxes_xyxy, truth.labels.tolist(), strict=True):
            for class_id in range(class_count) if label == IGNORED else [label - 1]:
                labelled.append(_annotation(picture, class_id, box, iscrowd=label == IGNORED))
        columns = detections.boxes_xyxy, detections.class_ids.tolist(), detections.scores.tolist()
        for box, class_id, score in zip(*columns, strict=True):
            detected.append(_annotation(picture, class_id, box, score=score))

    with contextlib.redirect_stdout(io.StringIO()):
        evaluator = COCOeval(
            _coco(labelled, len(truths), class_count),
            _coco(detected, len(truths), class_count),
            "bbox",
        )
        evaluator.params.iouThrs = np.array([0.5])
        evaluator.params.areaRng = [[0, 2]]
        evaluator.params.maxDets = [MAX_DETECTIONS]
        evaluator.evaluate()
        evaluator.accumulate()
    precision = evaluator.eval["precision"]
    return float(precision[precision >= 0].mean()) if (precision >= 0).any() else None


def _annotation(
    picture: int, class_id: int, box_xyxy: NDArray[np.float32], **more: float
) -> dict[str, Any]:
    left, top, right, bottom = box_xyxy.tolist()
    width, height = right - left, bottom - top
    place = {"bbox": [left, top, width, height], "area": width * height}
    return {"image_id": picture, "category_id": class_id, **place, **more}


def _coco(annotations: list[dict[str, Any]], pictures: int, class_count: int) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": picture} for picture in range(pictures)],
        "categories": [{"id": class_id} for class_id in range(class_count)],
        "annotations": [{"id": number, **one} for number, one in enumerate(annotations, 1)],
    }
    coco.createIndex()
    return coco
