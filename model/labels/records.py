"""What a label file says, before any picture is opened."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tinywatch.model.errors import UsageError, printable

MAX_LABELS_MB = 1024
MAX_PICTURES = 1_000_000
CORNERS = ("xmin", "ymin", "xmax", "ymax")


@dataclass(frozen=True, slots=True)
class Place:
    """Where something is written."""

    path: Path
    line: int = 1

    def error(self, problem: str) -> UsageError:
        return UsageError(printable(f"{self.path}, line {self.line}: {problem}"))


class Box(NamedTuple):
    name: str
    """Empty for a box that is ignored whatever the class."""
    xyxy: Sequence[float]
    ignored: bool = False
    area_px: float | None = None
    """Of its outline, where the labels give that."""


@dataclass(slots=True)
class Entry:
    """One picture, or one frame of a video."""

    picture: Path
    place: Place
    boxes: list[Box] = field(default_factory=list)
    split: str | None = None
    size: tuple[float, float] | None = None
    """The width and height that the labels declare."""
    in_fractions: bool = False
    frame: int | None = None
    sequence: Path | None = None
    """The labels of the video or the run of stills that it is part of."""
    coco_id: object = None


@dataclass
class Listing:
    entries: list[Entry]
    classes: Sequence[str] = ()
    """In the set's own order, if it has one."""
    numbered: bool = False
    """Whether the boxes' names are only numbers."""
    coco_classes: dict[object, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def around_turned(xyxy: Sequence[float], degrees: float) -> Sequence[float]:
    """The upright box around one that is turned about its centre, as CVAT allows. NaN is 0."""
    if math.isnan(degrees) or not degrees:
        return xyxy
    left, top, right, bottom = xyxy
    cos, sin = (abs(part(math.radians(degrees))) for part in (math.cos, math.sin))
    width, height, x, y = right - left, bottom - top, (left + right) / 2, (top + bottom) / 2
    across, down = (width * cos + height * sin) / 2, (width * sin + height * cos) / 2
    return x - across, y - down, x + across, y + down
