"""The policy of which stream worker gets a stream."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

FILES_PER_WORKER = 16

W = TypeVar("W")


class Placement(Generic[W]):
    """Evens out the workers' cameras, and their files. A camera always gets a place."""

    def __init__(
        self,
        workers: Sequence[W],
        running: Iterable[tuple[W, bool]],
        most_files: int = FILES_PER_WORKER,
    ) -> None:
        """`running` has each stream's worker, and whether it is live."""
        self._workers = workers
        self._loads = Counter(running)
        self._most_files = most_files

    def place(self, live: bool) -> W | None:
        """None if the stream has to wait."""
        worker = min(self._workers, key=lambda one: self._loads[one, live], default=None)
        if worker is None or (not live and self._loads[worker, live] >= self._most_files):
            return None
        self._loads[worker, live] += 1
        return worker
