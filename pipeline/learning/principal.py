"""The service's learner: keeps gathered frames, shares the budget out, runs rounds and promotes."""

import hashlib
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tinywatch.model.errors import TinywatchError
from tinywatch.model.learning.gate import common_classes, other_classes, what_is_lacking
from tinywatch.model.learning.lesson import Lesson, decode_jpeg
from tinywatch.model.learning.veto import vetoed
from tinywatch.model.saved import Model, from_bytes
from tinywatch.pipeline import keys
from tinywatch.pipeline.learning import budget, curriculum
from tinywatch.pipeline.learning.apprentice import MAX_IN_TRANSIT, vetoes_of
from tinywatch.pipeline.learning.records import Bulletin, Phase, read_marks
from tinywatch.pipeline.learning.shelf import Shelf, clear_all_but
from tinywatch.pipeline.learning.study import Examined, Round
from tinywatch.pipeline.service.catalog import Catalog
from tinywatch.pipeline.service.models import ModelFile
from tinywatch.pipeline.service.progress import Progress, read_progress
from tinywatch.pipeline.service.status import Activities, Report
from tinywatch.pipeline.store import Command, Store, StoreError, read_record, redis_errors

log = logging.getLogger(__name__)

BULLETIN_KEPT_S = 10
ROUND_MINUTES = 3.0
LOOK_AGAIN_S = 4  # of new frames, when footage was lacking
RETRY_S = 60.0
NEEDIEST: tuple[Phase, ...] = ("relearning", "gathering", "auditing", "improving")


class _Running(NamedTuple):
    shelf: Shelf
    phase: Phase
    share: float
    outcome: Future[Examined]
    serving: str
    """The model that it is to replace."""
    left_out: str


