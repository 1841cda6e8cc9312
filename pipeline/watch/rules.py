"""A stream's rules, as users write them. Places and sizes are in fractions of the picture."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal, Self, TypeAlias, TypeVar
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from tinywatch.model.errors import UsageError
from tinywatch.model.names import class_ids
from tinywatch.pipeline.sources import check_name
from tinywatch.pipeline.watch.schedule import parse_duration_s, parse_period, time_zone

MAX_POINTS = 256
MAX_RULES = 100  # of each kind
MAX_PERIODS = 100
MAX_CLIP_SIDE_S = 60
LEAST_LENGTH = 0.001
NAMED = ("zones", "lines", "masks")

Result = TypeVar("Result")
Point: TypeAlias = tuple[float, float]
Direction: TypeAlias = Literal["left", "right", "up", "down"]


def checked(parse: Callable[[Any], Result]) -> Callable[[Any], Result]:
    """As a validator, so that pydantic tells where the wrong value is."""

    def validate(given: Any) -> Result:
        try:
            return parse(given)
        except UsageError as error:
            raise ValueError(str(error)) from None
        except OverflowError:
            raise ValueError("a number is too large") from None

    return validate


def is_among(name: str, names: Sequence[str] | None) -> bool:
    """In any letter case. No names stand for all."""
    return not names or name.casefold() in map(str.casefold, names)


def _split(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in value.replace(";", ",").split(",") if name.strip()]
    return value


def _points(given: Any) -> list[Point]:
    """Pairs, or all the numbers in a row."""
    parts = re.findall(r"[^\s,;\[\]()]+", given) if isinstance(given, str) else given
    try:
        if all(isinstance(one, str) and "," not in one.strip(",") for one in parts):
            parts = [*zip(parts[::2], parts[1::2], strict=True)]
        pairs = (one.split(",") if isinstance(one, str) else one for one in parts)
        points = [(float(x), float(y)) for x, y in pairs]
    except (KeyError, TypeError, ValueError):
        raise ValueError("points are written [[x, y], [x, y], ...]") from None
    if len(points) > MAX_POINTS:
        raise ValueError(f"it has more points than the limit of {MAX_POINTS}")
    if not all(0 <= value <= 1 for point in points for value in point):
        raise ValueError("points are fractions of the picture, from 0 to 1, not pixels")
    return points


def _polygon(given: Any) -> list[Point]:
    points = _points(given)
    x, y = points[0] if points else (0, 0)
    edges = pairwise(points)
    if not any(
        abs((ax - x) * (by - y) - (ay - y) * (bx - x)) > 1e-9 for (ax, ay), (bx, by) in edges
    ):
        raise ValueError("it needs three points or more, which are not in one line")
    return points


def _segment(given: Any) -> list[Point]:
    points = _points(given)
    if len(points) != 2 or max(abs(a - b) for a, b in zip(*points, strict=True)) < LEAST_LENGTH:
        raise ValueError("a line needs two different points")
    return points


def _periods(given: Any) -> list[str]:
    periods = given.split(";") if isinstance(given, str) else given
    if not isinstance(periods, list | tuple) or not all(isinstance(one, str) for one in periods):
        raise UsageError("a schedule is a list of periods, such as [mon-fri 22:00-06:00, sat-sun]")
    if len(periods) > MAX_PERIODS:
        raise UsageError(f"it has more periods than the limit of {MAX_PERIODS}")
    for period in periods:
        parse_period(period)
    return [*periods]


def _lower(given: Any) -> Any:
    return given.lower() if isinstance(given, str) else given


def _unwrapped(given: Any) -> Any:
    return given["points"] if isinstance(given, dict) and given.keys() == {"points"} else given


Share: TypeAlias = Annotated[float, Field(ge=0, le=1)]
Names: TypeAlias = Annotated[
    tuple[Annotated[str, Field(min_length=1)], ...], BeforeValidator(_split)
]
Seconds: TypeAlias = Annotated[float, BeforeValidator(checked(parse_duration_s))]
Polygon: TypeAlias = Annotated[tuple[Point, ...], BeforeValidator(checked(_polygon))]
Schedule: TypeAlias = Annotated[tuple[str, ...], BeforeValidator(checked(_periods))]
Name: TypeAlias = Annotated[str, AfterValidator(checked(lambda name: check_name(name, "rule")))]
Way: TypeAlias = Annotated[Direction, BeforeValidator(_lower)]
ClipSide: TypeAlias = Annotated[Seconds, Field(le=MAX_CLIP_SIDE_S)]


class Conditions(BaseModel, frozen=True, extra="forbid"):
    """What a stream and each of its rules can have. None is no condition, or the default."""

    classes: Names | None = None
    min_score: Share | None = None
    min_width: Share | None = None
    max_width: Share | None = None
    min_height: Share | None = None
    max_height: Share | None = None
    armed: bool | None = None
    schedule: Schedule | None = None
    cooldown: Seconds | None = None
    snapshot: bool | None = None
    clip: bool | None = None

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        least_width, most_width, least_height, most_height = self.sizes
        if least_width >= most_width or least_height >= most_height:
            raise ValueError("a least size must be below the greatest")
        return self

    def admits(self, label: str) -> bool:
        return is_among(label, self.classes)

    @property
    def sizes(self) -> tuple[float, float, float, float]:
        """The least and greatest width, and the same of the height."""
        most = [2 if one is None else one for one in (self.max_width, self.max_height)]
        return self.min_width or 0, most[0], self.min_height or 0, most[1]


class Rule(Conditions, frozen=True):
    @model_validator(mode="before")
    @classmethod
    def _from_points_alone(cls, given: Any) -> Any:
        return {"points": given} if isinstance(given, str | list | tuple) else given


class Zone(Rule, frozen=True):
    points: Polygon
    dwell: Seconds | None = None


class Line(Rule, frozen=True):
    points: Annotated[tuple[Point, Point], BeforeValidator(checked(_segment))]
    direction: Way | None = None
    """The only one that counts."""
    names: dict[Way, Name] = {}
    """Of its directions, such as `in` for `left`."""

    @model_validator(mode="after")
    def _check_directions(self) -> Self:
        if {self.direction, *self.names} - {None, *self.directions}:
            raise ValueError(f"this line is crossed going {' or '.join(sorted(self.directions))}")
        return self

    @property
    def directions(self) -> tuple[Direction, Direction]:
        """Of a move onto its left, and onto its right, as seen from its first point."""
        (ax, ay), (bx, by) = self.points
        if abs(bx - ax) >= abs(by - ay):
            return ("up", "down") if bx > ax else ("down", "up")
        return ("right", "left") if by > ay else ("left", "right")


class Rules(Conditions, frozen=True):
    track: bool | None = None
    zones: Annotated[dict[Name, Zone], Field(max_length=MAX_RULES)] | None = None
    lines: Annotated[dict[Name, Line], Field(max_length=MAX_RULES)] | None = None
    masks: (
        Annotated[
            dict[Name, Annotated[Polygon, BeforeValidator(_unwrapped)]], Field(max_length=MAX_RULES)
        ]
        | None
    ) = None
    time_zone: Annotated[str, AfterValidator(checked(lambda one: time_zone(one).key))] | None = None
    clip_before: ClipSide | None = None
    clip_after: ClipSide | None = None

    @property
    def named(self) -> dict[str, Zone | Line]:
        return {**(self.zones or {}), **(self.lines or {})}

    @property
    def tzinfo(self) -> ZoneInfo | None:
        return time_zone(self.time_zone) if self.time_zone else None

    @property
    def has_schedule(self) -> bool:
        return any(one.schedule for one in (self, *self.named.values()))

    @property
    def wants_snapshots(self) -> bool:
        wanted = self.snapshot is not False or any(one.snapshot for one in self.named.values())
        return wanted and self.track is not False

    @property
    def wants_clips(self) -> bool:
        return any(one.clip for one in (self, *self.named.values())) and self.track is not False

    def check(self, classes: Sequence[str]) -> None:
        """Raises UsageError unless the rules make sense together, and for a model's classes."""
        if twice := (self.zones or {}).keys() & (self.lines or {}).keys():
            raise UsageError(f"a zone and a line are both called {min(twice)}")
        if self.named and self.track is False:
            raise UsageError("zones and lines need tracking")
        if self.has_schedule and not self.time_zone:
            raise UsageError("a schedule needs a time zone, such as `time_zone: Europe/Berlin`")
        reported = set(class_ids(self.classes or classes, classes))
        for name, rule in self.named.items():
            try:
                if unseen := set(class_ids(rule.classes or (), classes)) - reported:
                    raise UsageError(f"the stream's classes leave out {classes[min(unseen)]}")
            except UsageError as error:
                raise UsageError(f"{name}: {error}") from None
