"""One stream's tracks and rules: a frame's boxes in, and the events of its objects out."""

from collections import Counter
from collections.abc import Sequence
from math import dist
from typing import NamedTuple, TypeAlias

from pydantic import BaseModel, Field

from tinywatch.model.framing import WHOLE, Region
from tinywatch.pipeline.events import APPEARED, CROSSED, DWELL, ENTERED, ObjectEvent
from tinywatch.pipeline.store import FORMAT_VERSION, Remembered, read_record
from tinywatch.pipeline.watch.herald import Evidence, Herald, Look
from tinywatch.pipeline.watch.layout import Laid, Layout, foot
from tinywatch.pipeline.watch.memory import Tally
from tinywatch.pipeline.watch.rules import Point, Rules, Zone
from tinywatch.pipeline.watch.shapes import Outline
from tinywatch.pipeline.watch.standing import MARGIN, Standing, Stay
from tinywatch.pipeline.watch.track import Sighting, Track
from tinywatch.pipeline.watch.tracker import Tracker

REMEMBER_EVERY_S = 10.0
MAX_RECOUNTED = 32
LEAST_SIDE = 1e-4
RULE_REMOVED = "its rule was removed"
NOT_TRACKED = "tracking was turned off"

Row: TypeAlias = tuple[str, float, Sequence[float]]
"""A label, a score and a box in pixels, rounded as they are published."""


class Crossing(NamedTuple):
    rule: str
    from_rule: str | None
    direction: str
    label: str
    track: int


class Outcome(NamedTuple):
    tracks: dict[int, int | None]
    """The rows to publish, by their place, each with its track."""
    events: list[ObjectEvent]
    crossings: list[Crossing]
    """Those too whose event a cool-down has swallowed."""
    relabelled: dict[int, str]
    """The tracks whose vote has turned since they were counted."""


class Scene(BaseModel):
    version: int = FORMAT_VERSION
    tracker: Tracker = Field(default_factory=Tracker)
    standings: dict[int, Standing] = {}
    lines: dict[str, tuple[Point, Point]] = {}
    """Where they lay when the standings were taken."""
    fired_s: dict[str, float] = {}
    last: Look | None = None


