"""Generated scenes as a detector would report them, and a watcher to play them to."""

import json
import random
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from tinywatch.pipeline.service.spec import Options, parse
from tinywatch.pipeline.watch.herald import Look
from tinywatch.pipeline.watch.watcher import Watcher

WIDTH, HEIGHT = 1280, 720
MONDAY = datetime(2027, 1, 4, tzinfo=UTC)
MIDDLE = {"lines": {"middle": [[0.5, 0], [0.5, 1]]}}
ROADS = {
    "fast": {"lengths_a_second": (6, 9)},
    "hidden": {"bridge": (520, 760), "lengths_a_second": (1.5, 7)},
    "flipping": {"flips": True},
    "all three": {"bridge": (520, 760), "flips": True, "lengths_a_second": (2, 8)},
}


def rules_of(settings):
    return parse(Options, settings).rules


class Play:
    """Keeps all that a watcher says of the frames that it is shown."""

    def __init__(self, settings=None, fps=5, began=MONDAY, size=(WIDTH, HEIGHT)):
        self.watcher, self.rules = Watcher("cam", "job"), rules_of(settings or {})
        self.fps, self.began, self.size = fps, began, size
        self.frame = 0
        self.events, self.crossings, self.tracks = [], [], []

    def show(self, rows, faint=(), times=1, pts_s=None):
        for _ in range(times):
            at_s = self.frame / self.fps if pts_s is None else pts_s
            moment = self.began + timedelta(seconds=at_s)
            look = Look(self.frame, self.frame, at_s, moment, None, *self.size)
            outcome = self.watcher.see(look, [*rows, *faint], len(faint), self.rules)
            self.frame += 1
            self.events += outcome.events
            self.crossings += outcome.crossings
            self.tracks.append(outcome.tracks)
        return self

    def run(self, frames):
        for rows in frames:
            self.show(rows)
        return self

    def close(self):
        self.events += self.watcher.close("the end")
        return self

    def counts(self):
        """Of all lines, by direction and label."""
        lines = json.loads(self.watcher.remember(exactly=True).tally)["lines"].values()
        ways = (item for line in lines for item in line.items())
        return sum((Counter({(way, k): n for k, n in by.items()}) for way, by in ways), Counter())

    def of(self, *kinds):
        return [event for event in self.events if event.type in kinds]


def person(x, foot=500, label="person", score=0.9):
    return label, score, (x - 20, foot - 100, x + 20, foot)


def noisy(box, chance, share=0.03):
    left, top, right, bottom = box
    sides = [right - left, bottom - top] * 2
    moved = [at + chance.gauss(0, share * side) for at, side in zip(box, sides, strict=True)]
    return tuple(
        round(min(max(at, 0), most), 1) for at, most in zip(moved, (WIDTH, HEIGHT) * 2, strict=True)
    )


@dataclass
class Vehicle:
    label: str
    enters_s: float
    speed: float
    """Pixels a second, to the right."""
    ground: float
    length: float
    height: float

    def box(self, at_s):
        front = (at_s - self.enters_s) * abs(self.speed)
        left = front - self.length if self.speed > 0 else WIDTH - front
        return left, self.ground - self.height, left + self.length, self.ground


def road(
    seed, *, fps=5, seconds=60, lengths_a_second=(1, 7), bridge=None, flips=False, missed=0.05
):
    """Each frame's rows, and how many of each label go each way.

    There are two lanes each way. A `bridge` hides all between two values of x, and with `flips`, a
    truck is taken for a car, or for both, in every third frame.
    """
    chance, vehicles = random.Random(seed), []
    for lane, way in enumerate((1, 1, -1, -1)):
        speed, at_s = chance.uniform(*lengths_a_second) * 130, chance.uniform(0, 2)
        while at_s + (WIDTH + 200) / speed * 1.05 < seconds:
            label, long = chance.choice([("car", 1), ("car", 1), ("truck", 1.3)])
            sides = long * chance.uniform(115, 145), long * chance.uniform(45, 55)
            own = way * speed * chance.uniform(0.97, 1.03)
            vehicles.append(Vehicle(label, at_s, own, 250 + 85 * lane, *sides))
            at_s += 300 / speed + chance.uniform(0.8, 4)
    frames = []
    for frame in range(seconds * fps):
        rows = []
        for one in vehicles:
            box = _visible(one.box(frame / fps), bridge)
            if box[2] - box[0] < 0.3 * one.length or chance.random() < missed:
                continue
            labels = [one.label]
            if one.label == "truck" and flips and not frame % 3:
                labels = chance.choice([["car"], ["car", "truck"]])
            rows += [(name, chance.uniform(0.6, 0.95), noisy(box, chance)) for name in labels]
        frames.append(sorted(rows, key=lambda row: -row[1]))
    return frames, Counter(("right" if one.speed > 0 else "left", one.label) for one in vehicles)


def _visible(box, bridge):
    left, top, right, bottom = max(box[0], 0), box[1], min(box[2], WIDTH), box[3]
    parts = [(left, min(right, bridge[0])), (max(left, bridge[1]), right)] if bridge else []
    left, right = max(parts or [(left, right)], key=lambda part: part[1] - part[0])
    return left, top, right, bottom
