"""One object over time: where it should be by now, what it is, and whether it is parked.

Lengths are in heights of the picture. It is all plain Python, as NumPy's calls would cost more
than the arithmetic for the few objects of a frame, and would give up the GIL each time.
"""

from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple, Self, TypeAlias

Box: TypeAlias = tuple[float, float, float, float]

# Variances. Those of motion are in the object's own size, so they hold near and far.
JITTER = 0.07**2  # of a box's centre, in its sides
FIRST_SPEED = 4.0**2  # a car on a motorway covers seven of its lengths in a second
SWERVE = 0.45**2  # what a second adds to that of its speed
SWERVE_AT_SPEED = 0.15**2
JOLT_FROM, JOLT_S = 4.0**2, 0.2
GROWS_S, SHRINKS_S, CUT_FOLLOWS_S = 0.15, 0.4, 1.5
CUT_SHORT = 0.85

PARKED_FROM_S = 3.0
AT_REST_IOU = 0.7
STIRRING_S = 1.0  # for so long, odd boxes of a parked object are put down to a passer-by
MOVED_OFF_IOU = 0.3
PART_WITHIN = 0.85
PART_SIDE = 0.8


class Sighting(NamedTuple):
    """A detection. The order of the fields sorts them from left to right."""

    x: float
    y: float
    width: float
    height: float
    box: Box
    label: str
    score: float
    place: int
    """Among the frame's detections."""


def shared_area(one: Box, other: Box) -> float:
    width = min(one[2], other[2]) - max(one[0], other[0])
    return width * max(0, min(one[3], other[3]) - max(one[1], other[1])) if width > 0 else 0.0


def area(box: Box) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


def iou(one: Box, other: Box) -> float:
    shared = shared_area(one, other)
    return shared and shared / (area(one) + area(other) - shared)


def measure(at: float, side: float, expected: float, usual: float) -> tuple[float, float, float]:
    """Along one axis: where a box puts its object's centre, that place's variance, and over how
    many seconds to believe its side.

    Behind a wall or the picture's edge, a box shrinks, and only one of its ends moves on.
    """
    change = (side - usual) / 2
    if side < CUT_SHORT * usual:
        at += change if at > expected else -change
        return at, JITTER * usual * usual + change * change / 4, CUT_FOLLOWS_S
    return at, JITTER * side * side + change * change, GROWS_S if change > 0 else SHRINKS_S


@dataclass(slots=True)
class Axis:
    """A Kalman filter along one axis, as of the last sighting. It steps by time, not by frames."""

    at: float
    speed: float
    variance: float
    covariance: float
    speed_variance: float

    def spread(self, after_s: float, swerve: float) -> float:
        """The variance of where it will be."""
        swerve += SWERVE_AT_SPEED * self.speed * self.speed
        growth = self.speed_variance + swerve * after_s / 3
        return self.variance + after_s * (2 * self.covariance + after_s * growth)

    def see(self, at: float, noise: float, after_s: float, swerve: float, spread: float) -> None:
        swerve += SWERVE_AT_SPEED * self.speed * self.speed
        covariance = self.covariance + after_s * (self.speed_variance + swerve * after_s / 2)
        expected = self.at + self.speed * after_s
        if (jolt := (at - expected) ** 2 - JOLT_FROM * (spread + noise)) > 0:  # it stops or turns
            over_s = max(after_s, JOLT_S)
            spread, covariance = spread + jolt, covariance + jolt / over_s
            self.speed_variance += jolt / over_s**2
        surprise, kept = (at - expected) / (spread + noise), noise / (spread + noise)
        self.at = expected + spread * surprise
        self.speed += covariance * surprise
        self.speed_variance += swerve * after_s - covariance * covariance / (spread + noise)
        self.variance, self.covariance = spread * kept, covariance * kept


