"""Applying a stream's zones and lines to its tracks."""

from math import dist, sqrt
from typing import NamedTuple

from tinywatch.pipeline.events import APPEARED, CROSSED, DWELL, ENTERED
from tinywatch.pipeline.watch.herald import Herald
from tinywatch.pipeline.watch.layout import Laid, Layout, foot
from tinywatch.pipeline.watch.memory import Tally
from tinywatch.pipeline.watch.rules import Line, Point, Zone
from tinywatch.pipeline.watch.shapes import Outline, Segment
from tinywatch.pipeline.watch.standing import MARGIN, Standing, Stay
from tinywatch.pipeline.watch.track import Track

MAX_RECOUNTED = 32
NEVER = 1e18  # JSON has no infinity
RULE_REMOVED = "its rule was removed"


class Crossing(NamedTuple):
    rule: str
    from_rule: str | None
    direction: str
    label: str
    track: int


class Referee:
    def __init__(self, herald: Herald, tally: Tally, standings: dict[int, Standing]) -> None:
        self._herald, self._tally = herald, tally
        self.standings = standings
        """Of the confirmed tracks, by number."""
        self.changed: set[int] = set()
        """The tracks of which more than the place has changed, since the caller emptied it."""
        self.crossings: list[Crossing] = []
        self.relabelled: dict[int, str] = {}
        """Both since the caller replaced them."""
        tally.zones = {}
        for standing in standings.values():
            self._count_stays(standing, 1)

    def follow(self, track: Track, score: float, layout: Layout) -> None:
        """Takes a confirmed track that has just been seen."""
        if not (standing := self.standings.get(track.number)):
            standing = self.standings[track.number] = Standing(foot(track.first_box))
        if track.label != standing.label:
            self._relabel(track, standing, layout)
        if not standing.told and layout.stream.armed:
            standing.told = True
            self.changed.add(track.number)
            self._herald.tell(APPEARED, layout.stream, track, score)
        point = layout.stands_at(track)
        standing.travelled += dist(point, standing.point)
        if standing.dwells_at_s is not None and track.seen_s >= standing.dwells_at_s:
            standing.dwells_at_s = None
            standing.reconsider()
        if standing.travelled >= standing.first_due:
            self._apply(track, score, standing, point, layout)
        standing.point = point

    def change_rules(self, track: Track, layout: Layout, same_lines: set[str]) -> None:
        if standing := self.standings.get(track.number):
            for name in sorted(standing.stays.keys() - layout.zones.keys()):
                self._exit(track, standing, name, RULE_REMOVED)
            # A line that is moved past it has not been crossed.
            standing.sides = {
                name: one for name, one in standing.sides.items() if name in same_lines
            }
            standing.reconsider()
            self.changed.add(track.number)

    def part_with(self, track: Track, cause: str | None) -> None:
        if standing := self.standings.pop(track.number, None):
            for name in [*standing.stays]:
                self._exit(track, standing, name, cause)
            self.changed.add(track.number)
            self._herald.close(track, None, track.born_s, cause, None)

    def _apply(
        self, track: Track, score: float, standing: Standing, point: Point, layout: Layout
    ) -> None:
        due = standing.due = standing.due or dict.fromkeys([*layout.lines, *layout.zones], 0.0)
        travelled, margin = standing.travelled, MARGIN * sqrt(track.area)
        crossed, zones = [], []
        for name, at in due.items():
            if at > travelled:
                continue
            if not (line := layout.lines.get(name)):
                zones.append(layout.zones[name])
            elif (along := standing.move(name, line.shape, point, margin)) is not None:
                crossed.append((along, name))
        for _, name in sorted(crossed) if crossed else ():
            self._cross(track, score, standing, layout.lines[name])
        for zone in zones:
            depth = zone.shape.depth(point[0], point[1], margin)
            away = depth < 0 and zone.name not in standing.stays
            settled = away or self._visit(track, score, standing, zone, depth, margin)
            due[zone.name] = travelled + abs(depth) if settled else 0.0
        standing.first_due = min(due.values()) if due else NEVER

    def _cross(
        self, track: Track, score: float, standing: Standing, line: Laid[Line, Segment]
    ) -> None:
        self.changed.add(track.number)
        way = line.written.directions[standing.sides[line.name].right]
        if line.armed and line.written.direction in (None, way) and line.takes(track):
            direction = line.written.names.get(way, way)
            last = standing.counted[-1][0] if standing.counted else line.name
            before = None if last == line.name else last
            standing.counted = [*standing.counted[1 - MAX_RECOUNTED :], (line.name, direction)]
            self.crossings.append(Crossing(line.name, before, direction, track.label, track.number))
            if line.written.admits(track.label):  # else it may yet be, and is counted then
                count = self._tally.count(line.name, direction, track.label)
                self._herald.tell(
                    CROSSED, line, track, score, direction=direction, from_rule=before, count=count
                )

    def _visit(
        self,
        track: Track,
        score: float,
        standing: Standing,
        zone: Laid[Zone, Outline],
        depth: float,
        margin: float,
    ) -> bool:
        """Returns whether nothing more can happen before the track reaches the zone's edge."""
        now_s, name = track.seen_s, zone.name
        if not (stay := standing.stays.get(name)):
            if depth <= 0 or not (zone.takes(track) and zone.written.admits(track.label)):
                return depth <= 0
            stay = standing.stays[name] = Stay(now_s)
            self._tally.count_present(name, standing.label, 1)
            self.changed.add(track.number)
        if stay.is_over(depth, margin, now_s):
            self._exit(track, standing, name, None)
            return True
        if not zone.armed or stay.outside_from_s is not None:
            return False
        if not stay.told:
            stay.told = True
            self.changed.add(track.number)
            self._herald.tell(ENTERED, zone, track, score, count=self._tally.present(name))
        if zone.written.dwell is not None and not stay.dwelt:
            if now_s >= (at_s := stay.since_s + zone.written.dwell):
                stay.dwelt, count = True, self._tally.present(name)
                self.changed.add(track.number)
                self._herald.tell(DWELL, zone, track, score, stay.since_s, count=count)
            elif standing.dwells_at_s is None or at_s < standing.dwells_at_s:
                standing.dwells_at_s = at_s
        return depth > 0

    def _exit(self, track: Track, standing: Standing, zone: str, cause: str | None) -> None:
        stay = standing.stays.pop(zone)
        self._tally.count_present(zone, standing.label, -1)
        self.changed.add(track.number)
        self._herald.close(track, zone, stay.since_s, cause, self._tally.present(zone))

    def _relabel(self, track: Track, standing: Standing, layout: Layout) -> None:
        """Its crossings so far count for what it has turned out to be."""
        for name, direction in standing.counted:
            for label, change in (standing.label, -1), (track.label, 1):
                if name in layout.lines and layout.lines[name].written.admits(label):
                    self._tally.count(name, direction, label, change)
            self.relabelled[track.number] = track.label
        self._count_stays(standing, -1)
        standing.label = track.label
        self._count_stays(standing, 1)
        self.changed.add(track.number)

    def _count_stays(self, standing: Standing, change: int) -> None:
        for name in standing.stays:
            self._tally.count_present(name, standing.label, change)
