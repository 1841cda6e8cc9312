"""One stream's tracks and rules: a frame's boxes in, and the events of its objects out."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from pydantic import BaseModel, TypeAdapter

from tinywatch.model.framing import WHOLE, Region
from tinywatch.pipeline.events import ObjectEvent
from tinywatch.pipeline.store import FORMAT_VERSION, Remembered, read_record
from tinywatch.pipeline.watch.herald import Evidence, Herald, Look
from tinywatch.pipeline.watch.layout import Layout
from tinywatch.pipeline.watch.memory import Tally
from tinywatch.pipeline.watch.referee import Crossing, Referee
from tinywatch.pipeline.watch.rules import Point, Rules
from tinywatch.pipeline.watch.standing import Standing
from tinywatch.pipeline.watch.track import Sighting, Track
from tinywatch.pipeline.watch.tracker import Tracker

REMEMBER_EVERY_S = 10.0
LEAST_SIDE = 1e-4
NOT_TRACKED = "tracking was turned off"

Row: TypeAlias = tuple[str, float, Sequence[float]]
"""A label, a score and a box in pixels, rounded as they are published."""
Followed: TypeAlias = tuple[Track, Standing | None]
FOLLOWED = TypeAdapter[Followed](Followed)


class Outcome(NamedTuple):
    tracks: dict[int, int | None]
    """The rows to publish, by their place, each with its track."""
    events: list[ObjectEvent]
    crossings: list[Crossing]
    """Those too whose event a cool-down has swallowed, and those of other classes."""
    relabelled: dict[int, str]
    """The tracks whose vote has turned since they were counted."""


class Scene(BaseModel):
    """As it is stored."""

    version: int = FORMAT_VERSION
    now_s: float = 0.0
    step_s: float = 0.0
    last: Look | None = None
    lines: dict[str, tuple[Point, Point]] = {}
    """Where they lay when the standings were taken."""
    fired_s: dict[str, float] = {}
    tracks: list[Followed] = []


class Watcher:
    def __init__(self, stream: str, job: str, remembered: Remembered | None = None) -> None:
        """Raises TinywatchError if it cannot read what an earlier owner has `remembered`."""
        tally, stored, opened = remembered or Remembered()
        self._tally = read_record(Tally, (tally or "{}").encode())
        self._scene = scene = read_record(Scene, (stored or "{}").encode())
        followed, scene.tracks, self._last = scene.tracks, [], scene.last
        self._tracker = Tracker(
            self._tally.next_track, scene.now_s, scene.step_s, [one for one, _ in followed]
        )
        self._herald = Herald(stream, job, opened, scene.fired_s)
        standings = {track.number: standing for track, standing in followed if standing}
        self._referee = Referee(self._herald, self._tally, standings)
        self._texts: dict[Track, bytes] = {}
        """Each as it was last stored."""
        self._all_stored_s = scene.now_s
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
        referee, layout, aspect = self._referee, self.layout, look.width / look.height
        referee.crossings, referee.relabelled = [], {}
        self._herald.begin(look, self._tracker.now_s + passed_s, evidence)
        if rules is not layout.rules or aspect != layout.aspect or region != layout.region:
            layout = self._lay_out(rules, region, aspect)
        sightings = _sightings(look, rows)
        sure, doubtful = sightings[: len(rows) - faint], sightings[len(rows) - faint :]
        if layout.filters:
            sure, doubtful = ([s for s in part if layout.keeps(s.box)] for part in (sure, doubtful))
        tracks: dict[int, int | None] = {one[7]: None for one in sure}
        if rules.track is not False:
            layout.arm(look.recorded_at or look.time)
            found, gone = self._tracker.step(passed_s, sure, doubtful, layout.view)
            for track in gone:
                referee.part_with(track, None)
            for track, sighting in found.items():
                if track.number:
                    tracks[sighting[7]] = track.number
                    referee.follow(track, sighting[6], layout)
        return Outcome(tracks, self._herald.events, referee.crossings, referee.relabelled)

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
        """Unless it is asked for `exactly`, a track that has only moved stays as it was stored.

        None if that is so for all.
        """
        tracker, scene, referee = self._tracker, self._scene, self._referee
        if exactly or (tracker.tracks and tracker.now_s > self._all_stored_s + REMEMBER_EVERY_S):
            self._texts, self._all_stored_s = {}, tracker.now_s
        elif not referee.changed:
            return None
        self._texts = {
            one: (one.number not in referee.changed and self._texts.get(one))
            or FOLLOWED.dump_json((one, referee.standings.get(one.number)))
            for one in tracker.tracks
            if one.number or exactly
        }
        referee.changed.clear()
        scene.now_s, scene.step_s, scene.last = tracker.now_s, tracker.step_s, self._last
        self._tally.next_track = tracker.next_number
        head = scene.model_dump_json().removesuffix("]}")
        text = f"{head}{b','.join(self._texts.values()).decode()}]}}"
        return Remembered(self._tally.model_dump_json(), text, self._herald.remember())

    def _lay_out(self, rules: Rules, region: Region, aspect: float) -> Layout:
        self.layout = layout = Layout(rules, region, aspect)
        lines = {name: line.written.points for name, line in layout.lines.items()}
        same = {name for name, _ in lines.items() & self._scene.lines.items()}
        self._scene.lines = lines
        for track in self._tracker.tracks:
            self._referee.change_rules(track, layout, same)
        if rules.track is False:
            self._end_tracks(NOT_TRACKED)
        return layout

    def _end_tracks(self, cause: str) -> None:
        for track in self._tracker.tracks:
            self._referee.part_with(track, cause)
        self._tracker.tracks = []


def _sightings(look: Look, rows: Sequence[Row]) -> list[Sighting]:
    sightings, unit = [], 1 / look.height
    for place, (label, score, (left, top, right, bottom)) in enumerate(rows):
        left, top, right, bottom = box = left * unit, top * unit, right * unit, bottom * unit
        width, height = right - left or LEAST_SIDE, bottom - top or LEAST_SIDE
        values = left + width / 2, top + height / 2, width, height, box, label, score, place
        sightings.append(tuple.__new__(Sighting, values))  # in a third of the time
    return sightings