class Watcher:
    def __init__(self, stream: str, job: str, remembered: Remembered | None = None) -> None:
        """Raises TinywatchError if it cannot read what an earlier owner has `remembered`."""
        tally, scene, opened = remembered or Remembered()
        self._tally = read_record(Tally, (tally or "{}").encode())
        self._scene = read_record(Scene, (scene or "{}").encode())
        self._tracker, self._standings = self._scene.tracker, self._scene.standings
        self._tracker.next_number = self._tally.next_track
        self._last = self._scene.last
        self._herald = Herald(stream, job, opened, self._scene.fired_s)
        self._present: dict[str, dict[int, Stay]] = {}
        for number, standing in self._standings.items():
            for name, stay in standing.stays.items():
                self._present.setdefault(name, {})[number] = stay
        self._changed = False
        self._remembered_s = self._tracker.now_s
        self._crossings: list[Crossing] = []
        self._relabelled: dict[int, str] = {}
        self.layout = Layout(Rules(), WHOLE, 0.0)

    @property
    def has_tracks(self) -> bool:
        return bool(self._tracker.tracks)

    def see(
        self,
        look: Look,
        rows: Sequence[Row],
        faint: int,
        rules: Rules,
        region: Region = WHOLE,
        evidence: Evidence | None = None,
    ) -> Outcome:
        """The last `faint` rows only continue tracks."""
        passed_s, self._last = look.since(self._last), look
        self._crossings, self._relabelled, herald, layout = [], {}, self._herald, self.layout
        herald.begin(look, self._tracker.now_s + passed_s, evidence)
        aspect = look.width / look.height
        if rules is not layout.rules or aspect != layout.aspect or region != layout.region:
            layout = self._lay_out(rules, region, aspect)
        sightings = _sightings(look, rows)
        sure, doubtful = sightings[: len(rows) - faint], sightings[len(rows) - faint :]
        if layout.filters:
            sure, doubtful = ([s for s in part if layout.keeps(s.box)] for part in (sure, doubtful))
        tracks: dict[int, int | None] = {one[7]: None for one in sure}
        if rules.track is not False:
            layout.arm(look.recorded_at or look.time)
            seen, gone = self._tracker.step(passed_s, sure, doubtful, layout.view)
            for track in gone:
                self._part_with(track, None)
            for track, sighting in seen:
                tracks[sighting[7]] = track.number
                self._follow(track, sighting[6])
        return Outcome(tracks, herald.events, self._crossings, self._relabelled)

    def unmasked(self, look: Look, rows: Sequence[Row]) -> list[int]:
        """The places of the rows that pass the stream's masks and sizes. It tracks nothing."""
        if not self.layout.filters:
            return [*range(len(rows))]
        return [one.place for one in _sightings(look, rows) if self.layout.keeps(one.box)]

    def close(self, cause: str) -> list[ObjectEvent]:
        """Ends every track."""
        if self._last:
            self._herald.begin(self._last, self._tracker.now_s, None, now=True)
            self._end_tracks(cause)
        return self._herald.events

    def remember(self, *, exactly: bool) -> Remembered | None:
        """Unless it is asked for `exactly`, None while the last one lacks only movement."""
        stale = self.has_tracks and self._tracker.now_s > self._remembered_s + REMEMBER_EVERY_S
        if not (exactly or stale or self._changed or self._herald.changed):
            return None
        self._changed, self._remembered_s = False, self._tracker.now_s
        self._scene.last, self._tally.next_track = self._last, self._tracker.next_number
        self._tally.zones = {
            name: Counter(stay.label for stay in stays.values())
            for name, stays in self._present.items()
        }
        tally, scene = self._tally.model_dump_json(), self._scene.model_dump_json()
        return Remembered(tally, scene, self._herald.remember())

    def _lay_out(self, rules: Rules, region: Region, aspect: float) -> Layout:
        self.layout = layout = Layout(rules, region, aspect)
        lines = {name: line.written.points for name, line in layout.lines.items()}
        for track in self._tracker.tracks:
            if standing := self._standings.get(track.number or 0):
                for name in standing.stays.keys() - layout.zones.keys():
                    self._exit(track, name, RULE_REMOVED)
                for name in [*standing.sides]:  # a line that is moved past it has not been crossed
                    if lines.get(name) != self._scene.lines.get(name):
                        del standing.sides[name]
                standing.slack = 0.0
        self._scene.lines = lines
        if rules.track is False:
            self._end_tracks(NOT_TRACKED)
        return layout

    def _follow(self, track: Track, score: float) -> None:
        layout, number = self.layout, track.number or 0
        if not (standing := self._standings.get(number)):
            standing = self._standings[number] = Standing(foot(track.first_box))
            self._changed = True
        if not standing.told and layout.stream.armed:
            standing.told = True
            self._herald.tell(APPEARED, layout.stream, track, score)
        if track.label != standing.label:
            self._relabel(track, standing)
        x, y = point = foot(track.box if track.parked else track.estimate(layout.view))
        standing.slack -= dist(point, standing.point)
        if standing.slack <= 0:
            self._cross_lines(track, score, standing, point)
        standing.point, stays = point, standing.stays
        for name, zone in layout.zones.items():
            left, top, right, bottom = zone.shape.bounds
            if left <= x <= right and top <= y <= bottom and zone.shape.contains(x, y):
                self._stay(track, score, standing, zone)
            elif name in stays:
                if standing.has_exited(zone, MARGIN * track.size, self._tracker.now_s):
                    self._exit(track, name, None)
                elif stays[name].outside_from_s is None:
                    self._stay(track, score, standing, zone)

    def _cross_lines(self, track: Track, score: float, standing: Standing, point: Point) -> None:
        lines = self.layout.lines.values()
        for line, onto_right in standing.crossings(point, MARGIN * track.size, lines):
            way = line.written.directions[onto_right]
            if line.armed and line.written.direction in (None, way) and line.takes(track):
                way_name = line.written.names.get(way, way)
                last = standing.counted[-1][0] if standing.counted else line.name
                before = None if last == line.name else last
                standing.counted = [*standing.counted[1 - MAX_RECOUNTED :], (line.name, way_name)]
                number, self._changed = track.number or 0, True
                self._crossings.append(Crossing(line.name, before, way_name, track.label, number))
                total = self._tally.count(line.name, way_name, track.label)
                self._herald.tell(
                    CROSSED, line, track, score, direction=way_name, from_rule=before, count=total
                )

    def _relabel(self, track: Track, standing: Standing) -> None:
        """Its crossings so far count for what it has turned out to be."""
        for line, direction in standing.counted:
            self._tally.count(line, direction, standing.label, -1)
            self._tally.count(line, direction, track.label)
            self._relabelled[track.number or 0], self._changed = track.label, True
        standing.label = track.label

    def _stay(
        self, track: Track, score: float, standing: Standing, zone: Laid[Zone, Outline]
    ) -> None:
        now_s = self._tracker.now_s
        if not (stay := standing.stays.get(zone.name)):
            if not zone.takes(track):
                return
            stay = standing.stays[zone.name] = Stay(now_s, track.label)
            self._present.setdefault(zone.name, {})[track.number or 0] = stay
            self._changed = True
        stay.outside_from_s, stay.label = None, track.label
        if zone.armed and not stay.told:
            stay.told = True
            self._herald.tell(ENTERED, zone, track, score, count=len(self._present[zone.name]))
        dwell_s = zone.written.dwell
        if (
            dwell_s is not None
            and now_s - stay.since_s >= dwell_s
            and zone.armed
            and not stay.dwelt
        ):
            stay.dwelt, count = True, len(self._present[zone.name])
            self._herald.tell(DWELL, zone, track, score, since_s=stay.since_s, count=count)

    def _exit(self, track: Track, zone: str, cause: str | None) -> None:
        number = track.number or 0
        stay = self._standings[number].stays.pop(zone)
        del self._present[zone][number]
        self._changed = True
        self._herald.close(track, zone, stay.since_s, cause, len(self._present[zone]))

    def _part_with(self, track: Track, cause: str | None) -> None:
        if standing := self._standings.get(number := track.number or 0):
            for zone in [*standing.stays]:
                self._exit(track, zone, cause)
            del self._standings[number]
            self._changed = True
            self._herald.close(track, None, track.born_s, cause, None)

    def _end_tracks(self, cause: str) -> None:
        for track in self._tracker.tracks:
            self._part_with(track, cause)
        self._tracker.tracks = []


def _sightings(look: Look, rows: Sequence[Row]) -> list[Sighting]:
    sightings, unit = [], 1 / look.height
    for place, (label, score, (left, top, right, bottom)) in enumerate(rows):
        left, top, right, bottom = box = left * unit, top * unit, right * unit, bottom * unit
        width, height = right - left or LEAST_SIDE, bottom - top or LEAST_SIDE
        values = left + width / 2, top + height / 2, width, height, box, label, score, place
        sightings.append(tuple.__new__(Sighting, values))  # in a third of the time
    return sightings