class Principal:
    def __init__(
        self, store: Store, folder: Path, start_round: Callable[[Round, float], Future[Examined]]
    ) -> None:
        """`start_round` also takes the share of a core that the round may use."""
        self._store = store
        self._catalog = Catalog(store)
        self._folder = folder
        self._start_round = start_round
        self._shelves: dict[str, Shelf] = {}
        self._places: dict[str, str] | None = None
        self._marks: dict[str, tuple[str, str]] = {}
        """For each stream, its count of changes, and what tells its marks from others."""
        self._lacking: dict[str, tuple[object, str]] = {}
        self._running: dict[str, _Running] = {}
        self._degraded_s: dict[str, float] = {}
        self._trouble: str | None = None

    @redis_errors()
    def step(self) -> None:
        """Call it about once a second, while this service leads."""
        self._catalog.refresh()
        progress = read_progress(self._store, self._catalog.streams_with_lessons())
        try:
            self._open_shelves(progress)
            self._finish_rounds()
            if not progress:
                return
            self._shelve(progress)
            self._trouble = None
        except (OSError, TinywatchError) as error:
            if isinstance(error, StoreError):
                raise
            if not self._trouble:
                log.warning("Cannot keep gathered frames: %s", error)
            self._trouble = f"cannot keep gathered frames: {error}"
        phases, total = self._observe(progress)
        degraded = (name for name, (_, phase) in phases.items() if phase == "relearning")
        self._degraded_s = {name: self._degraded_s.get(name, time.time()) for name in degraded}
        if not self._trouble:
            self._start_rounds(phases, total, progress)
        self._post(phases, total)

    def _open_shelves(self, progress: dict[str, Progress]) -> None:
        """A stream that was removed and added again is another, and has another folder."""
        places = {name: f"{name}-{one.added_ms}" for name, one in progress.items()}
        if places != self._places:
            clear_all_but(self._folder, set(places.values()))
            same = {name for name in places if places[name] == (self._places or {}).get(name)}
            self._shelves = {
                name: self._shelves[name] if name in same else Shelf(self._folder / place)
                for name, place in places.items()
            }
            self._places, self._marks, self._lacking = places, {}, {}
            if not places:
                self._store.redis.unlink(keys.LESSONS)

    def _shelve(self, progress: dict[str, Progress]) -> None:
        for content in self._store.redis.lpop(keys.LESSONS, MAX_IN_TRANSIT) or ():
            view = (lesson := Lesson.from_bytes(content)).view
            if view.source in self._shelves and view.at_s * 1000 >= progress[view.source].added_ms:
                self._shelves[view.source].add(lesson)
        for shelf in self._shelves.values():
            shelf.keep_within((self._catalog.learning_disk_mb << 20) // len(self._shelves))

    def _observe(self, progress: dict[str, Progress]) -> tuple[dict[str, tuple[str, Phase]], float]:
        """The running streams' workers and phases, and the budget."""
        workers = list({one.worker for one in progress.values()})
        stored, *texts = self._store.redis.mget([keys.STATUS, *map(keys.activities, workers)])
        phases = {
            name: (worker, activity.learning.phase)
            for worker, text in zip(workers, texts, strict=True)
            for name, activity in read_record(Activities, text or b"{}").streams.items()
            if activity.learning and name in progress and progress[name].worker == worker
        }
        facts = read_record(Report, stored or b"{}").facts
        decoding = sum(node.decoding_cores for node in facts.nodes if not node.gpus)
        return phases, budget.total_of(facts.detectors_ready, facts.detectors_busy + decoding)

    def _start_rounds(
        self, phases: dict[str, tuple[str, Phase]], total: float, progress: dict[str, Progress]
    ) -> None:
        """A round that only improves a student gives way to one for a degraded stream."""
        for name in self._can_wait():
            if name in phases and phases[name][1] == "relearning":
                self._cancel(name)

        def rank(name: str) -> tuple[int, float]:
            return NEEDIEST.index(phases[name][1]), self._shelves[name].standing.studied_s

        for name in sorted(phases.keys() - self._running.keys(), key=rank):
            shelf, phase = self._shelves[name], phases[name][1]
            full = len(self._running) >= budget.most_rounds(total)
            if not total or (full and not (phase == "relearning" and self._can_wait())):
                return
            marks = self._marks_of(name, progress[name].marks)
            times_s = [lesson.view.at_s for lesson in shelf.sizes]
            since_s = self._degraded_s.get(name, 0.0)
            if curriculum.is_due(time.time(), shelf.standing, phase, times_s, marks, since_s):
                try:
                    self._start(name, shelf, phase, marks, budget.round_share(total))
                except (OSError, TinywatchError) as error:
                    self._lacking[name] = None, f"cannot train: {error}"
            if full and name in self._running:
                self._cancel(self._can_wait()[0])

    def _can_wait(self) -> list[str]:
        return [
            name
            for name, (shelf, phase, *_) in self._running.items()
            if phase == "improving" and shelf.standing.tried_marks == shelf.standing.learned_marks
        ]

    def _cancel(self, name: str) -> None:
        self._running.pop(name).outcome.cancel()

    def _marks_of(self, name: str, count: str) -> str:
        if self._marks.get(name, ("", ""))[0] != count:
            marks = read_marks(self._store.redis, name)
            taken = " ".join(sorted(key for key, one in marks.items() if one.state == "taken"))
            self._marks[name] = count, taken and hashlib.sha256(taken.encode()).hexdigest()[:16]
        return self._marks.get(name, ("", ""))[1]

    def _start(self, name: str, shelf: Shelf, phase: Phase, marks: str, share: float) -> None:
        lessons, spec = shelf.lessons, self._catalog.streams[name].spec
        options, model, _, teacher = self._catalog.resolve(spec, name)
        checked = marks, options.classes, lessons[-1:] and lessons[-1].view.at_s // LOOK_AGAIN_S
        if not teacher or self._lacking.get(name, (None,))[0] == checked:
            return
        serving = None if model == teacher else from_bytes(self._store.get_model(model.digest))
        serving = serving if isinstance(serving, Model) else None
        earlier = shelf.candidate() or serving
        earlier = earlier if earlier and earlier.arch == shelf.standing.arch else None
        seen = [one.history.trained_on for one in (earlier, serving) if one]
        parts = curriculum.divide(lessons, frozenset[int]().union(*seen))
        known = {one.casefold(): one for one in teacher.classes}
        named = options.classes or (serving.classes if serving else common_classes(parts.training))
        classes = tuple(dict.fromkeys(known[c.casefold()] for c in named if c.casefold() in known))
        if lacking := what_is_lacking(parts.training, parts.held, classes):
            self._lacking[name] = checked, lacking[0]
            return
        vetoes = vetoes_of([*read_marks(self._store.redis, name).values()])
        training, held, elsewhere = (
            [
                vetoed(one, vetoes, partial(decode_jpeg, one.view.jpeg))
                for one in map(shelf.whole, part)
            ]
            for part in parts
        )
        training = [one for one in training if one.false_alarms or not one.marked]
        if lacking := what_is_lacking(training, held, classes):  # the marked ones were no examples
            self._lacking[name] = checked, lacking[0]
            return
        self._lacking.pop(name, None)
        seconds = 60 * (options.learn_minutes or ROUND_MINUTES) / share
        round_ = Round(training, held, classes, shelf.standing.arch, earlier, seconds)
        round_ = replace(round_, seed=len(lessons), serving=serving, held_elsewhere=elsewhere)
        shelf.update(studied_s=lessons[-1].view.at_s, tried_marks=marks)
        others = "" if options.classes else other_classes(training, classes)
        outcome = self._start_round(round_, share)
        self._running[name] = _Running(shelf, phase, share, outcome, model.label, others)
        log.info("%s: training on %d frames", name, len(training))

    def _finish_rounds(self) -> None:
        for name, running in list(self._running.items()):
            shelf, outcome = running.shelf, running.outcome
            if self._shelves.get(name) is not shelf or self._is_overruled(name, running):
                outcome.cancel()
            elif not outcome.done():
                continue
            else:
                try:
                    self._conclude(name, running, outcome.result())
                except TinywatchError as error:
                    retry = {"studied_s": 0.0, "next_try_s": time.time() + RETRY_S}
                    shelf.update(note=f"training failed: {error}", **retry)
                log.info("%s: %s", name, shelf.standing.note)
            del self._running[name]

    def _is_overruled(self, name: str, running: _Running) -> bool:
        """By a user, who has stopped the learning or chosen another model meanwhile."""
        if name not in self._catalog.streams:
            return True
        _, model, _, teacher = self._catalog.resolve(self._catalog.streams[name].spec, name)
        return not teacher or model.label != running.serving

    def _conclude(self, name: str, running: _Running, examined: Examined) -> None:
        shelf, phase = running.shelf, running.phase
        takes_over, changes = curriculum.after_round(
            time.time(), shelf.standing, examined.verdict, examined.serving_agreement, phase
        )
        if takes_over:
            file = ModelFile.of(examined.student, f"learned from {name}")
            self._catalog.change(lambda: self._catalog.promote(name, file))
            changes["note"] += f"; not learned: {running.left_out}" * bool(running.left_out)
        shelf.keep_candidate(None if examined.verdict.passed else examined.student)
        shelf.update(**changes)

    def _post(self, phases: dict[str, tuple[str, Phase]], total: float) -> None:
        improving = {name for name in phases.keys() & self._shelves if self._wants_more(name)}
        training = math.fsum(one.share for one in self._running.values())
        shares, allowances = budget.divide(total, training, phases, improving)
        notes = {name: (len(one.sizes), self._note(name)) for name, one in self._shelves.items()}
        notes |= dict.fromkeys(phases.keys() - self._shelves, (0, self._trouble))
        bulletin = Bulletin(budget=shares, streams=notes).model_dump_json()
        commands: list[Command] = [("DEL", keys.ALLOWANCES)]
        commands += [
            ("HSET", keys.ALLOWANCES, worker, one.model_dump_json())
            for worker, one in allowances.items()
        ]
        commands += [("EXPIRE", keys.ALLOWANCES, BULLETIN_KEPT_S)]
        self._store.guarded(
            [], [*commands, ("SET", keys.BULLETIN, bulletin, "EX", BULLETIN_KEPT_S)]
        )

    def _wants_more(self, name: str) -> bool:
        standing = self._shelves[name].standing
        unlearned = standing.learned_marks != self._marks.get(name, ("", ""))[1]
        return standing.improving or unlearned

    def _note(self, name: str) -> str | None:
        if name in self._running:
            return "training"
        lacking = self._lacking.get(name, (None, None))[1]
        return self._trouble or lacking or self._shelves[name].standing.note
