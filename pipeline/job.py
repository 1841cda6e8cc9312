"""A detection job: hands sources to stream workers, and reads their events back from Redis."""

import logging
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from tinywatch.model.errors import TinywatchError
from tinywatch.pipeline.events import FAILED, FINISHED, DetectionsEvent, Event, StreamEvent
from tinywatch.pipeline.journal import Entry, Journal
from tinywatch.pipeline.placement import FILES_PER_WORKER, Berth, Placement
from tinywatch.pipeline.plan import Task, annotation_path, share_done
from tinywatch.pipeline.reports.reports import Reports
from tinywatch.pipeline.sources import Names
from tinywatch.pipeline.store import Claim, Position, Store
from tinywatch.pipeline.stream import Settings
from tinywatch.pipeline.subscription import Subscription
from tinywatch.pipeline.worker import Worker, WorkerStatus

log = logging.getLogger(__name__)

ANNOTATED_FILES_PER_WORKER = 4  # these hold full-size pictures, and an encoder each
CHECK_EVERY_S = 0.5
EVIDENCE_POLL_S = 0.05
VANISHED_CHECKS = 6


@dataclass(frozen=True)
class Services:
    store: Store
    workers: Sequence[Worker]
    engine: str
    sole_reader: bool
    """Whether this job alone reads the Redis, so that delivered events can be deleted."""


