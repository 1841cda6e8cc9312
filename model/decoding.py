"""From a batch of network outputs to boxes: threshold, decode, clip, suppress."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinywatch.model.arrays import Array, namespace, to_numpy
from tinywatch.model.boxes import area, decode_offsets
from tinywatch.model.errors import UsageError
from tinywatch.model.framing import ONE_TILE, Tiles
from tinywatch.model.nms import nms

DEFAULT_MIN_SCORE = 0.5  # for a class whose own could not be chosen
DEFAULT_IOU = 0.5
FAINT_FROM = 0.5  # of the minimum score
MAX_DETECTIONS = 300
MAX_CANDIDATES = 3000  # for each picture, before suppression
FEW_ANCHORS = 2500  # NumPy finishes these before a GPU has launched its hundred kernels


@dataclass(frozen=True)
class Query:
    """What the caller wants back."""

    min_score: float | None = None
    """None for the model's own, which it has for each class."""
    iou_threshold: float | None = None
    """None for the model's own."""
    class_ids: tuple[int, ...] | None = None
    """Indices into the model's classes; None for all."""
    across_classes: bool = False
    """Whether a box also suppresses those of other classes."""
    faint: bool = False
    """Whether to add the boxes that nearly score enough. They change nothing about the others."""
    tiles: Tiles = ONE_TILE
    """A picture with several is a `Framing`'s canvas."""

    @property
    def iou(self) -> float:
        """Once an engine has `settled` the query."""
        return DEFAULT_IOU if self.iou_threshold is None else self.iou_threshold

    @property
    def leniency(self) -> float:
        """The share of its minimum score from which a box is returned."""
        return FAINT_FROM if self.faint else 1.0

    @property
    def most_boxes(self) -> int:
        """Of each picture that a network sees. Tiles' boxes are counted when they are merged."""
        return MAX_DETECTIONS if self.tiles == ONE_TILE else MAX_CANDIDATES

    def __post_init__(self) -> None:
        for name, value in (("minimum score", self.min_score), ("IoU", self.iou_threshold)):
            if value is not None and not 0 <= value <= 1:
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
    faint: int = 0
    """So many rows at the end score under their minimum."""

    def reported(self) -> "Detections":
        """Without the faint ones."""
        rows = slice(len(self.scores) - self.faint)
        return Detections(self.boxes_xyxy[rows], self.scores[rows], self.class_ids[rows], self.cut)


class Sifted(NamedTuple):
    """The few anchors of a batch that may score enough: a row for each, in order of picture."""

    pictures_in_batch: int
    min_scores: Sequence[float]
    """For each class."""
    pictures: Array
    logits: Array
    offsets: Array
    anchors_cxcywh: Array


def decode(logits: Array, offsets: Array, anchors_cxcywh: Array, query: Query) -> list[Detections]:
    """Takes float32 logits (B, A, classes + 1) and offsets (B, A, 4), on any device."""
    return finish([sift(logits, offsets, anchors_cxcywh, query)], query)


def sift(
    logits: Array, offsets: Array, anchors_cxcywh: Array, query: Query, own: Sequence[float] = ()
) -> Sifted:
    """The first half of `decode`. It needs no softmax, and its result shares no memory.

    `own` is the model's minimum score for each class. The anchors are one picture's, or all's.
    """
    xp = namespace(logits)
    count, per_picture, per_anchor = logits.shape
    logits, offsets = logits.reshape(-1, per_anchor), offsets.reshape(-1, 4)
    own = _min_scores(query, own, per_anchor - 1)
    first, *others = query.class_ids or range(per_anchor - 1)
    best = logits[:, first + 1]
    for class_id in others:
        best = xp.maximum(best, logits[:, class_id + 1])
    rows = xp.where(best - logits[:, 0] >= least_margin(query, own, per_anchor - 1))[0]
    anchors = anchors_cxcywh[rows % len(anchors_cxcywh)]
    columns = rows // per_picture, logits[rows], offsets[rows], anchors
    return Sifted(count, own, *(map(to_numpy, columns) if len(rows) <= FEW_ANCHORS else columns))


