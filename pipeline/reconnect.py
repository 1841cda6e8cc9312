"""The policy for a camera that fails: how long an attempt may take, and when the next comes."""

import random

FIRST_WAIT_S = 0.25
LONGEST_WAIT_S = 2.0
REFUSED_WAIT_S = 30 * 60.0  # cameras lock out an address that keeps trying a wrong password
SHORT_PATIENCE_S = 3.0
FIRST_PATIENCE_S = 8.0
LONG_PATIENCE_S = 30.0
LONG_EVERY = 10


class Attempts:
    """Most attempts are short, as a camera that comes back goes unseen while one hangs."""

    def __init__(self) -> None:
        self._failed = 0
        self._opened_in_s: float | None = None

    def succeeded(self, opened_in_s: float) -> None:
        self._failed, self._opened_in_s = 0, opened_in_s

    @property
    def patience_s(self) -> float:
        """Some cameras say nothing until their next keyframe, so now and then it is long."""
        if self._opened_in_s is None:
            if not self._failed:
                return FIRST_PATIENCE_S
            return LONG_PATIENCE_S if self._failed % LONG_EVERY == 1 else SHORT_PATIENCE_S
        if self._failed and not self._failed % LONG_EVERY:
            return LONG_PATIENCE_S
        return min(LONG_PATIENCE_S, max(SHORT_PATIENCE_S, 3 * self._opened_in_s))

    def failed(self, took_s: float, *, refused: bool) -> float:
        """The seconds to wait before the next attempt."""
        wait_s = min(LONGEST_WAIT_S, FIRST_WAIT_S * 2.0 ** min(self._failed, 10))
        self._failed += 1
        if refused:
            return REFUSED_WAIT_S
        return max(FIRST_WAIT_S / 2, wait_s - took_s) * random.uniform(0.5, 1.0)
