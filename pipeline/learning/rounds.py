"""The service's rounds of training: starting those that are due, and promoting their students."""

import hashlib
import logging
import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from tinywatch.model.errors import TinywatchError
from tinywatch.model.framing import Framing
from tinywatch.model.learning.gate import common_classes, other_classes, what_is_lacking
from tinywatch.model.learning.lesson import Lesson, decode_jpeg
from tinywatch.model.learning.veto import vetoed
from tinywatch.model.saved import Model, from_bytes
from tinywatch.pipeline.learning import budget, curriculum
from tinywatch.pipeline.learning.apprentice import vetoes_of
from tinywatch.pipeline.learning.records import Phase, read_marks
from tinywatch.pipeline.learning.shelf import Shelf
from tinywatch.pipeline.learning.study import Examined, Round
from tinywatch.pipeline.service.catalog import Catalog
from tinywatch.pipeline.service.models import ModelFile
from tinywatch.pipeline.service.resolving import Resolved

log = logging.getLogger(__name__)

ROUND_MINUTES = 3.0
LOOK_AGAIN_S = 4  # of new frames, when footage was lacking
RETRY_S = 60.0
NEEDIEST: tuple[Phase, ...] = ("relearning", "gathering", "auditing", "improving")

StartRound = Callable[[Round, float], Future[Examined]]
"""It also takes the share of a core that the round may use."""


@dataclass(eq=False)
class Pupil:
    """A stream that learns."""

    name: str
    shelf: Shelf
    phase: Phase | None = None
    """None while it does not run."""
    degraded_s: float = 0.0
    marks: str = ""
    """Tells its marks from any others."""
    marks_changes: str = ""
    lacking: str | None = None
    looked_at: object = None
    """What it had when footage was last found lacking."""

    def observe(self, phase: Phase | None, marks_changes: str, catalog: Catalog) -> None:
        self.degraded_s = (self.degraded_s or time.time()) * (phase == "relearning")
        self.phase = phase
        if marks_changes != self.marks_changes:
            marks = read_marks(catalog.store.redis, self.name)
            taken = " ".join(sorted(key for key, one in marks.items() if one.state == "taken"))
            self.marks = taken and hashlib.sha256(taken.encode()).hexdigest()[:16]
            self.marks_changes = marks_changes

    @property
    def wants_more(self) -> bool:
        return self.shelf.standing.improving or self.shelf.standing.learned_marks != self.marks


class _Running(NamedTuple):
    phase: Phase
    share: float
    outcome: Future[Examined]
    serving: str
    """The model that it is to replace."""
    left_out: str
    framing: Framing


class _LackingError(TinywatchError):
    pass