@dataclass(slots=True, eq=False)
class Track:
    across: Axis
    down: Axis
    width: float
    height: float
    box: Box
    """As last seen; where it stands, if it is parked."""
    first_box: Box
    label: str
    votes: dict[str, float]
    score: float
    """The best so far."""
    born_s: float
    seen_s: float
    rest: Box
    resting_from_s: float
    rested_s: float
    """When it was last seen at `rest`."""
    parked: bool = False
    missing_s: float = 0.0
    """Since it was seen, without the time that it was parked and hidden."""
    misses: int = 0
    number: int | None = None
    """None until it is confirmed."""

    @classmethod
    def of(cls, seen: Sighting, now_s: float, inner: Box) -> Self:
        """Things move fastest along their length. What reaches past `inner` may be much longer."""
        x, y, width, height, box, label, score, _ = seen
        full_width = max(width, 2 * height) if box[0] < inner[0] or box[2] > inner[2] else width
        full_height = max(height, 2 * width) if box[1] < inner[1] or box[3] > inner[3] else height
        across = Axis(x, 0.0, JITTER * width * width, 0.0, FIRST_SPEED * full_width**2)
        down = Axis(y, 0.0, JITTER * height * height, 0.0, FIRST_SPEED * full_height**2)
        looks = width, height, box, box, label, {label: score}, score
        return cls(across, down, *looks, now_s, now_s, box, now_s, now_s)

    def expect(self, after_s: float) -> tuple[float, float, float, float, float]:
        """Its centre, the variance of that along each axis, and how much it may swerve."""
        across, down, swerve = self.across, self.down, SWERVE * self.width * self.height
        return (
            across.at + across.speed * after_s,
            down.at + down.speed * after_s,
            across.spread(after_s, swerve),
            down.spread(after_s, swerve),
            swerve,
        )

    def see(
        self, seen: Sighting, now_s: float, after_s: float, expected: tuple[float, ...]
    ) -> None:
        x, y, width, height, box, label, score, _ = seen
        self.seen_s, self.missing_s, self.misses = now_s, 0.0, 0
        if self.parked and self.shows_in_part(seen) and iou(box, self.rest) < AT_REST_IOU:
            self.rested_s = now_s
            self.settle()
            return
        expected_x, expected_y, spread_x, spread_y, swerve = expected
        x, noise_x, follows_x_s = measure(x, width, expected_x, self.width)
        y, noise_y, follows_y_s = measure(y, height, expected_y, self.height)
        self.across.see(x, noise_x, after_s, swerve, spread_x)
        self.down.see(y, noise_y, after_s, swerve, spread_y)
        self.width += (width - self.width) * after_s / (after_s + follows_x_s)
        self.height += (height - self.height) * after_s / (after_s + follows_y_s)
        self.vote(label, score)
        self._note_rest(box, now_s)

    def vote(self, label: str, score: float) -> None:
        votes = self.votes
        votes[label] = total = votes.get(label, 0.0) + score
        if label != self.label and total > votes[self.label]:
            self.label = label
        if score > self.score:
            self.score = score

    def settle(self) -> None:
        """Puts a parked one back where it stands."""
        left, top, right, bottom = self.box = self.rest
        self.width, self.height = right - left, bottom - top
        self.across = Axis((left + right) / 2, 0.0, JITTER * self.width**2, 0.0, 0.0)
        self.down = Axis((top + bottom) / 2, 0.0, JITTER * self.height**2, 0.0, 0.0)

    def shows_in_part(self, seen: Sighting) -> bool:
        """Whether the box may be what is left to see of a parked one, with something in front."""
        left, top, right, bottom = self.rest
        return (
            seen.label in self.votes
            and shared_area(seen.box, self.rest) >= PART_WITHIN * seen.width * seen.height
            and max(seen.width / (right - left), seen.height / (bottom - top)) >= PART_SIDE
        )

    def estimate(self, view: Box) -> Box:
        """Its box without the jitter, and with feet that are hidden just now."""
        x, y, half_width, half_height = (
            self.across.at,
            self.down.at,
            self.width / 2,
            self.height / 2,
        )
        return (
            max(view[0], x - half_width),
            y - half_height,
            min(view[2], x + half_width),
            min(view[3], y + half_height),
        )

    @property
    def size(self) -> float:
        return sqrt(self.width * self.height)

    def _note_rest(self, box: Box, now_s: float) -> None:
        overlap = iou(box, self.rest)
        if overlap >= AT_REST_IOU:
            self.rested_s = now_s
            self.parked = now_s - self.resting_from_s >= PARKED_FROM_S
        elif not self.parked or overlap < MOVED_OFF_IOU or now_s - self.rested_s > STIRRING_S:
            self.rest, self.resting_from_s, self.rested_s, self.parked = box, now_s, now_s, False
        self.box = self.rest if self.parked else box
