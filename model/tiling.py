"""Cutting a canvas into overlapping tiles, and making one picture's boxes of theirs."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tinywatch.model.arrays import Array, Picture
from tinywatch.model.boxes import from_within, iou, shared_area
from tinywatch.model.decoding import MAX_CANDIDATES, MAX_DETECTIONS, Detections
from tinywatch.model.framing import Tiles, span
from tinywatch.model.layout import Size
from tinywatch.model.nms import nms

SAME_OBJECT_IOU = 0.3  # within what both tiles see
AT_THE_EDGE = 0.15  # of a box's side: one that ends so near a tile's edge may go on beyond it
TRUSTED_PIECE = 0.25  # of the best piece's score, for a piece to have a say in the box


class Grid:
    """The tiles of a canvas, row by row."""

    def __init__(self, canvas: Size, tiles: Tiles, tile: Size | None) -> None:
        starts, stops, middles = [], [], []
        for whole, count, side in zip(canvas, tiles, tile or (0, 0), strict=True):
            side = min(whole, side or max(1, round(whole / span(count))))
            starts.append(first := np.linspace(0, whole - side, count).round().astype(int))
            stops.append(first + side)
            middles.append(np.r_[0, (first[1:] + first[:-1] + side) / 2, whole])
        self._rects_px = _rects(starts, stops).tolist()
        self.rects_xyxy = _rects(starts, stops) / [*canvas, *canvas]
        # Up to the middle of each overlap. Beyond it, the neighbour has the better view.
        own_px = _rects([one[:-1] for one in middles], [one[1:] for one in middles])
        self._own_xyxy = own_px / [*canvas, *canvas]

    def cut(self, canvas: Picture) -> list[Picture]:
        """They share its memory."""
        return [canvas[top:bottom, left:right] for left, top, right, bottom in self._rects_px]

    def merge(
        self, found: Sequence[Detections], iou_threshold: float, across_classes: bool = False
    ) -> Detections:
        """From each tile's boxes to the canvas's. Faint ones change nothing about the others."""
        tiles = np.repeat(np.arange(len(found)), [len(one.scores) for one in found])
        columns = [(one.boxes_xyxy, one.scores, one.class_ids, _is_faint(one)) for one in found]
        joined: list[Array] = [np.concatenate(one) for one in zip(*columns, strict=True)]
        boxes, scores, class_ids, faint = joined
        boxes = from_within(boxes, self.rects_xyxy[tiles]).clip(0, 1)
        rows: Array = np.lexsort((-scores, faint))[:MAX_CANDIDATES]
        boxes, scores, class_ids = boxes[rows], scores[rows], class_ids[rows]
        faint, tiles = faint[rows], tiles[rows]
        kinds, rects = class_ids * (not across_classes), self.rects_xyxy[tiles]
        # Boxes on a tile's rim go, but are paired first, or a neighbour would take their place.
        keep = shared_area(boxes, self._own_xyxy[tiles]) > 0
        objects = _objects(self._pairs(boxes, scores, kinds, tiles), tiles, faint)
        for best, *others in filter(None, ([n for n in one if keep[n]] for one in objects)):
            keep[others] = False
            least = TRUSTED_PIECE * scores[best]
            pieces = [best, *(n for n in others if scores[n] >= least and faint[n] == faint[best])]
            boxes[best] = _joined(boxes[pieces], rects[pieces])
        rows = np.flatnonzero(keep)
        rows = rows[nms(boxes[rows], kinds[rows], iou_threshold)]
        rows, cut = rows[:MAX_DETECTIONS], int((~faint[rows[MAX_DETECTIONS:]]).sum())
        merged = boxes[rows].astype(np.float32)
        return Detections(merged, scores[rows], class_ids[rows], cut, int(faint[rows].sum()))

    def _pairs(self, boxes: Array, scores: Array, kinds: Array, tiles: Array) -> Array:
        """(N, 2) rows that may show one object in two tiles, the likeliest first."""
        rows = np.flatnonzero((shared_area(boxes[:, None], self.rects_xyxy) > 0).sum(axis=1) > 1)
        meet = shared_area(boxes[rows, None], boxes[rows]) > 0
        meet &= (kinds[rows, None] == kinds[rows]) & (tiles[rows, None] < tiles[rows])
        pairs = rows[np.argwhere(meet)]
        # Each box is cut down to what the other's tile can see of it.
        others = self.rects_xyxy[tiles[pairs[:, ::-1]]]
        seen = boxes[pairs].clip(others[..., [0, 1, 0, 1]], others[..., [2, 3, 2, 3]])
        alike = iou(seen[:, 0], seen[:, 1])
        # Tiles that share only a corner see too little to tell neighbours apart, and come late.
        evidence = alike**2 * scores[pairs].min(axis=1) * shared_area(others[:, 0], others[:, 1])
        order = np.argsort(-evidence, kind="stable")
        return pairs[order[alike[order] > SAME_OBJECT_IOU]]


@lru_cache(256)
def _grid(canvas: Size, tiles: Tiles, tile: Size | None) -> Grid:
    return Grid(canvas, tiles, tile)


def grid_of(canvas: Picture, tiles: Tiles, tile: Size | None) -> Grid:
    """`tile` is the model's input size, if it has one."""
    return _grid(Size(canvas.shape[1], canvas.shape[0]), tiles, tile)


def _rects(starts: Sequence[Array], stops: Sequence[Array]) -> Array:
    return np.stack([*np.meshgrid(*starts), *np.meshgrid(*stops)], axis=-1).reshape(-1, 4)


def _is_faint(found: Detections) -> NDArray[np.bool_]:
    return np.arange(len(found.scores)) >= len(found.scores) - found.faint


def _objects(pairs: Array, tiles: Array, faint: Array) -> list[list[int]]:
    """The rows of each object that several tiles show, in order. It has at most one in a tile."""
    objects: dict[int, list[int]] = {}
    with_faint = faint[pairs].any(axis=1)
    for late in False, True:
        for first, second in pairs[with_faint == late].tolist():
            one, other = objects.get(first, [first]), objects.get(second, [second])
            rows = sorted(one + other)
            bridges = late and not faint[one[0]] and not faint[other[0]]
            if len(set(tiles[rows].tolist())) == len(rows) and not bridges:
                objects.update(dict.fromkeys(rows, rows))
    return [rows for row, rows in objects.items() if row == rows[0]]


def _joined(pieces: Array, rects: Array) -> Array:
    """The best box of a tile that sees the whole object, or else one around all the pieces."""
    around = np.r_[pieces[:, :2].min(axis=0), pieces[:, 2:].max(axis=0)]
    unseen = np.c_[around[:2] < rects[:, :2], around[2:] > rects[:, 2:]]
    at_edge = abs(pieces - rects) <= AT_THE_EDGE * np.tile(pieces[:, 2:] - pieces[:, :2], 2)
    is_whole = ~(unseen & at_edge).any(axis=1)
    return pieces[is_whole.argmax()] if is_whole.any() else around
