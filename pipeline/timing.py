"""Which moment a frame shows, and which frames are due at a wanted rate."""

import math

MAX_REORDER_S = 1.0
MAX_LEAD_S = 30.0
MIN_STEP_S = 0.002  # a camera's timestamps that are closer than this are no measure of time
ROUNDING_S = 0.002  # Matroska and FLV round timestamps to the millisecond


class FrameClock:
    """Turns timestamps that may be missing, repeat or jump back into ever rising seconds."""

    def __init__(self, *, live: bool = False) -> None:
        """A live one also knows that time cannot crawl, or leap ahead of our own."""
        self._least_step_s = MIN_STEP_S if live else 0.0
        self._most_lead_s = MAX_LEAD_S if live else math.inf
        self._origin_s: float | None = None
        self._last_s: float | None = None

    def read(self, stamp_s: float | None, step_s: float) -> float:
        """Seconds from the first frame. `step_s` is the best guess of the time since the last."""
        seconds = 0.0 if self._last_s is None else self._last_s + step_s
        if stamp_s is not None:
            told_s = -math.inf if self._origin_s is None else stamp_s - self._origin_s
            if not seconds - MAX_REORDER_S <= told_s <= seconds + self._most_lead_s:
                self._origin_s = stamp_s - seconds
            elif self._last_s is not None and told_s > self._last_s + self._least_step_s:
                seconds = told_s
        self._last_s = seconds
        return seconds


class FrameCounter:
    """Numbers frames from 0. Where damage took some out of a steady video, it skips theirs."""

    def __init__(self) -> None:
        self.index = -1
        self.skipped = 0
        self._last_s = 0.0
        self._steady = True

    def count(self, seconds: float, *, damaged: bool) -> int:
        steps = 1
        if self.index > 0 and self._steady:
            steps = max(1, round((seconds - self._last_s) * self.index / self._last_s))
            if steps > 1 and not damaged:  # a pause in a sound video: its rate varies
                self._steady, steps = False, 1
        self.index += steps
        self.skipped += steps - 1
        self._last_s = seconds
        return self.index


class Sampler:
    """Takes the first frame of each 1/fps seconds, or every frame if fps is None."""

    def __init__(self, fps: float | None) -> None:
        self._fps = fps
        self._last_slot = -1

    def set_fps(self, fps: float | None, now_s: float) -> None:
        if fps != self._fps:
            self._fps = fps
            self._last_slot = self._slot(now_s) - 1

    @property
    def next_due_s(self) -> float:
        return (self._last_slot + 1) / self._fps if self._fps else 0.0

    def would_be_due(self, seconds: float) -> bool:
        return self._fps is None or self._slot(seconds) > self._last_slot

    def is_due(self, seconds: float) -> bool:
        """As `would_be_due`, and takes the frame."""
        due, self._last_slot = self.would_be_due(seconds), self._slot(seconds)
        return due

    def pass_to(self, seconds: float) -> int:
        """How many frames were due up to then."""
        before = self._last_slot
        return self.is_due(seconds) and max(1, self._last_slot - before)

    def rest_s(self, seconds: float) -> float:
        """For how long after a frame that is taken no other is due, at least."""
        return (self._slot(seconds) + 1) / self._fps - seconds - 2 * ROUNDING_S if self._fps else 0

    def _slot(self, seconds: float) -> int:
        return int((seconds + ROUNDING_S) * (self._fps or 0))
