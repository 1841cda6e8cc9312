"""From a batch of network outputs to boxes: threshold, decode, clip, suppress."""

from dataclasses import dataclass
from itertools import pairwise
from math import log

import numpy as np
from numpy.typing import NDArray

from tinywatch.model.arrays import Array, namespace, to_numpy
from tinywatch.model.boxes import area, decode_offsets
from tinywatch.model.errors import UsageError
from tinywatch.model.nms import nms

MAX_DETECTIONS = 300
MAX_CANDIDATES = 3000  # for each picture, before suppression


@dataclass(frozen=True)
class Query:
    """What the caller wants back."""

    min_score: float = 0.5
    iou_threshold: float = 0.5
    class_ids: tuple[int, ...] | None = None
    """Indices into the model's classes; None for all."""
    across_classes: bool = False
    """Whether a box also suppresses those of other classes."""

    def __post_init__(self) -> None:
        for name, value in (("minimum score", self.min_score), ("IoU", self.iou_threshold)):
            if not 0 <= value <= 1:
                raise UsageError(f"the {name} must be from 0 to 1, not {value}")


@dataclass(frozen=True)
class Detections:
    """One picture's boxes, best first."""

    boxes_xyxy: NDArray[np.float32]
    """(N, 4), in fractions of the picture."""
    scores: NDArray[np.float32]
    class_ids: NDArray[np.int64]
    """Indices into the model's classes."""
    cut: int = 0
    """How many more there were than MAX_DETECTIONS."""


def decode(logits: Array, offsets: Array, anchors_cxcywh: Array, query: Query) -> list[Detections]:
    """Takes float32 logits (B, A, classes + 1) and offsets (B, A, 4), and works where they are."""
    xp = namespace(logits)
    pictures, anchors, class_ids, scores = _candidates(logits, query)
    boxes = decode_offsets(offsets[pictures, anchors], anchors_cxcywh[anchors]).clip(0, 1)
    keep = area(boxes) > 0
    groups = pictures if query.across_classes else pictures * logits.shape[2] + class_ids
    kept = xp.where(keep)[0][nms(boxes[keep], groups[keep], query.iou_threshold)]

    pictures, boxes, scores, class_ids = (
        to_numpy(column[kept]) for column in (pictures, boxes, scores, class_ids)
    )
    edges = np.searchsorted(pictures, np.arange(len(logits) + 1)).tolist()
    found = []
    for start, stop in pairwise(edges):
        best = slice(start, min(stop, start + MAX_DETECTIONS))
        found.append(Detections(boxes[best], scores[best], class_ids[best], stop - best.stop))
    return found


def _candidates(logits: Array, query: Query) -> tuple[Array, Array, Array, Array]:
    """Picture, anchor, class and score of all that score enough, by picture and then best first."""
    xp = namespace(logits)
    count, per_picture, per_anchor = logits.shape
    rows = logits.reshape(-1, per_anchor)
    # A class scores at most what it would against the background alone. That test needs no
    # softmax, and leaves few anchors.
    odds = max(query.min_score, 1e-30) / max(1 - query.min_score, 1e-6)
    class_ids = query.class_ids or tuple(range(per_anchor - 1))
    best = rows[:, class_ids[0] + 1]
    for class_id in class_ids[1:]:
        best = xp.maximum(best, rows[:, class_id + 1])
    likely = xp.where(best - rows[:, 0] >= log(odds) - 0.1)[0]

    weights = xp.exp(rows[likely] - xp.amax(rows[likely], axis=1, keepdims=True))
    wanted = xp.asarray(class_ids, device=logits.device)
    scores = weights[:, wanted + 1] / weights.sum(axis=1, keepdims=True)
    row, column = xp.where(scores >= query.min_score)
    scores, row = scores[row, column], likely[row]

    order = xp.argsort(-scores, stable=True)
    order = order[xp.argsort(row[order] // per_picture, stable=True)]
    pictures = row[order] // per_picture
    starts = xp.searchsorted(pictures, xp.arange(count, device=logits.device))
    order = order[xp.arange(len(order), device=logits.device) - starts[pictures] < MAX_CANDIDATES]
    return row[order] // per_picture, row[order] % per_picture, wanted[column[order]], scores[order]
