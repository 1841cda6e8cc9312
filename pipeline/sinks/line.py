"""The policy of a sink: which event to try next, and when.

Events go in order, and wait while the receiver is away. An event that keeps failing may be at
fault itself, so right after one of its failures a later one is tried. If that gets through, the
first is set aside, and tried again only when nothing else waits.
"""

import math
from dataclasses import dataclass
from operator import attrgetter
from typing import Generic, Literal, NamedTuple, TypeVar

FIRST_WAIT_S = 0.5
LONGEST_WAIT_S = 30.0
LONGEST_ASIDE_S = 600.0
PROBE_WAIT_S = 1.0
MOST_WAITING = 100  # the rest of a backlog stays in Redis
MOST_ASIDE = 100
DOUBTS = {"failed": 2, "silent": 1}
SUSPECT_AT = 6

Item = TypeVar("Item")


class Outcome(NamedTuple):
    """Of one try. `away` says nothing about the event; `failed` and `silent` may be its fault."""

    result: Literal["delivered", "rejected", "failed", "silent", "away"]
    detail: str
    """For people. It holds no secret."""
    retry_after_s: float = 0.0
    whole: bool = True
    """False if the event arrived, and its picture was refused."""

    @property
    def ok(self) -> bool:
        return self.result == "delivered" and self.whole

    @property
    def final(self) -> bool:
        return self.result in ("delivered", "rejected")


@dataclass(eq=False)
class Held(Generic[Item]):
    item: Item
    stored_s: float
    tries: int = 0
    doubt: int = 0
    overtaken: bool = False
    due_s: float = 0.0
    """Once it is set aside."""


def back_off_s(failures: int, longest_s: float = LONGEST_WAIT_S) -> float:
    return min(longest_s, FIRST_WAIT_S * 2.0 ** min(failures - 1, 20))


class Line(Generic[Item]):
    def __init__(self, max_age_s: float) -> None:
        self.waiting: list[Held[Item]] = []
        self.aside: list[Held[Item]] = []
        self._max_age_s = max_age_s
        self._probe: Held[Item] | None = None
        self._failures = 0
        self._due_s = self._asked_s = -math.inf
        self._probe_s = math.inf

    @property
    def has_room(self) -> bool:
        return len(self.waiting) < MOST_WAITING

    def add(self, item: Item, stored_s: float) -> None:
        self.waiting.append(Held(item, stored_s))

    def wake(self) -> None:
        """The receiver is known to be back."""
        self._due_s = -math.inf

    def give_up(self, now_s: float) -> list[Item]:
        """Takes out what is too old, and the oldest of too many that are set aside."""
        gone = self.aside[:-MOST_ASIDE]
        kept = self.aside[-MOST_ASIDE:] + self.waiting
        gone += [one for one in kept if now_s - one.stored_s > self._max_age_s]
        for one in gone:
            self._remove(one)
        return [one.item for one in gone]

    def next(self) -> tuple[Held[Item] | None, float]:
        """The event to try next, and when."""
        if self._probe:
            return self._probe, self._asked_s
        if self.waiting:
            untried = not self.waiting[-1].tries
            due_s = min(self._due_s, self._probe_s) if untried else self._due_s
            return self.waiting[0], max(due_s, self._asked_s)
        first = min(self.aside, key=attrgetter("due_s"), default=None)
        return first, max(first.due_s, self._asked_s) if first else math.inf

    def report(self, held: Held[Item], outcome: Outcome, now_s: float) -> None:
        self._probe = None
        self._asked_s = now_s + outcome.retry_after_s
        held.tries += 1
        if outcome.final:
            if held in self.waiting:
                place = self.waiting.index(held)
                for number, one in enumerate(self.waiting):
                    one.tries, one.overtaken = 0, one.overtaken or number < place
                self._failures, self._due_s = 0, now_s
            self._remove(held)
        elif held in self.aside or (held.overtaken and outcome.result in DOUBTS):
            self._remove(held)
            self.aside = sorted([*self.aside, held], key=attrgetter("stored_s"))
            held.due_s = now_s + back_off_s(held.tries + 2, LONGEST_ASIDE_S)
        elif held is self.waiting[0]:
            self._failures += 1
            self._due_s, self._probe_s = now_s + back_off_s(self._failures), math.inf
            held.doubt = held.doubt + DOUBTS[outcome.result] if outcome.result in DOUBTS else 0
            if held.doubt >= SUSPECT_AT and not outcome.retry_after_s:
                self._probe = min(self.waiting[1:], key=attrgetter("tries"), default=None)
                if outcome.result == "failed":
                    self._probe_s = now_s + PROBE_WAIT_S

    def _remove(self, held: Held[Item]) -> None:
        (self.aside if held in self.aside else self.waiting).remove(held)
        if held is self._probe:
            self._probe = None
