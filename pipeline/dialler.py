"""Opening a source by the policy in `reconnect`, with a patient attempt beside the short ones."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from av.codec.hwaccel import HWAccel

from tinywatch.pipeline.container import NoAnswerError, RefusedError
from tinywatch.pipeline.reconnect import LONG_PATIENCE_S
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.video import Video


class Dialler:
    """A camera that comes back goes unseen while an attempt hangs, so attempts are short.

    But some cameras say nothing until their next keyframe, or take long to wake. So once one has
    not answered in time, a long attempt runs in the background too, and the first to connect wins.
    """

    def __init__(self, source: Source, accel: Callable[[], HWAccel | None] = lambda: None) -> None:
        self._accel = accel
        self._source = source
        self._patient: Future[tuple[Video, float]] | None = None

    def open(self, patience_s: float) -> tuple[Video, float]:
        """The video, and the seconds that it took to open. Raises VideoError."""
        if self._patient and self._patient.done():
            patient, self._patient = self._patient, None
            if isinstance(patient.exception(), RefusedError | None):
                return patient.result()
        try:
            opened = self._open(patience_s)
        except NoAnswerError:
            if not self._patient:
                self._patient = Future()
                threading.Thread(target=self._wait, args=(self._patient,), daemon=True).start()
            raise
        self.close()
        return opened

    def close(self) -> None:
        """Gives up the long attempt. Nobody reads its video, so any thread may close that."""
        if self._patient:
            self._patient.add_done_callback(_hang_up)
            self._patient = None

    def _open(self, patience_s: float) -> tuple[Video, float]:
        accel = self._accel()
        started_s = time.monotonic()
        return Video(self._source, patience_s, accel), time.monotonic() - started_s

    def _wait(self, outcome: "Future[tuple[Video, float]]") -> None:
        try:
            outcome.set_result(self._open(LONG_PATIENCE_S))
        except Exception as error:
            outcome.set_exception(error)


def _hang_up(attempt: "Future[tuple[Video, float]]") -> None:
    if not attempt.exception():
        attempt.result()[0].close()
