"""Which detection continues which track: sure ones first, then faint ones, as in ByteTrack.

A pair is judged by how likely it is, not by overlap, as at a few frames a second a vehicle does
not overlap itself. The result depends on nothing but the published boxes and times, so a run
can be rebuilt from its events.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import inf, log, sqrt
from typing import NamedTuple

from tinywatch.pipeline.watch.track import Box, Sighting, Track, area, iou, measure, shared_area

SAME_OBJECT_IOU = 0.7
CONFIRMED_AFTER_S = 0.07
TOO_SLOW_TO_CONFIRM_S = 1.1  # between frames; a passer-by would be gone by the next
UNCONFIRMED_FOR_S, UNCONFIRMED_MISSES = 0.7, 3
LOST_AFTER_S = 3.0
PARKED_LOST_AFTER_S = 60.0
OUTSIDE_FOR_S = 0.3
HIDDEN_SHARE = 0.25
FAINT_WITHIN_S = 1.0
PARKED_MOVES_FOR_S = 0.3  # however long it was hidden, it is looked for where it stood
EDGE = 0.01

# Costs are −2 log of a likelihood, by Student's t, whose long tails allow for half-hidden boxes.
MOST_COST = 9.0
MOST_FAINT_COST = 1.0
OTHER_LABEL_COST = 2.0
UNCONFIRMED_COST = 2.0
STILL_COST = 0.0
STILL_IOU = 0.5
TURNED_IOU = 0.25
ALIKE = 0.15  # the logarithm of how its sides may differ
SIZE_VARIANCE = 0.15**2  # of its logarithm
SIZE_VARIANCE_PER_S = 0.15**2
CUT_OFF_VARIANCE = 1.0
EMERGING_VARIANCE = 0.15
REACH = 5.0  # in standard deviations


class Step(NamedTuple):
    seen: list[tuple[Track, Sighting]]
    """Confirmed ones."""
    gone: list[Track]


@dataclass(slots=True)
class Tracker:
    next_number: int = 1
    now_s: float = 0.0
    tracks: list[Track] = field(default_factory=list)

    def step(self, passed_s: float, sure: list[Sighting], faint: list[Sighting], view: Box) -> Step:
        """Takes a frame's detections, `passed_s` after the last. `view` is what is looked at."""
        self.now_s = now_s = self.now_s + passed_s
        inner = view[0] + EDGE, view[1] + EDGE, view[2] - EDGE, view[3] - EDGE
        sure, doubles = _without_doubles(sorted(sure))
        found: dict[Track, Sighting] = {}
        new = self._match(self.tracks, sure, found, passed_s, inner, MOST_COST)
        if faint and (waiting := [one for one in self.tracks if self._takes_faint(one, found)]):
            others = [one for one in sorted(faint) if not _repeats(one, sure)]
            self._match(waiting, others, found, passed_s, inner, MOST_FAINT_COST)
        gone = []
        if len(found) < len(self.tracks):
            missed = [one for one in self.tracks if one not in found]
            if gone := [one for one in missed if self._is_lost(one, passed_s, found, view)]:
                lost = set(gone)
                self.tracks = [one for one in self.tracks if one not in lost]
        if new:
            self._begin(new, found, inner)
        seen = []
        for track, sighting in found.items():
            if doubles and (double := doubles.get(sighting.place)):
                track.vote(double.label, double.score)
            if track.number is None:
                if now_s - track.born_s < CONFIRMED_AFTER_S and passed_s < TOO_SLOW_TO_CONFIRM_S:
                    continue
                track.number, self.next_number = self.next_number, self.next_number + 1
            seen.append((track, sighting))
        return Step(seen, gone)

    def _match(
        self,
        tracks: Sequence[Track],
        sightings: list[Sighting],
        found: dict[Track, Sighting],
        passed_s: float,
        inner: Box,
        most_cost: float,
    ) -> list[Sighting]:
        """Pairs off the likeliest first, adds them to `found`, and returns the other sightings."""
        now_s, xs = self.now_s, [one[0] for one in sightings]
        pairs, outlooks = [], []
        for number, track in enumerate(tracks):
            after_s = now_s - track.seen_s
            if track.parked:
                after_s = min(after_s, max(passed_s, PARKED_MOVES_FOR_S))
            x, y, spread_x, spread_y, _ = expected = track.expect(after_s)
            outlooks.append((track, after_s, expected))
            reach_x = REACH * sqrt(spread_x) + track.width
            reach_y = REACH * sqrt(spread_y) + track.height / 2
            for place in range(bisect_left(xs, x - reach_x), bisect_left(xs, x + reach_x)):
                seen = sightings[place]
                if -reach_y < seen[1] - y < reach_y:
                    cost = _cost(track, after_s, expected, seen, inner)
                    if cost > STILL_COST:
                        cost = min(cost, _cost_by_overlap(track, seen, passed_s) + cost / 1000)
                    if cost < most_cost:
                        pairs.append(
                            (cost + (0 if track.number else UNCONFIRMED_COST), number, place)
                        )
        pairs.sort()
        free: dict[int, Sighting] = dict(enumerate(sightings))
        for _, number, place in pairs:
            track, after_s, expected = outlooks[number]
            if place in free and track not in found:
                found[track] = seen = free.pop(place)
                track.see(seen, now_s, after_s, expected)
        return [*free.values()]

    def _takes_faint(self, track: Track, found: dict[Track, Sighting]) -> bool:
        recent = track.parked or not track.misses or track.missing_s < FAINT_WITHIN_S
        return recent and track.number is not None and track not in found

    def _is_lost(
        self, track: Track, passed_s: float, found: dict[Track, Sighting], view: Box
    ) -> bool:
        if track.parked:
            track.settle()
            hides = HIDDEN_SHARE * area(track.rest)
            if any(shared_area(track.rest, one.box) > hides for one in found.values()):
                return False
        track.missing_s += passed_s
        track.misses += 1
        if track.misses < 2:  # so that at any rate, a detector may miss it once
            return False
        if track.number is None:
            return track.missing_s > UNCONFIRMED_FOR_S or track.misses > UNCONFIRMED_MISSES
        if track.parked:
            return track.missing_s > min(PARKED_LOST_AFTER_S, track.rested_s - track.resting_from_s)
        x, y, *_ = track.expect(track.missing_s)
        inside = view[0] < x < view[2] and view[1] < y < view[3]
        return track.missing_s > (LOST_AFTER_S if inside else OUTSIDE_FOR_S)

    def _begin(self, new: list[Sighting], found: dict[Track, Sighting], inner: Box) -> None:
        parked = [one for one in self.tracks if one.parked]
        taken = sorted(found.values())
        for seen in sorted(new, key=lambda one: one.place):
            if not _repeats(seen, taken) and not any(one.shows_in_part(seen) for one in parked):
                self.tracks.append(track := Track.of(seen, self.now_s, inner))
                found[track] = seen
                taken.insert(bisect_left(taken, seen), seen)


