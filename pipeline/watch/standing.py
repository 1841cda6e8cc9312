"""One track towards the zones and lines, with the margins that keep jitter from firing twice."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tinywatch.pipeline.watch.layout import Laid
from tinywatch.pipeline.watch.rules import Line, Point, Zone
from tinywatch.pipeline.watch.shapes import Outline, Segment

MARGIN = 0.25  # of the object's size
PAST = 0.4  # of the margin, for a crossing to count where the object has come from beyond it
EXITS_AFTER_S = 0.15  # beyond the margin, so that one odd box is no exit


@dataclass(slots=True)
class Stay:
    """In a zone."""

    since_s: float
    label: str
    outside_from_s: float | None = None
    told: bool = False
    dwelt: bool = False
    """Whether each of the two events has had its turn, even if a cool-down swallowed it."""


@dataclass(slots=True)
class Side:
    """Of a line."""

    right: bool
    clear: bool = False
    """Whether it has been beyond the margin on this side."""
    through: bool = False
    """Whether it last changed sides between the line's two points, and not around them."""


@dataclass(slots=True)
class Standing:
    point: Point
    told: bool = False
    stays: dict[str, Stay] = field(default_factory=dict)
    sides: dict[str, Side] = field(default_factory=dict)
    counted: list[tuple[str, str]] = field(default_factory=list)
    """Each line and direction, under `label`."""
    label: str = ""
    slack: float = 0.0
    """How far it can move before anything about a line can change."""

    def crossings(
        self, point: Point, margin: float, lines: Iterable[Laid[Line, Segment]]
    ) -> Iterator[tuple[Laid[Line, Segment], bool]]:
        """Each line that a move to `point` crosses, in order, and whether onto its right."""
        crossed, slack = [], 1e9
        for line in lines:
            before, now = line.shape.offset(*self.point), line.shape.offset(*point)
            if not (side := self.sides.get(line.name)):
                side = self.sides[line.name] = Side(before > 0, abs(before) > margin)
            if (before > 0) != (now > 0):
                side.through = line.shape.is_passed(self.point, point)
            if (now > 0) != side.right and abs(now) > margin * (PAST if side.clear else 1):
                side.right, side.clear = now > 0, False
                if side.through:
                    crossed.append((abs(before) / (abs(before) + abs(now)), line, side.right))
            side.clear |= abs(now) > margin
            slack = min(slack, abs(now) if side.clear and (now > 0) == side.right else 0.0)
        self.slack = slack
        return (one[1:] for one in sorted(crossed, key=lambda one: one[0]))

    def has_exited(self, zone: Laid[Zone, Outline], margin: float, now_s: float) -> bool:
        """For a track that is in the zone, and whose point no longer is."""
        stay = self.stays[zone.name]
        if zone.shape.distance(*self.point) <= margin:
            stay.outside_from_s = None
        elif stay.outside_from_s is None:
            stay.outside_from_s = now_s
        return stay.outside_from_s is not None and now_s - stay.outside_from_s >= EXITS_AFTER_S
