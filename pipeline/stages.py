"""Where a worker's cameras' frames spend their time, and how large its chunks are."""

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Self

BOUNDS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)
BOUNDS_FRAMES = (1, 2, 4, 8, 16, 32, 64)
STAGES = ("decode", "queue", "detect", "publish", "total")


@dataclass
class Histogram:
    bounds: tuple[float, ...]
    counts: list[int]
    """Of the values up to each bound and above the one before, and then of those above all."""
    total: float = 0.0

    @classmethod
    def empty(cls, bounds: tuple[float, ...]) -> Self:
        return cls(bounds, [0] * (len(bounds) + 1))

    def add(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


@dataclass
class Stages:
    latency_s: dict[str, Histogram] = field(
        default_factory=lambda: {stage: Histogram.empty(BOUNDS_S) for stage in STAGES}
    )
    chunk_frames: Histogram = field(default_factory=lambda: Histogram.empty(BOUNDS_FRAMES))

    def add_frame(self, total_s: float, taken_s: float, sent_s: float, answered_s: float) -> None:
        """Each is how long ago that was. The frame has just been published."""
        parts_s = total_s - taken_s, taken_s - sent_s, sent_s - answered_s, answered_s, total_s
        for histogram, part_s in zip(self.latency_s.values(), parts_s, strict=True):
            histogram.add(max(0.0, part_s))