def least_margin(query: Query, own: Sequence[float], classes: int) -> float:
    """By how much a class's logit must top the background's, if it is to score enough."""
    limits = _min_scores(query, own, classes)
    # A class scores at most what it would against the background alone.
    lowest = min(limits[one] for one in query.class_ids or range(classes)) * query.leniency
    return log(max(lowest, 1e-30) / max(1 - lowest, 1e-6)) - 0.1


def _min_scores(query: Query, own: Sequence[float], classes: int) -> Sequence[float]:
    if query.min_score is None and own:
        return own
    return [DEFAULT_MIN_SCORE if query.min_score is None else query.min_score] * classes


def finish(batches: Sequence[Sifted], query: Query) -> list[Detections]:
    """The second half, which costs little more for ten pictures than for one.

    The batches may be of different models, if those have as many classes and lie on one device.
    """
    xp = namespace(batches[0].logits)
    *starts, count = accumulate((one.pictures_in_batch for one in batches), initial=0)
    parts = [(one.pictures + start, *one[3:]) for one, start in zip(batches, starts, strict=True)]
    pictures, logits, offsets, anchors = map(xp.concatenate, zip(*parts, strict=True))
    per_anchor = logits.shape[1]
    class_ids = query.class_ids or tuple(range(per_anchor - 1))

    by_picture = [one.min_scores for one in batches for _ in range(one.pictures_in_batch)]
    min_scores = xp.asarray(by_picture, dtype=logits.dtype, device=logits.device)[pictures]
    rows, classes, scores, ranks = _candidates(
        pictures, logits, class_ids, min_scores, query.leniency
    )
    pictures, boxes = pictures[rows], decode_offsets(offsets[rows], anchors[rows]).clip(0, 1)
    keep = area(boxes) > 0
    groups = pictures if query.across_classes else pictures * per_anchor + classes
    kept = xp.where(keep)[0][nms(boxes[keep], groups[keep], query.iou)]

    ranks, boxes, scores, classes = (
        to_numpy(column[kept]) for column in (ranks, boxes, scores, classes)
    )
    edges = np.searchsorted(ranks, np.arange(2 * count + 1)).tolist()
    found = []
    for start, faint_from, stop in zip(edges[::2], edges[1::2], edges[2::2], strict=False):
        best = slice(start, min(stop, start + query.most_boxes))
        cut, faint = max(0, faint_from - best.stop), max(0, best.stop - faint_from)
        found.append(Detections(boxes[best], scores[best], classes[best], cut, faint))
    return found


def _candidates(
    pictures: Array, logits: Array, class_ids: tuple[int, ...], min_scores: Array, leniency: float
) -> tuple[Array, Array, Array, Array]:
    """Row, class, score and rank of all that score enough, by rank and then best first.

    A rank is twice the picture's number, and one more for a faint box.
    """
    xp = namespace(logits)
    weights = xp.exp(logits - xp.amax(logits, axis=1, keepdims=True))
    wanted = xp.asarray(class_ids, device=logits.device)
    scores = weights[:, wanted + 1] / weights.sum(axis=1, keepdims=True)
    min_scores = min_scores[:, wanted]
    row, column = xp.where(scores >= min_scores * leniency)
    scores, pictures = scores[row, column], pictures[row]
    ranks = 2 * pictures + (scores < min_scores[row, column])

    order = xp.argsort(-scores, stable=True)
    order = order[xp.argsort(ranks[order], stable=True)]
    place = xp.arange(len(order), device=logits.device) - xp.searchsorted(pictures, pictures)
    order = order[place < MAX_CANDIDATES]
    return row[order], wanted[column[order]], scores[order], ranks[order]