def _cost(
    track: Track, after_s: float, expected: tuple[float, ...], seen: Sighting, inner: Box
) -> float:
    x, y, width, height, box, label, _, _ = seen
    expected_x, expected_y, spread_x, spread_y, _ = expected
    x, noise_x, _ = measure(x, width, expected_x, track.width)
    y, noise_y, _ = measure(y, height, expected_y, track.height)
    spread_x, spread_y, last = spread_x + noise_x, spread_y + noise_y, track.box
    width_variance = height_variance = SIZE_VARIANCE + SIZE_VARIANCE_PER_S * after_s
    if box[0] < inner[0] or box[2] > inner[2] or last[0] < inner[0] or last[2] > inner[2]:
        width_variance = CUT_OFF_VARIANCE
    if box[1] < inner[1] or box[3] > inner[3] or last[1] < inner[1] or last[3] > inner[3]:
        height_variance = CUT_OFF_VARIANCE
    if track.misses:  # it may be coming out from behind something
        if width < track.width:
            width_variance += EMERGING_VARIANCE
        if height < track.height:
            height_variance += EMERGING_VARIANCE
    off_x, off_y = x - expected_x, y - expected_y
    wider, higher = log(width / track.width), log(height / track.height)
    distance = off_x * off_x / spread_x + off_y * off_y / spread_y
    distance += wider * wider / width_variance + higher * higher / height_variance
    sides = max(width * height, track.width * track.height)
    cost = 8 * log(1 + distance / 4) + log(spread_x * spread_y / (sides * sides))
    if label != track.label:
        cost += OTHER_LABEL_COST
    return cost


def _cost_by_overlap(track: Track, seen: Sighting, passed_s: float) -> float:
    """Motion says little of one that is parked, that turns on its heel, or after a long wait."""
    overlap, waited = iou(track.box, seen.box), track.parked or passed_s > TOO_SLOW_TO_CONFIRM_S
    if (waited and overlap > STILL_IOU) or (track.parked and track.shows_in_part(seen)):
        return STILL_COST
    alike = max(abs(log(seen.width / track.width)), abs(log(seen.height / track.height))) < ALIKE
    return MOST_COST * (1 + TURNED_IOU - overlap) if alike and not track.misses else inf


def _overlapping(seen: Sighting, others: list[Sighting]) -> Iterator[Sighting]:
    """Those of the sorted `others` that are the same box, near enough."""
    reach = (1 - SAME_OBJECT_IOU) * seen.width
    first, stop = (bisect_left(others, (x,)) for x in (seen.x - reach, seen.x + reach))
    return (one for one in others[first:stop] if iou(one.box, seen.box) > SAME_OBJECT_IOU)


def _repeats(seen: Sighting, others: list[Sighting]) -> bool:
    return any(_overlapping(seen, others))


def _without_doubles(sightings: list[Sighting]) -> tuple[list[Sighting], dict[int, Sighting]]:
    """Of one box under two labels, the better stays. The other is returned under its place."""
    doubles: dict[int, Sighting] = {}
    dropped = set()
    for at, one in enumerate(sightings):
        x, y, width, height, box, label, _, _ = one
        for later in range(at + 1, len(sightings)):
            other = sightings[later]
            if other[0] - x > (1 - SAME_OBJECT_IOU) * width:
                break
            near = other[5] != label and abs(other[1] - y) < height / 2
            if near and iou(box, other.box) > SAME_OBJECT_IOU:
                better, worse = (one, other) if one.place < other.place else (other, one)
                doubles[better.place] = worse
                dropped.add(worse.place)
    return [one for one in sightings if one.place not in dropped] if dropped else sightings, doubles
