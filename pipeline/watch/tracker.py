"""A stream's tracks, from birth to loss. Sure boxes come first, then faint ones, as in ByteTrack.

The result depends on nothing but the published boxes and times, so a run can be rebuilt from its
events.
"""

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import NamedTuple

from tinywatch.pipeline.watch.matching import (
    MOST_COST,
    MOST_FAINT_COST,
    SLOW_FROM_S,
    Beat,
    likely_pairs,
    plain_pairs,
)
from tinywatch.pipeline.watch.track import Box, Sighting, Track, area, iou, shared_area

SAME_OBJECT_IOU = 0.7
CONFIRMED_AFTER_S = 0.07
UNCONFIRMED_FOR_S, UNCONFIRMED_MISSES = 0.7, 3
LOST_AFTER_S = 3.0
PARKED_LOST_AFTER_S = 60.0
OUTSIDE_FOR_S = 0.3
HIDDEN_SHARE = 0.25
HIDDEN_TIMES_LONGER = 60
GAP_FROM_S, GAP_FROM_STEPS = 60.0, 4
FAINT_WITHIN_S = 1.0
EDGE = 0.01


class Step(NamedTuple):
    found: dict[Track, Sighting]
    gone: list[Track]


@dataclass(slots=True)
class Tracker:
    next_number: int = 1
    now_s: float = 0.0
    step_s: float = 0.0
    tracks: list[Track] = field(default_factory=list)

    def step(self, passed_s: float, sure: list[Sighting], faint: list[Sighting], view: Box) -> Step:
        """Takes a frame's detections, `passed_s` after the last. `view` is what is looked at."""
        gone = []
        if passed_s > GAP_FROM_S and passed_s > GAP_FROM_STEPS * self.step_s:
            gone = [one for one in self.tracks if one.stood_s < PARKED_LOST_AFTER_S]
            self.tracks = [one for one in self.tracks if one.stood_s >= PARKED_LOST_AFTER_S]
        self.now_s = now_s = self.now_s + passed_s
        self.step_s = passed_s
        beat = Beat(
            now_s, passed_s, (view[0] + EDGE, view[1] + EDGE, view[2] - EDGE, view[3] - EDGE)
        )
        sure, doubles = _without_doubles(sorted(sure))
        pairs = plain_pairs(self.tracks, sure, now_s)
        found = {track: sure[index] for index, track in pairs.items()}
        for track, seen in found.items():
            track.see(seen, now_s, now_s - track.seen_s)
        new = [one for index, one in enumerate(sure) if index not in pairs]
        waiting = [one for one in self.tracks if one not in found]
        if new and waiting:
            new = _continue(waiting, new, found, beat, MOST_COST)
        if faint and (able := [one for one in waiting if one not in found and _takes_faint(one)]):
            others = [one for one in sorted(faint) if not _repeats(one, sure)]
            _continue(able, others, found, beat, MOST_FAINT_COST)
        gone += [
            one for one in waiting if one not in found and _is_lost(one, passed_s, found, view)
        ]
        if gone:
            lost = set(gone)
            self.tracks = [one for one in self.tracks if one not in lost]
        if new:
            self._begin(new, found, beat.inner)
        for track, seen in found.items():
            if doubles and (double := doubles.get(seen.place)):
                track.vote(double.label, double.score)
            if not track.number and (
                now_s - track.born_s >= CONFIRMED_AFTER_S or passed_s >= SLOW_FROM_S
            ):
                track.number, self.next_number = self.next_number, self.next_number + 1
        return Step(found, gone)

    def _begin(self, new: list[Sighting], found: dict[Track, Sighting], inner: Box) -> None:
        parked = [one for one in self.tracks if one.parked]
        taken = sorted(found.values())
        for seen in sorted(new, key=lambda one: one.place):
            if not _repeats(seen, taken) and not any(one.shows_in_part(seen) for one in parked):
                self.tracks.append(track := Track.of(seen, self.now_s, inner))
                found[track] = seen
                taken.insert(bisect_left(taken, seen), seen)


def _continue(
    tracks: list[Track],
    sightings: list[Sighting],
    found: dict[Track, Sighting],
    beat: Beat,
    most_cost: float,
) -> list[Sighting]:
    """Adds the likely pairs to `found`, and returns the other sightings."""
    pairs = likely_pairs(tracks, sightings, beat, most_cost)
    for index, track in pairs.items():
        found[track] = sightings[index]
        track.see(sightings[index], beat.now_s, beat.since_seen_s(track))
    return [one for index, one in enumerate(sightings) if index not in pairs]


def _takes_faint(track: Track) -> bool:
    return track.number > 0 and (
        track.parked or not track.misses or track.missing_s < FAINT_WITHIN_S
    )


def _is_lost(track: Track, passed_s: float, found: dict[Track, Sighting], view: Box) -> bool:
    """Counts a frame in which it was not seen."""
    if track.parked:
        track.settle()
        hides = HIDDEN_SHARE * area(track.rest)
        later = (seen for one, seen in found.items() if one.resting_from_s > track.resting_from_s)
        if any(shared_area(track.rest, seen.box) > hides for seen in later):
            passed_s /= HIDDEN_TIMES_LONGER
    track.missing_s += passed_s
    track.misses += 1
    if track.misses < 2:  # so that at any rate, a detector may miss it once
        return False
    if not track.number:
        return track.missing_s > UNCONFIRMED_FOR_S or track.misses > UNCONFIRMED_MISSES
    if track.parked:
        return track.missing_s > min(PARKED_LOST_AFTER_S, track.stood_s)
    x, y = (axis.expect(track.missing_s, 0)[0] for axis in (track.across, track.down))
    inside = view[0] < x < view[2] and view[1] < y < view[3]
    return track.missing_s > (LOST_AFTER_S if inside else OUTSIDE_FOR_S)


def _repeats(seen: Sighting, others: list[Sighting]) -> bool:
    """Whether one of the sorted `others` is the same box, near enough."""
    reach = (1 - SAME_OBJECT_IOU) * seen.width
    first, stop = (bisect_left(others, (x,)) for x in (seen.x - reach, seen.x + reach))
    return any(iou(one.box, seen.box) > SAME_OBJECT_IOU for one in others[first:stop])


def _without_doubles(sightings: list[Sighting]) -> tuple[list[Sighting], dict[int, Sighting]]:
    """Of one box under two labels, the better stays. The other is returned under its place."""
    if len({one[5] for one in sightings}) < 2:
        return sightings, {}
    doubles: dict[int, Sighting] = {}
    dropped, count = set(), len(sightings)
    for index, one in enumerate(sightings, 1):
        furthest = one[0] + (1 - SAME_OBJECT_IOU) * one[2]
        while index < count and (other := sightings[index])[0] < furthest:
            if other.label != one.label and iou(one.box, other.box) > SAME_OBJECT_IOU:
                better, worse = (one, other) if one.place < other.place else (other, one)
                doubles[better.place] = worse
                dropped.add(worse.place)
            index += 1
    return [one for one in sightings if one.place not in dropped], doubles
