"""The policy for a camera that fails: how long an attempt may take, and when the next comes."""

import random

FIRST_WAIT_S = 0.25
LONGEST_WAIT_S = 2.0
REFUSED_WAIT_S = 30 * 60.0  # cameras lock out an address that keeps trying a wrong password
SHORT_PATIENCE_S = 3.0
FIRST_PATIENCE_S = 8.0
LONG_PATIENCE_S = 30.0
STEADY_AFTER_S = 3.0


class Attempts:
    def __init__(self) -> None:
        self.patience_s = FIRST_PATIENCE_S
        self._usual_patience_s = SHORT_PATIENCE_S
        self._failed = 0

    def succeeded(self, opened_in_s: float) -> None:
        self._usual_patience_s = min(LONG_PATIENCE_S, max(SHORT_PATIENCE_S, 2 * opened_in_s))

    def failed(self, took_s: float, *, gave_pictures: bool = False, refused: bool = False) -> float:
        """The seconds to wait before the next attempt."""
        self.patience_s = self._usual_patience_s
        if gave_pictures and took_s >= STEADY_AFTER_S:  # else it flaps, and would flood the events
            self._failed = 0
        wait_s = min(LONGEST_WAIT_S, FIRST_WAIT_S * 2.0 ** min(self._failed, 10))
        self._failed += 1
        if refused:
            return REFUSED_WAIT_S
        return max(FIRST_WAIT_S / 2, wait_s - took_s) * random.uniform(0.5, 1.0)
