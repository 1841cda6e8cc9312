"""Crossings of lines in intervals of time, with how long each line was watched."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

from tinywatch.pipeline.watch.referee import Crossing
from tinywatch.pipeline.watch.rules import Rules
from tinywatch.pipeline.watch.watcher import Outcome

HEADER = "stream", "interval", "line", "direction", "class", "count", "seconds_observed"
LONGEST_STEP_S = 2.0


class Interval(NamedTuple):
    start_s: float
    shown: str


class Kind(NamedTuple):
    from_rule: str
    """Empty for all crossings of the line."""
    rule: str
    direction: str
    label: str


def interval_at(moment: datetime, every_s: float, zone: tzinfo | None) -> Interval:
    """By the local clock, so that a day starts at midnight. None is this machine's zone."""
    local = moment.astimezone(zone)
    wall_s = local.replace(tzinfo=UTC).timestamp() // every_s * every_s
    start = datetime.fromtimestamp(wall_s, UTC).replace(tzinfo=zone, fold=local.fold)
    if not zone:  # a fixed offset has no fold, so try the moment's own first
        own = start.replace(tzinfo=local.tzinfo)
        start = own if own.astimezone().utcoffset() == own.utcoffset() else start.astimezone()
    return Interval(start.timestamp(), start.isoformat())


def interval_from_start(seconds: float, every_s: float) -> Interval:
    start = int(seconds // every_s * every_s)
    return Interval(start, f"{start // 3600:02}:{start // 60 % 60:02}:{start % 60:02}")


class Tallies:
    """Of one stream."""

    def __init__(self, rules: Rules, fps: float | None) -> None:
        self._rules = rules
        self._longest_step_s = max(LONGEST_STEP_S, 2 / fps if fps else 0)
        self._crossings: dict[Interval, list[Crossing]] = defaultdict(list)
        self._labels: dict[int, str] = {}
        self._observed_s: dict[Interval, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._step_s = 0.0
        self._last: tuple[Interval, Collection[str], float] | None = None

    def add(
        self, interval: Interval, at_s: float, armed: Collection[str], outcome: Outcome
    ) -> None:
        """A frame stands for the time up to the next, or at a gap for the usual time."""
        if self._last:
            earlier, watched, earlier_s = self._last
            if 0 < at_s - earlier_s <= self._longest_step_s:
                self._step_s = at_s - earlier_s
            for line in watched:
                self._observed_s[earlier][line] += self._step_s
        self._last = interval, armed, at_s
        self._crossings[interval] += outcome.crossings
        self._labels |= outcome.relabelled

    def rows(self, stream: str) -> Iterator[tuple[object, ...]]:
        """A line has a row in each interval that was watched, so that a 0 means none came."""
        counted = {interval: self._count(some) for interval, some in self._crossings.items()}
        seen = {one.label for counts in counted.values() for one in counts}
        for interval, counts in sorted(counted.items()):
            observed_s = self._observed_s[interval].copy()
            for name in self._last[1] if self._last and self._last[0] == interval else ():
                observed_s[name] += self._step_s
            zeros = [one for name in observed_s for one in self._kinds(name, seen)]
            for one in sorted({*zeros, *counts}):
                line = f"{one.from_rule}>{one.rule}" if one.from_rule else one.rule
                seconds = round(observed_s[one.rule], 1)
                yield stream, interval.shown, line, one.direction, one.label, counts[one], seconds

    def _count(self, crossings: Iterable[Crossing]) -> Counter[Kind]:
        lines = self._rules.lines or {}
        return Counter(
            Kind(before, one.rule, one.direction, label)
            for one in crossings
            if lines[one.rule].admits(label := self._labels.get(one.track, one.label))
            for before in {"", one.from_rule or ""}
        )

    def _kinds(self, name: str, seen: set[str]) -> list[Kind]:
        line = (self._rules.lines or {})[name]
        spelt = {label.casefold(): label for label in seen}
        wanted = line.classes or self._rules.classes or seen or [""]
        return [
            Kind("", name, line.names.get(way, way), spelt.get(label.casefold(), label))
            for way in ([line.direction] if line.direction else line.directions)
            for label in wanted
        ]
