"""The policy of which stream worker gets a stream: the one that it leaves least full."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from heapq import heapify, heappop, heappush
from typing import Generic, TypeVar

FILES_PER_WORKER = 16
FULL = 0.9
"""Above this share of its cores, a worker gives up cameras."""
RELIEVED = 0.8
ROOMY = 0.7
"""A camera moves only to a worker that it leaves below this, so that it never moves back."""

W = TypeVar("W", int, str)


@dataclass(slots=True)
class Berth:
    """A worker's room and its load, in cores. Files take what cameras leave, and fill no worker."""

    cores: float = 1.0
    node: str = ""
    late: bool = False
    """Whether it still starts, or is slow to report. It is used when the others are not roomy."""
    camera_cores: float = 0.0
    file_cores: float = 0.0
    files: int = 0

    @property
    def fill(self) -> float:
        return self.camera_cores / self.cores

    def add(self, live: bool, cost_cores: float) -> None:
        if live:
            self.camera_cores += cost_cores
        else:
            self.file_cores += cost_cores
            self.files += 1

    def rank(self, live: bool) -> tuple[float, float]:
        load = self.camera_cores if live else self.camera_cores + self.file_cores
        return load / self.cores + ROOMY * self.late, -self.cores


class Placement(Generic[W]):
    """A camera always gets a place, if there is a worker."""

    def __init__(self, berths: Mapping[W, Berth], most_files: int = FILES_PER_WORKER) -> None:
        self._berths: Mapping[W, Berth] = berths
        self._most_files = most_files
        self._heaps: dict[bool, list[tuple[tuple[float, float], W]]] = {}
        for live in True, False:
            self._heaps[live] = [(berth.rank(live), one) for one, berth in berths.items()]
            heapify(self._heaps[live])

    def place(self, live: bool, cost_cores: float, avoid: Collection[str] = ()) -> W | None:
        """None if the stream has to wait. `avoid` names nodes."""
        if (worker := self._emptiest(live, avoid)) is not None:
            self._berths[worker].add(live, cost_cores)
        return worker

    def relieve(self, worker: W, cameras: Iterable[tuple[float, str]]) -> dict[str, W]:
        """New places for some of a full worker's cameras, which come with their costs."""
        berth, moves = self._berths[worker], {}
        for cost_cores, name in sorted(cameras, reverse=True):  # so that few move
            if berth.fill <= RELIEVED or (other := self._emptiest(True, ())) is None:
                break
            there = self._berths[other]
            if not there.late and there.fill + cost_cores / there.cores <= ROOMY:
                there.add(True, cost_cores)
                berth.add(True, -cost_cores)
                moves[name] = other
        return moves

    def _emptiest(self, live: bool, avoid: Collection[str]) -> W | None:
        heap, passed, found = self._heaps[live], [], None
        while heap and found is None:
            rank, worker = heap[0]
            berth = self._berths[worker]
            if not live and berth.files >= self._most_files:
                heappop(heap)
            elif rank < (now := berth.rank(live)):  # it has got more since it was put in
                heappop(heap)
                heappush(heap, (now, worker))
            elif berth.node in avoid:
                passed.append(heappop(heap))
            else:
                found = worker
        for entry in passed:
            heappush(heap, entry)
        return found
