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
FEW_ANCHORS = 2500  # NumPy finishes these before a GPU has launched its hundred kernels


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
    """Takes float32 logits (B, A, classes + 1) and offsets (B, A, 4), on any device."""
    count, per_picture, per_anchor = logits.shape
    class_ids = query.class_ids or tuple(range(per_anchor - 1))
    logits, offsets = logits.reshape(-1, per_anchor), offsets.reshape(-1, 4)
    likely = _likely(logits, class_ids, query.min_score)
    columns: tuple[Array, ...] = likely // per_picture, logits[likely], offsets[likely]
    columns += (anchors_cxcywh[likely % per_picture],)
    if len(likely) <= FEW_ANCHORS:
        columns = tuple(map(to_numpy, columns))
    pictures, logits, offsets, anchors = columns

    rows, classes, scores = _candidates(pictures, logits, class_ids, query.min_score)
    pictures, boxes = pictures[rows], decode_offsets(offsets[rows], anchors[rows]).clip(0, 1)
    keep = area(boxes) > 0
    groups = pictures if query.across_classes else pictures * per_anchor + classes
    kept = namespace(keep).where(keep)[0][nms(boxes[keep], groups[keep], query.iou_threshold)]

    pictures, boxes, scores, classes = (
        to_numpy(column[kept]) for column in (pictures, boxes, scores, classes)
    )
    edges = np.searchsorted(pictures, np.arange(count + 1)).tolist()
    found = []
    for start, stop in pairwise(edges):
        best = slice(start, min(stop, start + MAX_DETECTIONS))
        found.append(Detections(boxes[best], scores[best], classes[best], stop - best.stop))
    return found


def _likely(logits: Array, class_ids: tuple[int, ...], min_score: float) -> Array:
    """The few rows that may score enough, found without a softmax.

    A class scores at most what it would against the background alone.
    """
    xp = namespace(logits)
    odds = max(min_score, 1e-30) / max(1 - min_score, 1e-6)
    best = logits[:, class_ids[0] + 1]
    for class_id in class_ids[1:]:
        best = xp.maximum(best, logits[:, class_id + 1])
    return xp.where(best - logits[:, 0] >= log(odds) - 0.1)[0]


def _candidates(
    pictures: Array, logits: Array, class_ids: tuple[int, ...], min_score: float
) -> tuple[Array, Array, Array]:
    """Row, class and score of all that score enough, by picture and then best first."""
    xp = namespace(logits)
    weights = xp.exp(logits - xp.amax(logits, axis=1, keepdims=True))
    wanted = xp.asarray(class_ids, device=logits.device)
    scores = weights[:, wanted + 1] / weights.sum(axis=1, keepdims=True)
    row, column = xp.where(scores >= min_score)
    scores, pictures = scores[row, column], pictures[row]

    order = xp.argsort(-scores, stable=True)
    order = order[xp.argsort(pictures[order], stable=True)]
    rank = xp.arange(len(order), device=logits.device) - xp.searchsorted(pictures, pictures)
    order = order[rank < MAX_CANDIDATES]
    return row[order], wanted[column[order]], scores[order]
