"""Which moment a frame shows, and which frames are due at a wanted rate."""

MAX_REORDER_S = 1.0
ROUNDING_S = 0.002  # Matroska and FLV round timestamps to the millisecond


class FrameClock:
    """Turns timestamps that may be missing, repeat or jump back into ever rising seconds."""

    def __init__(self) -> None:
        self._origin_s: float | None = None
        self._last_s: float | None = None

    def read(self, stamp_s: float | None, step_s: float) -> float:
        """Seconds from the first frame. `step_s` is the best guess of the time since the last."""
        seconds = 0.0 if self._last_s is None else self._last_s + step_s
        if stamp_s is not None:
            if self._origin_s is None or stamp_s - self._origin_s < seconds - MAX_REORDER_S:
                self._origin_s = stamp_s - seconds
            elif self._last_s is not None and stamp_s - self._origin_s > self._last_s:
                seconds = stamp_s - self._origin_s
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

    def is_due(self, seconds: float) -> bool:
        if self._fps is None:
            return True
        slot = int((seconds + ROUNDING_S) * self._fps)
        due, self._last_slot = slot > self._last_slot, slot
        return due
