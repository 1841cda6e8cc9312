"""How far a camera's reader has fallen behind, and whose turn it is to decode."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from heapq import heappop, heappush
from itertools import count

from tinywatch.pipeline.timing import MIN_STEP_S

MAX_BACKLOG_S = 0.3
MAX_GRACE_S, GRACE_FOR_S = 1.0, 3.0
HEAD_START_S = 0.5
MAX_STEP_S = 1.0
SHORTEST_UNKNOWN_STEP_S = 1 / 60
AT_ONCE = nullcontext()


class Backlog:
    """Estimates the seconds of video that wait unread in the socket.

    It grows by our own work and shrinks by the video that we get through. Holding timestamps
    against our clock would instead blame us for a camera's drift and a network's pauses.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self._latest_s: float | None = None
        self._step_s = self._grace_s = self._grace_until_s = 0.0

    @property
    def is_timed(self) -> bool:
        """Whether the camera's timestamps are of any use."""
        return self._step_s >= MIN_STEP_S

    def is_behind(self, now_s: float) -> bool:
        return self.seconds > MAX_BACKLOG_S + self._grace_s * (now_s < self._grace_until_s)

    def forgive(self, from_s: float, to_s: float) -> None:
        """Catching up after a rest is no overload, and what follows it matters most."""
        self._grace_s, self._grace_until_s = min(to_s - from_s, MAX_GRACE_S), from_s + GRACE_FOR_S

    def observe(self, stamp_s: float | None, worked_s: float, waited_s: float) -> None:
        """Takes a packet, the time spent on the one before, and then the time to read this one."""
        if stamp_s is not None:
            step_s = MAX_STEP_S if self._latest_s is None else stamp_s - self._latest_s
            if abs(step_s) < MAX_STEP_S:  # smoothed, as B-frames come out of order
                self._step_s += (max(step_s, 0) - self._step_s) * (0.1 if self._step_s else 1)
            if not -MAX_STEP_S < step_s < 0:
                self._latest_s = stamp_s
        if not self.is_timed:
            change_s = worked_s - waited_s - SHORTEST_UNKNOWN_STEP_S
        else:
            # A short read may be a wait for the CPU. A long one is a wait for the camera.
            change_s = worked_s + min(waited_s, self._step_s / 2) - self._step_s
        self.seconds = 0.0 if waited_s > MAX_STEP_S else max(0.0, self.seconds + change_s)


class Turns:
    """Lets as many readers decode at once as there are cores.

    The system shares the CPU by thread, so a hundred busy readers would starve the detectors.
    A semaphore would let a reader that is running overtake those that sleep.
    """

    def __init__(self, cores: int) -> None:
        self._lock = threading.Lock()
        self._cores = self._free = cores
        self._line: list[tuple[float, int, threading.Lock]] = []
        self._numbers = count()
        self.cameras = False
        """Whether the worker has a camera that is connected."""
        self._files = threading.Lock()
        self._playing: set[object] = set()

    @contextmanager
    def turn(self, served: float) -> Iterator[None]:
        """In the order of asking, with a head start for those that have had less than others.

        `served` is the share of its wanted rate that the stream has had lately.
        """
        ticket = threading.Lock()
        with self._lock:
            if self._free:
                self._free -= 1
            else:
                ticket.acquire()
                place_s = time.monotonic() + HEAD_START_S * min(served, 1.0)
                heappush(self._line, (place_s, next(self._numbers), ticket))
        ticket.acquire()
        try:
            yield
        finally:
            with self._lock:
                if self._line:
                    heappop(self._line)[2].release()
                else:
                    self._free += 1

    @contextmanager
    def playing(self) -> Iterator[int]:
        """For as long as a file is read. Yields the cores that it can count on."""
        self._playing.add(file := object())
        try:
            yield 1 if self.cameras else self._cores // len(self._playing)
        finally:
            self._playing.remove(file)

    def file_turn(self) -> AbstractContextManager[None]:
        """Beside cameras, all files together count as one reader."""
        return self._shared_turn() if self.cameras else AT_ONCE

    @contextmanager
    def _shared_turn(self) -> Iterator[None]:
        with self._files, self.turn(1.0):
            yield
