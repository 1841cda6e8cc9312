"""How far a camera's reader has fallen behind, and whose turn it is to decode."""

import threading
from collections import deque

from tinywatch.pipeline.timing import MIN_STEP_S

MAX_STEP_S = 1.0
SHORTEST_UNKNOWN_STEP_S = 1 / 60


class Backlog:
    """Estimates the seconds of video that wait unread in the socket.

    It grows by our own work and shrinks by the video that we get through. Holding timestamps
    against our clock would instead blame us for a camera's drift and a network's pauses.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self._latest_s: float | None = None
        self._step_s = 0.0

    @property
    def is_timed(self) -> bool:
        """Whether the camera's timestamps are of any use."""
        return self._step_s >= MIN_STEP_S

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
    """Lets as many readers decode at once as there are cores, in the order in which they ask.

    The system shares the CPU by thread, so a hundred busy readers would starve the detectors.
    A semaphore would let a reader that is running overtake those that sleep.
    """

    def __init__(self, cores: int) -> None:
        self._lock = threading.Lock()
        self._free = cores
        self._line: deque[threading.Lock] = deque()
        self.cameras = False
        """Whether the worker has a camera that is connected."""
        self.files = threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            self._line.append(ticket := threading.Lock())
            ticket.acquire()
        ticket.acquire()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            if self._line:
                self._line.popleft().release()
            else:
                self._free += 1


class FileTurn:
    """One file's place in the turns. Beside cameras, all files together count as one reader."""

    def __init__(self, turns: Turns) -> None:
        self._turns = turns
        self._taken = False

    def __enter__(self) -> None:
        self._taken = self._turns.cameras
        if self._taken:
            self._turns.files.acquire()
            self._turns.__enter__()

    def __exit__(self, *_: object) -> None:
        if self._taken:
            self._turns.__exit__()
            self._turns.files.release()