class Job:
    """Iterate over it, once, for the events of all streams until the last has ended."""

    def __init__(
        self,
        job: str,
        tasks: list[Task],
        names: Names,
        settings: Settings,
        journal: Journal | None,
        reports: Reports,
        services: Services | None,
    ) -> None:
        """`settings` are what its tasks have in common."""
        self.tasks = tasks
        self.engine = services.engine if services else None
        """The device and precision in use. None if there was nothing to run."""
        self._trouble: str | None = None
        self._names = names
        self._settings = settings
        self._journal = journal
        self._services = services
        self._reports = reports
        self._id = job
        self.lost_evidence = False
        self._pending = deque(task for task in tasks if not task.done and not task.failure)
        self._running: dict[str, tuple[Task, int]] = {}
        self._missed_checks: Counter[str] = Counter()

    @property
    def share_done(self) -> float | None:
        """0 to 1, of the files. None if there are only live streams."""
        return share_done(self.tasks, self._settings.frames)

    @property
    def is_slow(self) -> bool:
        """Whether its model is another library's."""
        return self._settings.model.slow

    @property
    def classes(self) -> tuple[str, ...]:
        return self._settings.model.classes

    def __iter__(self) -> Iterator[Event]:
        return chain.from_iterable(self.batches())

    def batches(self) -> Iterator[list[Event]]:
        """The same events, as many at a time as have arrived."""
        yield [_failed(task) for task in self.tasks if task.failure]
        if self._services:
            yield from self._run(self._services)

    def _run(self, services: Services) -> Iterator[list[Event]]:
        subscription = Subscription(services.store.redis, [], "now")
        # Cameras never end, so they must not queue behind files.
        self._pending = deque(sorted(self._pending, key=lambda task: not task.live))
        check_at_s = 0.0
        while self._pending or self._running:
            yield list(self._start_what_fits(services, subscription))
            events = subscription.read(CHECK_EVERY_S) if self._running else []
            if time.monotonic() >= check_at_s:
                check_at_s = time.monotonic() + CHECK_EVERY_S
                events += self._check(services.workers, idle=not events)
            events = [event for event in events if event.stream in self._running]
            self._account(events)
            yield events
            if services.sole_reader and events:
                subscription.trim()
            for name in {event.stream for event in events} - self._running.keys():
                subscription.drop(name)
        while any(one.evidence_pending for one in self._statuses(services.workers)):
            time.sleep(EVIDENCE_POLL_S)

    def _start_what_fits(self, services: Services, subscription: Subscription) -> Iterator[Event]:
        most = ANNOTATED_FILES_PER_WORKER if self._settings.annotate else FILES_PER_WORKER
        while self._pending:
            task = self._pending[0]
            # Nothing is measured before a job's streams start, so each counts the same.
            berths = {number: Berth() for number in range(len(services.workers))}
            for other, number in self._running.values():
                berths[number].add(other.live, 1.0)
            if (worker := Placement(berths, most).place(task.live, 1.0)) is None:
                return
            self._pending.popleft()
            try:
                claim = self._claim(services.store, task)
            except _TaskError as error:
                task.failure = str(error)
                yield _failed(task)
                continue
            if self._settings.annotate:
                task.annotated = annotation_path(self._settings.annotate, task, self.tasks)
            self._note(task)
            subscription.follow(task.name, task.position.seq)
            task.claimed_seq, (first, *later) = claim.position.seq, task.recordings
            settings = replace(task.settings, annotate=task.annotated, followed_by=tuple(later))
            services.workers[worker].add(first, settings, claim)
            self._running[task.name] = task, worker

    def _claim(self, store: Store, task: Task) -> Claim:
        """Another job's stream is never touched: a new task takes the next free name."""
        job, remembered = task.job(self._id), self._reports.remembered(task)
        while not (claim := store.claim(task.name, job, task.position, remembered)):
            if task.position.seq:
                raise _TaskError(f"cannot resume: in this Redis, {task.name} is another job's")
            task.name = self._names.take(task.source.name)
        return claim

    def _account(self, events: list[Event]) -> None:
        if self._journal:
            self._journal.write([one for one in events if isinstance(one, DetectionsEvent)])
        self._reports.add([(self._running[event.stream][0], event) for event in events])
        for event in events:
            if event.stream not in self._running:  # it ended earlier in this batch
                continue
            task, _ = self._running[event.stream]
            if isinstance(event, DetectionsEvent):
                task.position = Position.after(event)
                task.frames += 1
                task.detections += len(event.detections)
            elif event.type in (FINISHED, FAILED):
                del self._running[task.name]
                task.done = event.type == FINISHED
                task.failure = None if task.done else event.cause
                self._reports.end(task)
                self._note(task)

    def _note(self, task: Task) -> None:
        if self._journal:
            entry = Entry(
                stream=task.name,
                source=task.key,
                size_bytes=task.size_bytes,
                finished_at_seq=task.position.seq if task.done else None,
            )
            self._journal.note(entry)

    def _statuses(self, workers: Sequence[Worker]) -> list[WorkerStatus]:
        """Also tells of their troubles."""
        statuses = [worker.status() for worker in workers]
        trouble = next((status.trouble for status in statuses if status.trouble), None)
        if trouble != self._trouble:
            log.warning(f"The streams wait: {trouble}" if trouble else "The streams go on")
            self._trouble = trouble
        if not self.lost_evidence:
            for cause in {one.evidence_trouble for one in statuses} - {None}:
                log.warning("error: evidence is not kept: %s", cause)
                self.lost_evidence = True
        return statuses

    def _check(self, workers: Sequence[Worker], *, idle: bool) -> list[StreamEvent]:
        """Collects the workers' counts, and fails the streams that ended without a word."""
        statuses = self._statuses(workers)
        streams = {name: one for status in statuses for name, one in status.streams.items()}
        vanished = []
        for name, (task, _) in self._running.items():
            if status := streams.get(name):
                task.live, task.dropped = status.live, sum(status.counts.dropped.values())
                task.expected_frames = status.expected_frames or task.expected_frames
            elif idle:
                self._missed_checks[name] += 1
                if self._missed_checks[name] >= VANISHED_CHECKS:
                    cause = "its state in Redis was deleted, or another run took it over"
                    vanished.append(StreamEvent(type=FAILED, stream=name, cause=cause))
        return vanished


def _failed(task: Task) -> StreamEvent:
    return StreamEvent(type=FAILED, stream=task.name, cause=task.failure)


class _TaskError(TinywatchError):
    """Fails one task, and not the job."""
