"""One track towards the zones and lines, with the margins that keep jitter from firing twice."""

from dataclasses import dataclass, field

from tinywatch.pipeline.watch.rules import Point
from tinywatch.pipeline.watch.shapes import Segment

MARGIN = 0.25  # of the object's size
PAST = 0.4  # of the margin, for a crossing to count where the object has come from beyond it
EXITS_AFTER_S = 0.15  # beyond the margin, so that one odd box is no exit


@dataclass(slots=True)
class Stay:
    """In a zone."""

    since_s: float
    outside_from_s: float | None = None
    told: bool = False
    dwelt: bool = False
    """Whether each of the two events has had its turn, even if a cool-down swallowed it."""

    def is_over(self, depth: float, margin: float, now_s: float) -> bool:
        if depth >= -margin:
            self.outside_from_s = None
        elif self.outside_from_s is None:
            self.outside_from_s = now_s
        return self.outside_from_s is not None and now_s - self.outside_from_s >= EXITS_AFTER_S


@dataclass(slots=True)
class Side:
    """Of a line."""

    right: bool
    clear: bool
    """Whether it has been beyond the margin on this side."""
    through: bool = False
    """Whether it last changed sides between the line's two points, and not around them."""


@dataclass(slots=True)
class Standing:
    """A rule is only looked at again once the track has come far enough for it to matter."""

    point: Point
    label: str = ""
    told: bool = False
    stays: dict[str, Stay] = field(default_factory=dict)
    sides: dict[str, Side] = field(default_factory=dict)
    counted: list[tuple[str, str]] = field(default_factory=list)
    """Each line and direction, under `label`."""
    travelled: float = 0.0
    due: dict[str, float] = field(default_factory=dict)
    """For each rule, at what `travelled`."""
    first_due: float = 0.0
    dwells_at_s: float | None = None

    def move(self, name: str, line: Segment, point: Point, margin: float) -> float | None:
        """If the move to `point` crosses the line, how far along it that is, from 0 to 1."""
        before, now = line.offset(*self.point), line.offset(*point)
        if not (side := self.sides.get(name)):
            side = self.sides[name] = Side(before > 0, abs(before) > margin)
        if (before > 0) != (now > 0):
            side.through = line.is_passed(self.point, point)
        crossed_at, away = None, abs(now)
        if (now > 0) != side.right and away > margin * (PAST if side.clear else 1):
            side.right, side.clear = now > 0, False
            crossed_at = abs(before) / (abs(before) + away) if side.through else None
        side.clear |= away > margin
        self.due[name] = self.travelled + away if side.clear and (now > 0) == side.right else 0.0
        return crossed_at

    def reconsider(self) -> None:
        self.due, self.first_due = {}, 0.0
