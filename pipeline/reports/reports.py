"""The files that follow from a job's detections. A resumed job makes them again from its journal.

Tracks and rules depend on nothing but the published events. So running them here again gives
what the stream's owner had, and that is how a resumed stream goes on without counting twice.
"""

import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path

from tinywatch.model.userfile import write_whole
from tinywatch.pipeline.events import ENDED, STOPPED, DetectionsEvent, Event, ObjectEvent
from tinywatch.pipeline.journal import writing
from tinywatch.pipeline.plan import Task
from tinywatch.pipeline.reports import counts
from tinywatch.pipeline.reports.event_log import EventLog
from tinywatch.pipeline.reports.formats import csv_bytes
from tinywatch.pipeline.reports.table import Table
from tinywatch.pipeline.store import Remembered
from tinywatch.pipeline.stream import LIVE_FPS
from tinywatch.pipeline.watch.herald import Look
from tinywatch.pipeline.watch.watcher import Outcome, Watcher

WRITE_COUNTS_EVERY_S = 60.0


@dataclass(frozen=True)
class Wanted:
    table: Path | None = None
    """The detections, in another format than the journal's."""
    format: str = "jsonl"
    counts: Path | None = None
    every_s: float = 900.0
    events: Path | None = None
    resumable: bool = False


class Reports:
    """Its methods raise TinywatchError if a file cannot be written."""

    def __init__(
        self, wanted: Wanted, job: str, tasks: Sequence[Task], classes: Sequence[str]
    ) -> None:
        self._wanted = wanted
        self._job = job
        self._tasks = tasks
        self._watchers: dict[Task, Watcher] = {}
        self._tallies: dict[tuple[Task, bool], counts.Tallies] = {}
        """By whether their intervals are those of the clock."""
        self._write_at_s = time.monotonic() + WRITE_COUNTS_EVERY_S
        self._table = self._log = None
        with ExitStack() as files:
            if wanted.events:
                with writing(wanted.events):
                    self._log = EventLog(files.enter_context(wanted.events.open("a+b")))
            if wanted.table:
                self._table = Table(wanted.table, wanted.format, classes)
                files.callback(self._table.close)
            self._files = files.pop_all()

    def replay(self, events: Iterable[DetectionsEvent]) -> None:
        """Takes what earlier runs have written."""
        by_name = {task.name: task for task in self._tasks}
        for event in events:
            if self._table:
                self._table.write([event])
            task = by_name.get(event.stream)
            if task and (not task.done or self._wanted.counts or self._log):
                self._log_events(self._rerun(task, event).events)
        for task in self._tasks:
            if task.done:
                self.end(task)

    def remembered(self, task: Task) -> Remembered | None:
        """What its owner knew after the last event that was replayed."""
        watcher = self._watchers.get(task)
        return watcher.remember(exactly=True) if watcher else None

    def add(self, events: Sequence[tuple[Task, Event]]) -> None:
        told = []
        for task, event in events:
            if isinstance(event, ObjectEvent):
                told.append(event)
            elif isinstance(event, DetectionsEvent):
                if event.seq < task.claimed_seq:  # an earlier run published its objects' events
                    told += self._rerun(task, event).events
                elif self._wanted.counts:  # events would lack what a cool-down swallows
                    self._rerun(task, event)
        self._log_events(told)
        if self._table:
            self._table.write([one for _, one in events if isinstance(one, DetectionsEvent)])
        if time.monotonic() >= self._write_at_s:
            self._write_counts()

    def end(self, task: Task) -> None:
        """For a stream that will not go on, though its owner may not have said all."""
        watcher = self._watchers.pop(task, None)
        if self._log:
            if watcher and task.position.seq <= task.claimed_seq:
                self._log.write(watcher.close(ENDED))
            cause = ENDED if task.done or task.failure else STOPPED
            self._log.close_pairs(task.name, time=datetime.now(UTC), cause=cause)

    def close(self) -> None:
        with self._files:
            for task in (one for one in self._tasks if one.live or not self._wanted.resumable):
                self.end(task)
            self._write_counts()

    def _rerun(self, task: Task, event: DetectionsEvent) -> Outcome:
        if not (watcher := self._watchers.get(task)):
            watcher = self._watchers[task] = Watcher(task.name, task.job(self._job))
        settings = task.settings
        rows = [(one.label, one.score, one.box) for one in (*event.detections, *event.faint)]
        outcome = watcher.see(
            Look.of(event), rows, len(event.faint), settings.rules, settings.framing.region
        )
        if self._wanted.counts:
            armed = [name for name, line in watcher.layout.lines.items() if line.armed]
            self._count(task, event, armed, outcome)
        return outcome

    def _count(
        self, task: Task, event: DetectionsEvent, armed: list[str], outcome: Outcome
    ) -> None:
        """A URL is counted as a camera and as a file, as which it is may only show later."""
        rules, every_s = task.settings.rules, self._wanted.every_s
        moment = event.recorded_at or (event.time if task.source.is_url else None)
        intervals = {True: counts.interval_at(moment, every_s, rules.tzinfo)} if moment else {}
        if not event.recorded_at:
            intervals[False] = counts.interval_from_start(event.pts_s, every_s)
        for by_clock, interval in intervals.items():
            if (task, by_clock) not in self._tallies:
                fps = task.settings.fps or (LIVE_FPS if task.live else None)
                self._tallies[task, by_clock] = counts.Tallies(rules, fps)
            self._tallies[task, by_clock].add(interval, event.pts_s, armed, outcome)

    def _write_counts(self) -> None:
        self._write_at_s = time.monotonic() + WRITE_COUNTS_EVERY_S
        if self._wanted.counts and self._tallies:
            rows = (
                tallies.rows(task.name)
                for (task, by_clock), tallies in sorted(self._tallies.items(), key=_by_name)
                if not task.source.is_url
                or (task, not by_clock) not in self._tallies
                or by_clock == (task.live and not task.done)
            )
            write_whole(self._wanted.counts, csv_bytes(chain([counts.HEADER], *rows)))

    def _log_events(self, events: Sequence[ObjectEvent]) -> None:
        if self._log and events:
            self._log.write(events)


def _by_name(item: tuple[tuple[Task, bool], object]) -> tuple[str, bool]:
    return item[0][0].name, item[0][1]
