"""The policy of `learn`: which stretch is held out, which frames to ask about, and when to stop."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import TypeVar

from tinywatch.model.layout import FAST, MOBILENET
from tinywatch.model.learning.gate import MIN_HELD_EXAMPLES, Verdict
from tinywatch.model.learning.lesson import Lesson, View
from tinywatch.model.learning.scenes import by_variety

HELD_SHARE = 0.25
ENOUGH_HELD_S = 10.0  # from here on, the share falls
LEAST_HELD_SHARE = 0.1
MOST_HELD_SHARE = 1 / 3
EXAMPLES_TO_HOLD = 3 * MIN_HELD_EXAMPLES  # as they come in bunches
GAP_S = 1.0  # between what is trained on and what is held out
GAP_SHARE = 0.02
RISE = 0.01
NOTHING_TO_GAIN = 0.985
NOTHING_TO_MINE = 0.995
CHEAP_TRIES = 2

Item = TypeVar("Item")


@dataclass(frozen=True)
class Split:
    """For each source, when its training stretch ends and its held-out one begins."""

    edges_s: Mapping[str, tuple[float, float]]

    @classmethod
    def of(cls, reels: Iterable[Sequence[View]], least_share: float = 0.0) -> "Split":
        edges_s = {}
        for views in filter(None, reels):
            last_s = views[-1].at_s
            length_s = last_s - views[0].at_s
            held_s = min(HELD_SHARE * length_s, max(ENOUGH_HELD_S, LEAST_HELD_SHARE * length_s))
            held_s = max(held_s, least_share * length_s)
            gap_s = min(GAP_S, GAP_SHARE * length_s)
            edges_s[views[0].source] = last_s - held_s - gap_s, last_s - held_s
        return cls(edges_s)

    def trains_on(self, view: View) -> bool:
        return view.source in self.edges_s and view.at_s < self.edges_s[view.source][0]

    def holds_out(self, view: View) -> bool:
        return view.source in self.edges_s and view.at_s >= self.edges_s[view.source][1]


def share_to_hold(examples: int) -> float:
    """From those of the rarest class in the rest of the footage: a quiet scene needs longer."""
    return min(MOST_HELD_SHARE, EXAMPLES_TO_HOLD / (examples + EXAMPLES_TO_HOLD))


def varied(views: Sequence[View], labelled: Sequence[Lesson]) -> Iterator[View]:
    taken = [lesson.view.thumbnail for lesson in labelled]
    return (views[index] for index in by_variety([view.thumbnail for view in views], taken))


def evenly(items: Sequence[Item]) -> list[Item]:
    """All of them, in an order of which every beginning is spread over the whole."""
    bits = len(items).bit_length()
    inner = sorted(range(len(items) - 1), key=lambda place: f"{place:0{bits}b}"[::-1])
    return [*items[-1:], *(items[place] for place in inner)]


def in_turns(*orders: Iterable[Item]) -> Iterator[Item]:
    return (item for item in chain.from_iterable(zip_longest(*orders)) if item is not None)


def next_arch(arch: str, verdicts: Sequence[Verdict], *, is_last: bool) -> str:
    """The ImageNet backbone costs more, so it is for when the cheapest student has missed."""
    missed = bool(verdicts) and not verdicts[-1].passed and not verdicts[-1].lacking
    tried = len(verdicts) >= CHEAP_TRIES or is_last
    return MOBILENET if arch == FAST and missed and tried else arch


def is_done(
    verdicts: Sequence[Verdict], *, live: bool, learned_all: bool, checked_all: bool, may_grow: bool
) -> bool:
    """Whether more time would be wasted.

    `learned_all` and `checked_all` say that no frame is left to train on, and none to hold out.
    """
    latest, *before = reversed(verdicts)
    if latest.lacking:
        unchecked = any(one.held_examples < MIN_HELD_EXAMPLES for one in latest.classes)
        return learned_all or (unchecked and checked_all)
    if not before:
        return latest.passed and latest.agreement >= NOTHING_TO_MINE
    rising = latest.agreement >= before[0].agreement + RISE
    if latest.passed:
        return latest.agreement >= NOTHING_TO_GAIN or (not rising and (live or learned_all))
    return learned_all and not rising and not may_grow
