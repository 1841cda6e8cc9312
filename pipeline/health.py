"""A stream's rates and cost, and the policy that calls it degraded."""

from collections import deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tinywatch.model.arrays import Picture

OVERLOAD, DAMAGE, REDIS = "overload", "damage", "redis"
SLOW = "slow"
SLOW_MODEL = "its model is slow; a camera that learns needs a fraction of the time"
CAUSES = {
    OVERLOAD: "the machine is overloaded",
    DAMAGE: "its pictures arrive broken",
    REDIS: "Redis takes no events",
    SLOW: "the camera sends too few",
}

WINDOW_S = 5.0
WINDOW_FRAMES = 4
DEGRADED_BELOW = 0.5
RECOVERED_FROM = 0.55
BLANK_FOR_S = 2.0
BLANK_SHARE = 0.98  # leaves room for a clock in the corner
BLANK_LEVELS = 6
COST_FROM_S = 2.5
SENDING_S = 0.001  # a frame's share of the threads that send and publish for all streams
LEAST_SHARE = 0.1


@dataclass(slots=True)
class Counts:
    """Totals since the stream started on this worker."""

    received: int = 0
    skipped: int = 0
    """Received, and not decoded for want of time."""
    published: int = 0
    carried: int = 0
    reading_s: float = 0.0
    """CPU time of its reader."""
    on_gpu: bool = False
    """Whether its latest frame was decoded there."""
    detecting_s: float = 0.0
    dropped: dict[str, int] = field(
        default_factory=lambda: dict.fromkeys((OVERLOAD, DAMAGE, REDIS), 0)
    )
    """Frames that were due and are not published, by cause."""
    evidence_dropped: int = 0
    reconnects: int = 0
    lag_s: float = 0.0
    """From arrival to Redis, for the oldest frame of the latest commit."""
    blank_since_s: float | None = None

    def copy(self) -> "Counts":
        return replace(self, dropped=self.dropped.copy())


class Cost(NamedTuple):
    """What a stream would take if it dropped nothing. A file takes what it gets."""

    cores: float
    detectors: float


def is_blank(picture: Picture) -> bool:
    """Whether nearly all of it has one colour, as from a covered lens or a dead sensor."""
    pixels = picture[::8, ::8].reshape(-1, 3)
    middle = np.sort(pixels, axis=0, kind="stable")[len(pixels) // 2].astype(np.int16)
    return bool((abs(pixels - middle) <= BLANK_LEVELS).all(axis=1).mean() >= BLANK_SHARE)


class _Sample(NamedTuple):
    at_s: float
    counts: Counts


class Health:
    """Looks at one stream's counts about once a second."""

    def __init__(self) -> None:
        self.slow_model = False
        self.fps_in = self.fps_out = 0.0
        self.served = 0.0
        """The share of its wanted rate that a camera gets, or 1 while nothing is dropped."""
        self.cost: Cost | None = None
        """As last measured while frames came."""
        self._samples: deque[_Sample] = deque()
        self._watching: tuple[int, float] | None = None
        self._judge_from_s = 0.0
        self._slow: str | None = None

    def assess(self, now_s: float, counts: Counts, fps: float | None) -> str | None:
        """What is wrong, if anything. `fps` is the wanted rate of a camera that is connected."""
        window_s = max(WINDOW_S, WINDOW_FRAMES / fps) if fps else WINDOW_S
        samples = self._samples
        samples.append(_Sample(now_s, counts.copy()))
        while len(samples) > 2 and now_s - samples[1].at_s >= window_s:
            samples.popleft()
        first_s, first = samples[0]
        seconds = now_s - first_s or 1.0
        self.fps_in = (counts.received - first.received) / seconds
        self.fps_out = (counts.published - first.published) / seconds
        overloaded = counts.dropped[OVERLOAD] > first.dropped[OVERLOAD]
        self.served = self.fps_out / fps if fps and overloaded else 1.0
        if seconds >= COST_FROM_S and samples[1].counts.published > first.published and self.fps_in:
            self.cost = self._measure(first, counts, seconds)

        watching = (counts.reconnects, fps) if fps else None
        if watching != self._watching:
            self._watching, self._judge_from_s, self._slow = watching, now_s, None
        if not fps:
            return None
        if first_s >= self._judge_from_s and seconds >= window_s:
            is_slow = self.fps_out < fps * (RECOVERED_FROM if self._slow else DEGRADED_BELOW)
            slow = self._explain(first, counts, fps) if is_slow else None
            if slow != self._slow:
                self._slow, self._judge_from_s = slow, now_s  # a new window, so it does not flap
        if counts.blank_since_s is not None and now_s - counts.blank_since_s >= BLANK_FOR_S:
            return "its picture is blank"
        return self._slow

    def _measure(self, first: Counts, last: Counts, seconds: float) -> Cost:
        decoded = 1 - (last.skipped - first.skipped) / (last.received - first.received)
        reading = (last.reading_s - first.reading_s) / seconds / max(decoded, LEAST_SHARE)
        detecting = (last.detecting_s - first.detecting_s) / seconds
        served = min(1.0, max(self.served, LEAST_SHARE))
        return Cost(reading + SENDING_S * self.fps_out / served, detecting / served)

    def _explain(self, first: Counts, last: Counts, fps: float) -> str:
        dropped = {cause: count - first.dropped[cause] for cause, count in last.dropped.items()}
        kind = max(dropped, key=dropped.__getitem__) if any(dropped.values()) else SLOW
        # Frames arrive and none is dropped: they wait in the buffer.
        why = "its events are held up" if kind == SLOW and self.fps_in >= fps else CAUSES[kind]
        why = SLOW_MODEL if self.slow_model and kind == OVERLOAD else why
        return f"under half of {fps:g} frames a second: {why}"
