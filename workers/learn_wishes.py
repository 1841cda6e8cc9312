"""What a caller of `learn` asks for."""

import time
from dataclasses import dataclass, field

from tinywatch.model.framing import Framing

SHUTDOWN_S = 6.0


@dataclass(frozen=True)
class Wishes:
    classes: tuple[str, ...]
    """Empty for those that the teacher finds often."""
    arch: str | None
    seconds: float
    epochs: float | None
    seed: int
    started_s: float = field(default_factory=time.monotonic)
    framing: Framing = field(default_factory=Framing)

    @property
    def left_s(self) -> float:
        return self.started_s + self.seconds - SHUTDOWN_S - time.monotonic()

    @property
    def share_done(self) -> float:
        return min(1.0, (time.monotonic() - self.started_s) / self.seconds)
