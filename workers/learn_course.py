"""The rounds of `learn`: label, train while the teacher goes on, judge, and mine."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from ray.exceptions import RayError

from tinywatch.model.decoding import Query
from tinywatch.model.errors import TinywatchError
from tinywatch.model.layout import FAST
from tinywatch.model.learning.gate import common_classes, count_examples
from tinywatch.model.learning.lesson import Lesson, View
from tinywatch.model.learning.mining import DOUBTFUL, doubts, most_doubtful
from tinywatch.model.selection import detect_all
from tinywatch.pipeline.learning.library import Library
from tinywatch.pipeline.learning.study import MAX_EPOCHS, Examined, Round
from tinywatch.pipeline.learning.syllabus import (
    RISE,
    Split,
    evenly,
    in_turns,
    is_done,
    next_arch,
    share_to_hold,
    varied,
)
from tinywatch.pipeline.learning.viewing import canvases
from tinywatch.workers.cluster import explain
from tinywatch.workers.learn_round import examine_fitted, fit_student
from tinywatch.workers.learn_wishes import Wishes
from tinywatch.workers.teachers import Teachers
from tinywatch.workers.train_board import Fitted
from tinywatch.workers.train_nodes import Places

log = logging.getLogger(__name__)

# Shares of the time.
FIRST_LABELLING = 0.2
ROUND = 0.16
MINING = 0.08
LAST_ROUND = 2.2 * ROUND + MINING  # with less left, there is no time for two
LEAST_ROUND_S = 45.0  # starting and exporting take a third of that
JUDGING_S = 10.0
FIRST_LESSONS = 300
MINED_LESSONS = 150
HELD_LESSONS = 48
LAST_HELD_LESSONS = 120
LEAST_LESSONS = 6
ROUNDS_OF_EPOCHS = 3
REFRESH_S = 5.0
POLL_S = 0.5


@dataclass(frozen=True, eq=False)
class Attempt:
    number: int
    round: Round
    fitted: Fitted
    examined: Examined


class Course:
    def __init__(
        self,
        wishes: Wishes,
        library: Library,
        teachers: Teachers,
        places: Places,
        scratch: Path,
        tell: Callable[[str], None],
    ) -> None:
        self._wishes = wishes
        self._library = library
        self._teachers = teachers
        self._places = places
        self._scratch = scratch
        self._tell = tell
        self._split = Split({})
        self._held_share = 0.0
        self._mined: list[View] = []
        self._judging_s = JUDGING_S
        self.classes = self.chosen_classes = wishes.classes
        self.attempts: list[Attempt] = []

    def lessons(self) -> tuple[list[Lesson], list[Lesson]]:
        """Those to train on, and those that are held out, in order of time."""
        known = sorted(self._teachers.lessons.values(), key=lambda one: one.view.at_s)
        parts = self._split.trains_on, self._split.holds_out
        training, held = ([one for one in known if is_in(one.view)] for is_in in parts)
        return training, held

    def run(self) -> Attempt | None:
        """The best student, if there was anything to train on."""
        try:
            self._run_rounds()
        except (TinywatchError, RayError, KeyboardInterrupt) as error:
            if not self.attempts:
                raise
            cause = "it was stopped" if isinstance(error, KeyboardInterrupt) else explain(error)
            log.warning("Keeping the best student so far, as a round did not end: %s", cause)
        return self._best() if self.attempts else None

    def _run_rounds(self) -> None:
        wishes, arch = self._wishes, self._wishes.arch or FAST
        self._gather(FIRST_LABELLING, FIRST_LESSONS)
        while self._find_examples():
            verdicts = [attempt.examined.verdict for attempt in self.attempts]
            is_last = wishes.left_s < max(LAST_ROUND * wishes.seconds, 2.2 * LEAST_ROUND_S)
            is_last = len(verdicts) + 1 == ROUNDS_OF_EPOCHS if wishes.epochs else is_last
            arch = wishes.arch or next_arch(arch, verdicts, is_last=is_last)
            self.attempts.append(self._attempt(arch, is_last))
            verdicts.append(verdict := self.attempts[-1].examined.verdict)
            state = "passes" if verdict.passed else "does not pass"
            log.info("Round %d: agreement %.3f, which %s", len(verdicts), verdict.agreement, state)
            live, may_grow = self._library.is_live, arch == FAST and not wishes.arch
            trained = len(self.attempts[-1].round.training) == len(self.lessons()[0])
            learned_all = trained and not live and not self._unseen(self._split.trains_on)
            checked_all = not live and not self._unseen(self._split.holds_out)
            if is_last or is_done(
                verdicts,
                live=live,
                learned_all=learned_all,
                checked_all=checked_all,
                may_grow=may_grow,
            ):
                break
            self._mine(self.attempts[-1].examined)
            self._gather(MINING, MINED_LESSONS)

    def _find_examples(self) -> bool:
        """Labels on until there is something to train on. False if there never is."""
        while True:
            training, _ = self.lessons()
            self.classes = self._wishes.classes or common_classes(training)
            counts = count_examples(training)
            if len(training) >= LEAST_LESSONS and any(counts[c.casefold()] for c in self.classes):
                if not self.attempts:  # later, it could take in frames that were trained on
                    self._hold_enough(min(counts[name.casefold()] for name in self.classes))
                return True
            more = self._library.is_live or self._unseen(self._split.trains_on)
            if not more or self._wishes.left_s < LEAST_ROUND_S / 2:
                return False
            self._gather(MINING, MINED_LESSONS)

    def _hold_enough(self, examples: int) -> None:
        self._held_share = share_to_hold(examples)
        self._divide()
        counts = count_examples(self.lessons()[0])
        if not any(counts[name.casefold()] for name in self.classes):
            self._held_share = 0.0
            self._divide()

    def _gather(self, share: float, most: int) -> None:
        """A camera's frames keep coming, so the choice is made anew every few seconds."""
        teachers, until_s = self._teachers, time.monotonic() + share * self._wishes.seconds
        enough = len(teachers.lessons) + most
        while (now_s := time.monotonic()) < until_s:
            self._divide()
            stop_s = min(until_s, now_s + REFRESH_S) if self._library.is_live else until_s
            lessons = islice(self._to_train(), max(0, enough - len(teachers.lessons)))
            teachers.label(lessons, lambda: self._labelling() < stop_s)  # noqa: B023
            if not self._library.is_live:
                break
            time.sleep(max(0, stop_s - time.monotonic()))
        self._divide()

    def _divide(self) -> None:
        self._split = Split.of((reel.views for reel in self._library.reels), self._held_share)

    def _labelling(self, beside: str = "") -> float:
        self._tell(f"{beside}{len(self._teachers.lessons):,} frames labelled")
        return time.monotonic()

    def _attempt(self, arch: str, is_last: bool) -> Attempt:
        wishes, number = self._wishes, len(self.attempts) + 1
        left_s = max(wishes.left_s - self._judging_s, LEAST_ROUND_S / 2)
        seconds = left_s if is_last else max(ROUND * wishes.seconds, LEAST_ROUND_S)
        earlier = self.attempts[-1].examined.student if self.attempts else None
        round_ = Round(
            self.lessons()[0],
            (),
            self.classes,
            arch,
            earlier if earlier and earlier.arch == arch else None,
            math.inf if wishes.epochs else seconds,
            wishes.epochs or MAX_EPOCHS,
            wishes.seed + number,
            framing=wishes.framing,
        )
        places, scratch = self._places, self._scratch / f"round-{number}"
        stop, doing = threading.Event(), f"round {number}, training {arch}, "

        def go_on() -> bool:
            return bool(self._labelling(doing)) and not training.done()

        with ThreadPoolExecutor(1) as thread:
            training = thread.submit(fit_student, round_, places, scratch, stop)
            try:
                resting, views = places.workers * places.cpus, self._beside_training(is_last)
                while go_on():
                    self._teachers.label(views, go_on, resting)
                    wait([training], POLL_S)
                    views = self._to_hold(LAST_HELD_LESSONS) if self._library.is_live else views
            finally:
                stop.set()
                while not training.done():  # it must not call Ray once that is gone
                    with suppress(KeyboardInterrupt):
                        wait([training])
        fitted = training.result()
        # However short the round was, the gate needs some frames.
        self._teachers.label(self._to_hold(LEAST_LESSONS), lambda: True)
        round_ = replace(round_, held=self.lessons()[1])
        started_s, examined = time.monotonic(), examine_fitted(round_, fitted)
        # The last round has more frames to be judged on, and a rival.
        self._judging_s = max(JUDGING_S, 4 * (time.monotonic() - started_s))
        return Attempt(number, round_, fitted, examined)

    def _beside_training(self, is_last: bool) -> Iterator[View]:
        if is_last:
            return self._to_hold(LAST_HELD_LESSONS)
        return chain(self._to_hold(HELD_LESSONS), islice(self._to_train(), MINED_LESSONS))

    def _to_hold(self, enough: int) -> Iterator[View]:
        """Evenly over the time, as a choice by variety or by doubt would bias the gate."""
        views = [view for reel in self._library.reels for view in reel.views]
        held = evenly([view for view in views if self._split.holds_out(view)])
        unseen = (view for view in held if not self._teachers.has_seen(view))
        return islice(unseen, max(0, enough - len(self.lessons()[1])))

    def _to_train(self) -> Iterator[View]:
        mined = (view for view in self._mined if not self._teachers.has_seen(view))
        return in_turns(mined, varied(self._unseen(self._split.trains_on), self.lessons()[0]))

    def _unseen(self, is_in: Callable[[View], bool]) -> list[View]:
        views = (view for reel in self._library.reels for view in reel.views)
        return [view for view in views if is_in(view) and not self._teachers.has_seen(view)]

    def _mine(self, examined: Examined) -> None:
        self._tell("mining")
        student = examined.student
        self._divide()
        views = [v for reel in self._library.reels for v in reel.views if self._split.trains_on(v)]
        pictures = canvases([view.jpeg for view in views], student)
        found = detect_all(student, pictures, Query(DOUBTFUL[0] * min(student.min_scores)))
        counts = doubts(views, found, student.min_scores)
        unseen = [
            count * (not self._teachers.has_seen(view))
            for view, count in zip(views, counts, strict=True)
        ]
        self._mined = most_doubtful(views, unseen)

    def _best(self) -> Attempt:
        *earlier, last = self.attempts
        if not earlier:
            return last
        # The earlier one was judged on fewer frames, so it is judged again.
        other = max(earlier, key=lambda one: one.examined.verdict.agreement)
        round_ = replace(other.round, held=last.round.held)
        again = Attempt(other.number, round_, other.fitted, examine_fitted(round_, other.fitted))

        def merit(attempt: Attempt) -> tuple[bool, float]:
            verdict = attempt.examined.verdict  # of two that are as good, the later has seen more
            return verdict.passed, verdict.agreement + RISE * (attempt is last)

        return max(last, again, key=merit)
