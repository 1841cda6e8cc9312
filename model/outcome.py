"""What training reports, in records that a caller can read without importing torch."""

from dataclasses import dataclass
from typing import NamedTuple

MAX_INT8_COST = 0.01


class Loss(NamedTuple):
    """A point of the curve: the mean since the one before, for each matched anchor."""

    epochs: float
    classes: float
    boxes: float


@dataclass(frozen=True)
class Step:
    done: float
    """The share of the run that is over, 0 to 1."""
    epochs: float
    loss: float


@dataclass(frozen=True)
class Scores:
    """AP50 on held-out pictures, through the CPU engine. None if they hold no box."""

    float32: float | None
    int8: float | None

    @property
    def int8_holds(self) -> bool:
        if self.float32 is None or self.int8 is None:
            return False
        return self.float32 - self.int8 < MAX_INT8_COST
