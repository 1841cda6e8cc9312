"""One object over time: how it moves, what it is, and whether it is parked.

Lengths are in heights of the picture. It is all plain Python, as NumPy's calls would cost more
than the arithmetic for the few objects of a frame, and would give up the GIL each time.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

from tinywatch.pipeline.watch.motion import Axis

Box: TypeAlias = tuple[float, float, float, float]

PARKED_FROM_S = 3.0
AT_REST = 0.18  # of a side, by which no edge has moved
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


@dataclass(slots=True, eq=False)
class Track:
    across: Axis
    down: Axis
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
    """Since it was seen, with little of the time that it was parked and hidden."""
    misses: int = 0
    number: int = 0
    """0 until it is confirmed."""

    @classmethod
    def of(cls, seen: Sighting, now_s: float, inner: Box) -> Self:
        """What reaches past `inner` may be much longer than it looks."""
        x, y, width, height, box, label, score, _ = seen
        full_width = max(width, 2 * height) if box[0] < inner[0] or box[2] > inner[2] else width
        full_height = max(height, 2 * width) if box[1] < inner[1] or box[3] > inner[3] else height
        axes = Axis.of(x, width, full_width), Axis.of(y, height, full_height)
        return cls(*axes, box, box, label, {label: score}, score, now_s, now_s, box, now_s, now_s)

    @property
    def area(self) -> float:
        return self.across.side * self.down.side

    @property
    def stood_s(self) -> float:
        return self.rested_s - self.resting_from_s

    def see(self, seen: Sighting, now_s: float, after_s: float) -> None:
        x, y, width, height, box, label, score, _ = seen
        self.seen_s, self.missing_s, self.misses = now_s, 0.0, 0
        left, top, right, bottom = self.rest
        slack_x, slack_y = AT_REST * (right - left), AT_REST * (bottom - top)
        if (
            -slack_x < box[0] - left < slack_x
            and -slack_x < box[2] - right < slack_x
            and -slack_y < box[1] - top < slack_y
            and -slack_y < box[3] - bottom < slack_y
        ):
            self.rested_s = now_s
            self.parked = now_s - self.resting_from_s >= PARKED_FROM_S
        elif self.parked and self.shows_in_part(seen):
            self.rested_s = now_s
            self.settle()
            return
        elif (
            not self.parked
            or now_s - self.rested_s > STIRRING_S
            or iou(box, self.rest) < MOVED_OFF_IOU
        ):
            self.rest, self.resting_from_s, self.rested_s, self.parked = box, now_s, now_s, False
        self.box = self.rest if self.parked else box
        across, down = self.across, self.down
        own_area = across.side * down.side
        across.see(x, width, after_s, own_area)
        down.see(y, height, after_s, own_area)
        self.vote(label, score)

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
        self.across = Axis.of((left + right) / 2, right - left)
        self.down = Axis.of((top + bottom) / 2, bottom - top)

    def shows_in_part(self, seen: Sighting) -> bool:
        """Whether the box may be what is left to see of a parked one, with something in front."""
        left, top, right, bottom = self.rest
        return (
            seen.label in self.votes
            and shared_area(seen.box, self.rest) >= PART_WITHIN * seen.width * seen.height
            and max(seen.width / (right - left), seen.height / (bottom - top)) >= PART_SIDE
        )
