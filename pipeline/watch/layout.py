"""A stream's rules, laid out on a picture of some shape, and which of them are armed."""

from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar

from tinywatch.model.framing import Region
from tinywatch.pipeline.watch.rules import Conditions, Line, Point, Rules, Zone
from tinywatch.pipeline.watch.schedule import is_within
from tinywatch.pipeline.watch.shapes import Outline, Segment
from tinywatch.pipeline.watch.track import Box, Track

Written = TypeVar("Written", bound=Conditions)
Shape = TypeVar("Shape")

JUST_INSIDE = 1 - 1e-6  # so that a zone down to the picture's edge holds a box that ends there


def foot(box: Box) -> Point:
    """Where an object stands."""
    return (box[0] + box[2]) / 2, box[3] * JUST_INSIDE


@dataclass(slots=True, eq=False)
class Laid(Generic[Written, Shape]):
    """A rule, or with no name the stream itself."""

    name: str
    written: Written
    shape: Shape
    sizes: tuple[float, float, float, float]
    snapshot: bool
    clip: bool
    cooldown_s: float
    armed: bool = True

    def fits(self, width: float, height: float) -> bool:
        least_width, most_width, least_height, most_height = self.sizes
        return least_width <= width <= most_width and least_height <= height <= most_height

    def takes(self, track: Track) -> bool:
        """By score and size."""
        return track.score >= (self.written.min_score or 0) and self.fits(
            track.box[2] - track.box[0], track.box[3] - track.box[1]
        )


class Layout:
    """Lengths are in heights of the picture."""

    def __init__(self, rules: Rules, region: Region, aspect: float) -> None:
        self.rules, self.region, self.aspect = rules, region, aspect
        self.view = region[0] * aspect, region[1], region[2] * aspect, region[3]
        self.stream = self._lay("", rules, None)
        self.zones: dict[str, Laid[Zone, Outline]] = {
            name: self._lay(name, zone, Outline(self._placed(zone.points)))
            for name, zone in (rules.zones or {}).items()
        }
        self.lines: dict[str, Laid[Line, Segment]] = {
            name: self._lay(name, line, Segment(*self._placed(line.points)))
            for name, line in (rules.lines or {}).items()
        }
        self._masks = [Outline(self._placed(points)) for points in (rules.masks or {}).values()]
        self.filters = bool(self._masks) or rules.sizes != Conditions().sizes
        self._minute: float | None = None

    def keeps(self, box: Box) -> bool:
        """Whether a detection passes the stream's sizes and masks."""
        x, y = foot(box)
        return self.stream.fits(box[2] - box[0], box[3] - box[1]) and not any(
            mask.depth(x, y, 0) > 0 for mask in self._masks
        )

    def stands_at(self, track: Track) -> Point:
        """Without the jitter, and with feet that are hidden just now."""
        if track.parked:
            return foot(track.box)
        view, x, half = self.view, track.across.at, track.across.side / 2
        left, right, bottom = x - half, x + half, track.down.at + track.down.side / 2
        if left < view[0] or right > view[2] or bottom > view[3]:
            return foot((max(left, view[0]), 0, min(right, view[2]), min(bottom, view[3])))
        return x, bottom * JUST_INSIDE

    def arm(self, moment: datetime) -> None:
        """Sets each rule's `armed`."""
        minute = moment.timestamp() // 60 if self.rules.time_zone else 0
        if minute != self._minute:
            self._minute, local = minute, moment.astimezone(self.rules.tzinfo)
            self.stream.armed = _is_armed(self.rules, local)
            for rules in self.zones, self.lines:
                for rule in rules.values():
                    rule.armed = self.stream.armed and _is_armed(rule.written, local)

    def _placed(self, points: tuple[Point, ...]) -> list[Point]:
        return [(x * self.aspect, y) for x, y in points]

    def _lay(self, name: str, written: Written, shape: Shape) -> Laid[Written, Shape]:
        least_width, most_width, least_height, most_height = written.sizes
        stream = self.rules
        return Laid(
            name,
            written,
            shape,
            (least_width * self.aspect, most_width * self.aspect, least_height, most_height),
            (stream.snapshot if written.snapshot is None else written.snapshot) is not False,
            bool(stream.clip if written.clip is None else written.clip),
            (stream.cooldown if written.cooldown is None else written.cooldown) or 0.0,
        )


def _is_armed(conditions: Conditions, local: datetime) -> bool:
    scheduled = not conditions.schedule or is_within(conditions.schedule, local)
    return conditions.armed is not False and scheduled
