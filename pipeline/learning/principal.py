"""The service's learner: keeps gathered frames, has rounds run, and shares the budget out."""

import logging
import time
from pathlib import Path

from tinywatch.model.errors import TinywatchError
from tinywatch.model.learning.lesson import Lesson, View
from tinywatch.pipeline import keys
from tinywatch.pipeline.learning import budget
from tinywatch.pipeline.learning.records import Bulletin, Phase
from tinywatch.pipeline.learning.rounds import Pupil, Rounds, StartRound
from tinywatch.pipeline.learning.shelf import Shelf, clear_all_but
from tinywatch.pipeline.learning.transit import MAX_IN_TRANSIT
from tinywatch.pipeline.service.catalog import Catalog
from tinywatch.pipeline.service.progress import Progress, read_progress
from tinywatch.pipeline.service.status import Activities, Report
from tinywatch.pipeline.store import Command, Store, StoreError, read_record, redis_errors

log = logging.getLogger(__name__)

BULLETIN_KEPT_S = 10

Phases = dict[str, tuple[str, Phase]]
"""Each running stream's worker and phase."""


class Principal:
    def __init__(self, store: Store, folder: Path, start_round: StartRound) -> None:
        self._store = store
        self._catalog = Catalog(store)
        self._folder = folder
        self._rounds = Rounds(self._catalog, start_round)
        self._pupils: dict[str, Pupil] = {}
        self._places: dict[str, str] | None = None
        self._trouble: str | None = None

    @redis_errors()
    def step(self) -> None:
        """Call it about once a second, while this service leads."""
        self._catalog.refresh()
        progress = read_progress(self._store, self._catalog.streams_with_lessons())
        try:
            self._enrol(progress)
            self._rounds.finish(self._pupils)
            if not progress:
                return
            self._shelve(progress)
            self._trouble = None
        except StoreError:
            raise
        except (OSError, TinywatchError) as error:  # the teacher still has to serve
            if not self._trouble:
                log.warning("Cannot keep gathered frames: %s", error)
            self._trouble = f"cannot keep gathered frames: {error}"
        phases, total = self._observe(progress)
        if not self._trouble:
            for name, pupil in self._pupils.items():
                _, phase = phases.get(name, (None, None))
                pupil.observe(phase, progress[name].marks, self._catalog)
            self._rounds.start_due(self._pupils, total)
        self._post(phases, total)

    def _enrol(self, progress: dict[str, Progress]) -> None:
        """A stream that was removed and added again is another, and has another folder."""
        places = {name: f"{name}-{one.added_ms}" for name, one in progress.items()}
        if places != self._places:
            clear_all_but(self._folder, set(places.values()))
            same = {name for name in places if places[name] == (self._places or {}).get(name)}
            self._pupils = {
                name: self._pupils[name] if name in same else Pupil(name, Shelf(self._folder / at))
                for name, at in places.items()
            }
            self._places = places
            if not places:
                self._store.redis.unlink(keys.LESSONS)

    def _shelve(self, progress: dict[str, Progress]) -> None:
        for content in self._store.redis.lpop(keys.LESSONS, MAX_IN_TRANSIT) or ():
            view = (lesson := Lesson.from_bytes(content)).view
            if view.source in self._pupils and not _is_of_a_namesake(view, progress[view.source]):
                pupil = self._pupils[view.source]
                if view.framing != pupil.shelf.standing.framing:
                    self._rounds.follow_framing(pupil)
                pupil.shelf.add(lesson)
        for pupil in self._pupils.values():
            pupil.shelf.keep_within(
                (self._catalog.limits.learning_disk_mb << 20) // len(self._pupils)
            )

    def _observe(self, progress: dict[str, Progress]) -> tuple[Phases, float]:
        """And the budget."""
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

    def _post(self, phases: Phases, total: float) -> None:
        improving = {name for name, pupil in self._pupils.items() if pupil.wants_more}
        shares, allowances = budget.divide(total, self._rounds.share, phases, improving)
        notes = dict.fromkeys(phases, (0, self._trouble))
        notes |= {
            name: (len(one.shelf.sizes), self._note(one)) for name, one in self._pupils.items()
        }
        bulletin = Bulletin(budget=shares, streams=notes).model_dump_json()
        commands: list[Command] = [("DEL", keys.ALLOWANCES)]
        for worker, allowance in allowances.items():
            commands.append(("HSET", keys.ALLOWANCES, worker, allowance.model_dump_json()))
        commands.append(("EXPIRE", keys.ALLOWANCES, BULLETIN_KEPT_S))
        commands.append(("SET", keys.BULLETIN, bulletin, "EX", BULLETIN_KEPT_S))
        self._store.guarded([], commands)

    def _note(self, pupil: Pupil) -> str | None:
        if pupil in self._rounds.running:
            return "training"
        return self._trouble or pupil.lacking or pupil.shelf.standing.note


def _is_of_a_namesake(view: View, stream: Progress) -> bool:
    """Of a stream that was removed. If this one seems not yet added, the clock was set back."""
    return view.at_s < stream.added_ms / 1000 <= time.time()
