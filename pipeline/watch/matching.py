"""Which detection continues which track.

A pair is judged by how likely it is, not by overlap, as at a few frames a second a vehicle does
not overlap itself.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from math import inf, log, sqrt
from typing import NamedTuple

from tinywatch.pipeline.watch.track import Box, Sighting, Track, iou

SLOW_FROM_S = 1.1  # between frames; a passer-by is gone by the next
PARKED_MOVES_FOR_S = 0.3  # however long it was hidden, it is looked for where it stood
SNUG = 0.2  # of a side
RIVAL = 0.6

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


class Beat(NamedTuple):
    """What holds for all of a frame's pairs."""

    now_s: float
    passed_s: float
    inner: Box
    """A box that reaches past it may be cut off."""

    def since_seen_s(self, track: Track) -> float:
        seconds = self.now_s - track.seen_s
        return min(seconds, max(self.passed_s, PARKED_MOVES_FOR_S)) if track.parked else seconds


def plain_pairs(
    tracks: Iterable[Track], sightings: list[Sighting], now_s: float
) -> dict[int, Track]:
    """Those that need no weighing: the box is just as expected, and neither has a rival nearby.

    The sightings are sorted, and are known by their index.
    """
    pairs: dict[int, Track] = {}
    xs, count = [one[0] for one in sightings], len(sightings)
    suitors = [0] * count
    for track in tracks:
        across, down, after_s = track.across, track.down, now_s - track.seen_s
        x, y = across.at + across.speed * after_s, down.at + down.speed * after_s
        width, height, near = across.side, down.side, -1
        reach_x, reach_y = RIVAL * width, RIVAL * height
        index = bisect_left(xs, x - reach_x)
        while index < count and xs[index] < x + reach_x:
            if -reach_y < sightings[index][1] - y < reach_y:
                suitors[index] += 1
                near = index if near == -1 else -2
            index += 1
        if near >= 0 and track.number and not track.misses:
            seen_x, seen_y, seen_width, seen_height, _, label, _, _ = sightings[near]
            if (
                abs(seen_x - x) + abs(seen_width - width) / 2 < 2 * SNUG * width
                and abs(seen_y - y) + abs(seen_height - height) / 2 < SNUG * height
                and label == track.label
            ):
                pairs[near] = track
    return {index: track for index, track in pairs.items() if suitors[index] == 1}


def likely_pairs(
    tracks: Sequence[Track], sightings: list[Sighting], beat: Beat, most_cost: float
) -> dict[int, Track]:
    """The likeliest first. The sightings are sorted, and are known by their index."""
    xs, candidates = [one[0] for one in sightings], []
    for number, track in enumerate(tracks):
        after_s, area = beat.since_seen_s(track), track.area
        x, spread_x = along_x = track.across.expect(after_s, area)
        y, spread_y = along_y = track.down.expect(after_s, area)
        reach_x = REACH * sqrt(spread_x) + track.across.side
        reach_y = REACH * sqrt(spread_y) + track.down.side / 2
        for index in range(bisect_left(xs, x - reach_x), bisect_left(xs, x + reach_x)):
            seen = sightings[index]
            if -reach_y < seen[1] - y < reach_y:
                cost = _cost(track, after_s, along_x, along_y, seen, beat.inner)
                if cost > STILL_COST:
                    cost = min(cost, _cost_by_overlap(track, seen, beat.passed_s) + cost / 1000)
                if cost < most_cost:
                    candidates.append((cost + UNCONFIRMED_COST * (not track.number), number, index))
    pairs: dict[int, Track] = {}
    taken = set()
    for _, number, index in sorted(candidates):
        if index not in pairs and number not in taken:
            pairs[index] = tracks[number]
            taken.add(number)
    return pairs


def _cost(
    track: Track,
    after_s: float,
    along_x: tuple[float, float],
    along_y: tuple[float, float],
    seen: Sighting,
    inner: Box,
) -> float:
    box, last = seen.box, track.box
    distance, spreads = 0.0, 1.0
    for n, axis, (expected, spread) in (0, track.across, along_x), (1, track.down, along_y):
        at, side = (seen.y, seen.height) if n else (seen.x, seen.width)
        off, noise = axis.measure(at, side, expected)
        low, high = inner[n], inner[n + 2]
        cut_off = box[n] < low or box[n + 2] > high or last[n] < low or last[n + 2] > high
        variance = CUT_OFF_VARIANCE if cut_off else SIZE_VARIANCE + SIZE_VARIANCE_PER_S * after_s
        if track.misses and side < axis.side:  # it may be coming out from behind something
            variance += EMERGING_VARIANCE
        distance += off * off / (spread + noise) + log(side / axis.side) ** 2 / variance
        spreads *= spread + noise
    area = max(seen.width * seen.height, track.area)
    cost = 8 * log(1 + distance / 4) + log(spreads / (area * area))
    return cost if seen.label == track.label else cost + OTHER_LABEL_COST


def _cost_by_overlap(track: Track, seen: Sighting, passed_s: float) -> float:
    """Motion says little of one that is parked, that turns on its heel, or after a long wait."""
    if not (overlap := iou(track.box, seen.box)):
        return inf
    waited = track.parked or passed_s > SLOW_FROM_S
    if (waited and overlap > STILL_IOU) or (track.parked and track.shows_in_part(seen)):
        return STILL_COST
    changes = seen.width / track.across.side, seen.height / track.down.side
    alike = all(abs(log(change)) < ALIKE for change in changes)
    return MOST_COST * (1 + TURNED_IOU - overlap) if alike and not track.misses else inf