class Rounds:
    def __init__(self, catalog: Catalog, start_round: StartRound) -> None:
        self._catalog = catalog
        self._start_round = start_round
        self.running: dict[Pupil, _Running] = {}

    @property
    def share(self) -> float:
        return math.fsum(one.share for one in self.running.values())

    def start_due(self, pupils: Mapping[str, Pupil], total: float) -> None:
        """A round that only improves a student gives way to one for a degraded stream."""
        for pupil in self._can_wait():
            if pupil.phase == "relearning":
                self._cancel(pupil)
        idle = [
            (one.phase, one) for one in pupils.values() if one.phase and one not in self.running
        ]
        idle.sort(key=lambda pair: (NEEDIEST.index(pair[0]), pair[1].shelf.standing.studied_s))
        for phase, pupil in idle:
            full = len(self.running) >= budget.most_rounds(total)
            if not total or (full and not (phase == "relearning" and self._can_wait())):
                return
            shelf = pupil.shelf
            times_s = [lesson.view.at_s for lesson in shelf.sizes]
            facts = shelf.standing, phase, times_s, pupil.marks, pupil.degraded_s
            if curriculum.is_due(time.time(), *facts):
                self._try(pupil, phase, budget.round_share(total), max(times_s, default=0))
            elif phase == "auditing":
                pupil.lacking = None
            if full and pupil in self.running:
                self._cancel(self._can_wait()[0])

    def finish(self, pupils: Mapping[str, Pupil]) -> None:
        for pupil, running in list(self.running.items()):
            if pupils.get(pupil.name) is not pupil or self._is_overruled(pupil, running):
                self._cancel(pupil)
            elif running.outcome.done():
                try:
                    self._conclude(pupil, running, running.outcome.result())
                except TinywatchError as error:
                    retry = {"studied_s": 0.0, "next_try_s": time.time() + RETRY_S}
                    pupil.shelf.update(note=f"training failed: {error}", **retry)
                log.info("%s: %s", pupil.name, pupil.shelf.standing.note)
                del self.running[pupil]

    def follow_framing(self, pupil: Pupil) -> None:
        """Has its shelf take the region and tiles that the stream has now."""
        if pupil.name in self._catalog.streams and (resolved := self._resolve(pupil)).teacher:
            pupil.shelf.reframe(_framing(resolved))

    def _can_wait(self) -> list[Pupil]:
        improving = (pupil for pupil, one in self.running.items() if one.phase == "improving")
        return [one for one in improving if one.marks == one.shelf.standing.learned_marks]

    def _cancel(self, pupil: Pupil) -> None:
        self.running.pop(pupil).outcome.cancel()

    def _resolve(self, pupil: Pupil) -> Resolved:
        return self._catalog.resolve(self._catalog.streams[pupil.name].spec, pupil.name)

    def _try(self, pupil: Pupil, phase: Phase, share: float, newest_s: float) -> None:
        resolved = self._resolve(pupil)
        state = pupil.marks, resolved.options.classes, newest_s // LOOK_AGAIN_S
        if not resolved.teacher or pupil.looked_at == state:
            return
        try:
            pupil.shelf.reframe(_framing(resolved))
            round_ = self._compose(pupil, resolved)
            pupil.shelf.update(studied_s=newest_s, tried_marks=pupil.marks)
        except (OSError, TinywatchError) as error:
            prefix = "" if isinstance(error, _LackingError) else "cannot train: "
            pupil.lacking, pupil.looked_at = f"{prefix}{error}", state
            return
        pupil.lacking = pupil.looked_at = None
        seconds = 60 * (resolved.options.learn_minutes or ROUND_MINUTES) / share
        outcome = self._start_round(replace(round_, seconds=seconds), share)
        others = "" if resolved.options.classes else other_classes(round_.training, round_.classes)
        self.running[pupil] = _Running(
            phase, share, outcome, resolved.model.label, others, round_.framing
        )
        log.info("%s: training on %d frames", pupil.name, len(round_.training))

    def _compose(self, pupil: Pupil, resolved: Resolved) -> Round:
        (options, model, _, teacher), shelf, store = resolved, pupil.shelf, self._catalog.store
        assert teacher
        stored = None if model == teacher else from_bytes(store.get_model(model.digest))
        serving = stored if isinstance(stored, Model) else None
        earlier = shelf.candidate() or serving
        seen = [one.history.trained_on for one in (earlier, serving) if one]
        parts = curriculum.divide(shelf.lessons, frozenset[int]().union(*seen))
        known = {one.casefold(): one for one in teacher.classes}
        named = options.classes or (serving.classes if serving else common_classes(parts.training))
        classes = tuple(dict.fromkeys(known[c.casefold()] for c in named if c.casefold() in known))
        _check_footage(parts.training, parts.held, classes)  # before any picture is read
        vetoes = vetoes_of([*read_marks(store.redis, pupil.name).values()])
        training, held, elsewhere = (
            [
                vetoed(one, vetoes, partial(decode_jpeg, one.view.jpeg))
                for one in map(shelf.whole, part)
            ]
            for part in parts
        )
        training = [one for one in training if one.false_alarms or not one.marked]
        _check_footage(training, held, classes)
        arch = shelf.standing.arch
        earlier = earlier if earlier and earlier.arch == arch else None
        round_ = Round(training, held, classes, arch, earlier, seed=len(training))
        framing = shelf.standing.framing
        return replace(round_, serving=serving, held_elsewhere=elsewhere, framing=framing)

    def _is_overruled(self, pupil: Pupil, running: _Running) -> bool:
        """By a user, who has stopped the learning or chosen another model or framing meanwhile."""
        if pupil.name not in self._catalog.streams:
            return True
        resolved = self._resolve(pupil)
        now = resolved.model.label, _framing(resolved)
        return not resolved.teacher or now != (running.serving, running.framing)

    def _conclude(self, pupil: Pupil, running: _Running, examined: Examined) -> None:
        shelf, verdict = pupil.shelf, examined.verdict
        takes_over, changes = curriculum.after_round(
            time.time(), shelf.standing, verdict, examined.serving_agreement, running.phase
        )
        if takes_over:
            file = ModelFile.of(examined.student, f"learned from {pupil.name}")
            self._catalog.change(lambda: self._catalog.promote(pupil.name, file))
            changes["note"] += f"; not learned: {running.left_out}" * bool(running.left_out)
        shelf.keep_candidate(None if verdict.passed else examined.student)
        shelf.update(**changes)


def _framing(resolved: Resolved) -> Framing:
    return resolved.model.framing.changed(resolved.options.region, resolved.options.tiles)


def _check_footage(training: list[Lesson], held: list[Lesson], classes: tuple[str, ...]) -> None:
    if lacking := what_is_lacking(training, held, classes):
        raise _LackingError(lacking[0])
