"""A frame that is kept to learn from, and what the teacher saw in it."""

import io
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from tinywatch.model.arrays import Picture
from tinywatch.model.dataset import BACKGROUND, IGNORED, Sample, Truth, ignored_label, mark_of
from tinywatch.model.decoding import DEFAULT_MIN_SCORE, Detections, Query
from tinywatch.model.framing import ONE_TILE, Framing, Tiles
from tinywatch.model.layout import Size, shrunk
from tinywatch.model.learning.scenes import thumbnail_of
from tinywatch.model.packed import as_entry, pack, unpacked

FORMAT_VERSION = 1
UNSURE_FROM = 0.4  # of the score from which the teacher reports a box
SAME_OBJECT_IOU = 0.7
JPEG_QUALITY = 90
TILE_SIDE_PX = 1024
MOST_ROOM = 6


@dataclass(frozen=True, eq=False)
class View:
    source: str
    at_s: float
    """In a file, or by the wall clock."""
    frame: int
    mark: int
    size: Size
    jpeg: bytes
    thumbnail: Picture
    framing: Framing = field(default_factory=Framing)
    """The picture is of its region alone, and the teacher looks at its tiles."""

    @classmethod
    def of(
        cls,
        picture: Picture,
        source: str,
        at_s: float,
        frame: int,
        mark: int | None = None,
        framing: Framing | None = None,
    ) -> Self:
        image, file = Image.fromarray(picture), io.BytesIO()
        image.save(file, "JPEG", quality=JPEG_QUALITY)
        mark = mark_of(f"{source}:{at_s}".encode()) if mark is None else mark
        size, jpeg, thumbnail = Size(*image.size), file.getvalue(), thumbnail_of(picture)
        return cls(source, at_s, frame, mark, size, jpeg, thumbnail, framing or Framing())


def view_size(picture: Size, framing: Framing, side_px: int) -> Size:
    """At which to keep a frame's region: up to `side_px`, or more if its tiles need that."""
    region = framing.region_px(picture)
    for_tiles = TILE_SIDE_PX * max(region) // max(framing.tile_px(picture))
    return shrunk(region, max(side_px, for_tiles) if framing.tile_count > 1 else side_px)


def room_for(framing: Framing) -> int:
    """How many times the usual bytes a stream may keep, as views with tiles are larger."""
    return min(framing.tile_count, MOST_ROOM)


def decode_jpeg(jpeg: bytes) -> Picture:
    return np.array(Image.open(io.BytesIO(jpeg), formats=["JPEG"]))


class Box(NamedTuple):
    name: str
    corners: tuple[float, ...]
    """x1, y1, x2, y2 in fractions."""
    score: float = 0.0
    sure: bool = False


@dataclass(frozen=True, eq=False)
class Lesson:
    view: View
    boxes: tuple[Box, ...]
    """Of all of the teacher's classes, so that a stream's classes can change."""
    marked: bool = False
    """Whether it is kept for a user's feedback. The teacher has then not seen it."""
    false_alarms: tuple[Box, ...] = ()
    """What vetoes make of it. These are not stored."""

    @cached_property
    def sure(self) -> list[Box]:
        return [box for box in self.boxes if box.sure]

    def sample(self, classes: Sequence[str], *, to_train: bool, hard: Sequence[Box] = ()) -> Sample:
        """Training ignores unsure boxes, and dwells on `hard` background. Scoring has neither."""
        labels = {name.casefold(): label for label, name in enumerate(classes, 1)}
        rows = [
            (box.corners, label if box.sure else ignored_label(label))
            for box in (self.boxes if to_train else self.sure)
            if (label := labels.get(box.name.casefold()))
        ]
        rows += [(box.corners, BACKGROUND) for box in (*self.false_alarms, *hard) if to_train]
        if self.marked and self.false_alarms and to_train:  # anything may be in the rest of it
            rows += [(strip, IGNORED) for strip in _around(self.false_alarms)]
        corners = np.array([row[0] for row in rows], np.float32).reshape(-1, 4)
        truth, view = Truth(corners, np.array([row[1] for row in rows], np.int64)), self.view
        return Sample(Path(view.source), view.frame, view.size, truth, view.mark)

    def to_bytes(self) -> bytes:
        view = self.view
        manifest = {
            "view": [view.source, view.at_s, view.frame, view.mark, view.size],
            "boxes": self.boxes,
            "marked": self.marked,
            "framing": asdict(view.framing),
        }
        entries = {"jpeg": as_entry(view.jpeg), "thumbnail": view.thumbnail}
        return pack(FORMAT_VERSION, manifest, entries)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Raises UsageError."""
        refusal = "a gathered frame is damaged"
        with unpacked(content, FORMAT_VERSION, refusal) as (manifest, entries):
            source, at_s, frame, mark, size = manifest["view"]
            jpeg, thumbnail = entries["jpeg"].tobytes(), entries["thumbnail"].copy()
            boxes = tuple(Box(name, tuple(at), *rest) for name, at, *rest in manifest["boxes"])
            marked = bool(manifest["marked"])
            framing = Framing().changed(**manifest.get("framing", {}))
            view = View(source, at_s, frame, mark, Size(*size), jpeg, thumbnail, framing)
        return cls(view, boxes, marked)


def _around(boxes: Sequence[Box]) -> list[tuple[float, ...]]:
    """Four strips that cover all but these boxes."""
    lefts, tops, rights, bottoms = zip(*(box.corners for box in boxes), strict=True)
    left, top, right, bottom = min(lefts), min(tops), max(rights), max(bottoms)
    return [(0, 0, left, 1), (right, 0, 1, 1), (0, 0, 1, top), (0, bottom, 1, 1)]


def teaching_query(min_scores: Sequence[float], tiles: Tiles = ONE_TILE) -> Query:
    """Asks a teacher for its unsure boxes too."""
    return Query(min(min_scores, default=DEFAULT_MIN_SCORE) * UNSURE_FROM, tiles=tiles)


def boxes_of(
    found: Detections, classes: Sequence[str], min_scores: Sequence[float] | None = None
) -> tuple[Box, ...]:
    """A box is sure if its model reports it by default, and it does not repeat a better one.

    `min_scores` are the model's own, which may be empty. None is for boxes that it has reported.
    """
    default = 0.0 if min_scores is None else DEFAULT_MIN_SCORE
    boxes: list[Box] = []
    columns = found.boxes_xyxy.tolist(), found.scores.tolist(), found.class_ids.tolist()
    for corners, score, class_id in zip(*columns, strict=True):
        box = Box(classes[class_id], tuple(corners), score)
        enough = score >= (min_scores[class_id] if min_scores else default)
        sure = enough and overlap(box, [one for one in boxes if one.sure]) < SAME_OBJECT_IOU
        boxes.append(box._replace(sure=sure))
    return tuple(boxes)


def overlap(box: Box, others: Sequence[Box]) -> float:
    """The highest IoU with one of its class."""
    left, top, right, bottom = box.corners
    best, name = 0.0, box.name.casefold()
    for other in others:  # for a handful of boxes, NumPy would take ten times as long
        x1, y1, x2, y2 = other.corners
        if x1 < right and left < x2 and y1 < bottom and top < y2 and other.name.casefold() == name:
            shared = (min(right, x2) - max(left, x1)) * (min(bottom, y2) - max(top, y1))
            both = (right - left) * (bottom - top) + (x2 - x1) * (y2 - y1)
            best = max(best, shared / (both - shared))
    return best
