"""What a training job's caller and its workers tell each other."""

import time
from dataclasses import dataclass, field

from tinywatch.model.dataset import Sample
from tinywatch.model.errors import TinywatchError
from tinywatch.model.outcome import Loss, Step
from tinywatch.model.recipe import Recipe
from tinywatch.model.saved import AnyModel, Model
from tinywatch.workers.storage import RunFolder


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    samples: list[Sample]
    init: AnyModel | None
    folder: RunFolder | None
    """Without one, a lost worker means training anew in the time that is left."""
    called_s: float
    """When the caller started, by its machine's monotonic clock."""
    finishing_s: float
    """The time that is kept back for what follows training."""
    jpegs: dict[int, bytes] = field(default_factory=dict)
    """The samples' pictures by their marks, where they are not files."""


@dataclass(frozen=True)
class Fitted:
    float32: AnyModel
    int8: Model | None
    losses: tuple[Loss, ...]
    device: str


@dataclass
class News:
    attempts: int = 0
    alive: bool = False
    steps: list[Step] = field(default_factory=list)
    error: TinywatchError | None = None
    fitted: Fitted | None = None


class Board:
    """An actor beside the caller, which outlasts the workers."""

    def __init__(self) -> None:
        self._news = News()
        self._stopped = False
        self._values: dict[str, bytes] = {}

    def begin(self) -> int:
        """Numbers this start of the workers, from 1; 0 if they should not start."""
        if self._stopped:
            return 0
        self._news.attempts += 1
        return self._news.attempts

    def since_s(self, then_s: float) -> float:
        """By the caller's monotonic clock. Wall clocks jump, and differ between nodes."""
        return time.monotonic() - then_s

    def beat(self, step: Step | None) -> bool:
        """Returns whether to stop."""
        self._news.alive = True
        self._news.steps += [step] if step else []
        return self._stopped

    def end(self, outcome: Fitted | TinywatchError) -> None:
        if isinstance(outcome, Fitted):
            self._news.fitted = outcome
        elif not self._stopped:
            self._news.error = outcome
        self._stopped = True

    def stop(self) -> None:
        self._stopped = True

    def news(self) -> News:
        news, self._news = self._news, News(self._news.attempts)
        return news

    def set(self, key: str, value: bytes) -> None:
        self._values[key] = value

    def get(self, key: str) -> bytes | None:
        return self._values.get(key)
