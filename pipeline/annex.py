"""A detector's second process, for slow models, which gets the CPU only when fast ones leave it.

It starts with the first slow chunk, and ends when none has come for a while.
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection

import psutil

from tinywatch.model.engine import Device
from tinywatch.model.errors import TinywatchError
from tinywatch.model.reference import SLOW_MODEL_BYTES
from tinywatch.pipeline.detector import Answer, Detector, Request
from tinywatch.pipeline.dispatch import SLOW
from tinywatch.pipeline.store import Store

NICENESS = 10
IDLE_S = 900.0


def yield_to_streams() -> None:
    """Gives this process, with the threads that it has, a low priority."""
    lower = min(19, os.nice(0) + NICENESS)
    for thread in psutil.Process().threads():
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, thread.id, lower)


class Annex:
    """For one thread."""

    def __init__(self, redis_url: str, device: Device) -> None:
        self._settings = redis_url, device
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    def detect(self, chunk: Sequence[Request]) -> Answer:
        """Raises TinywatchError if the process fails. The next call starts another."""
        if self._running and self._running[0].poll() is not None:
            self._stop()
        _, channel = self._running = self._running or self._start()
        with suppress(EOFError, OSError):
            channel.send(chunk)
            if channel.poll(SLOW.first_answer_s):
                answer: Answer = channel.recv()
                return answer
        self._stop()
        raise TinywatchError("its process for slow models died or hung")

    def _start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        if psutil.virtual_memory().available < SLOW_MODEL_BYTES:
            raise TinywatchError("its node has too little free memory for a slow model")
        ours, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]
            )
        ours.send(self._settings)
        return process, ours

    def _stop(self) -> None:
        assert self._running
        (process, channel), self._running = self._running, None
        with process, channel:
            process.kill()


def _serve(channel: Connection) -> None:
    yield_to_streams()
    with suppress(EOFError, OSError):
        redis_url, device = channel.recv()
        detector = Detector(Store(redis_url).get_model, device, cached_models=1)
        while channel.poll(IDLE_S):
            channel.send(detector.detect(channel.recv()))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
