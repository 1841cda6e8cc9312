"""The loop that observes Redis and the workers, reconciles the two, and reports."""

import logging
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from tinywatch.model.decoding import Query
from tinywatch.model.errors import TinywatchError
from tinywatch.model.layout import Size
from tinywatch.pipeline import keys
from tinywatch.pipeline.events import DEGRADED, OFFLINE, ONLINE
from tinywatch.pipeline.service import budget
from tinywatch.pipeline.service.catalog import Catalog
from tinywatch.pipeline.service.progress import Progress, read_progress
from tinywatch.pipeline.service.reconcile import Action, Assignment, Start, Update, reconcile
from tinywatch.pipeline.service.status import Activity, Facts, Report, State, WorkerInfo
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.store import Claim, Position, Store, StoreError
from tinywatch.pipeline.stream import Settings, StreamModel, StreamStatus
from tinywatch.pipeline.worker import Worker, WorkerStatus

log = logging.getLogger(__name__)

STEP_EVERY_S = 1.0
ACTING_S = 0.5  # then look again, and renew the lease
LEASE_S = 10
STATES: dict[str | None, State] = {ONLINE: "online", DEGRADED: "degraded", OFFLINE: "offline"}
STANDING_BY = "another service has this Redis, so this one stands by"
NO_ROOM = "Redis has no room for its events: remove finished files, or let streams trim"


class Controller:
    """Of several on one Redis, the one with the lease acts and the others stand by."""

    def __init__(
        self,
        store: Store,
        workers: Sequence[Worker],
        detectors: str,
        on_leading: Callable[[], None],
    ) -> None:
        """`on_leading` is called once, when it first has the lease."""
        self._store = store
        self._catalog = Catalog(store)
        self._workers = workers
        self._detectors = detectors
        self._on_leading: Callable[[], None] | None = on_leading
        self._token = secrets.token_hex(16)
        self._settings: dict[tuple[str, bool], Settings] = {}
        self._due_s = 0.0
        self._trouble: str | None = None
        self._told: dict[str, str] = {}

    def tick(self) -> None:
        """Call it often. It takes a step when the catalog has changed, and once a second."""
        try:
            if self._catalog.refresh():
                self._settings.clear()
            elif time.monotonic() < self._due_s:
                return
            self._due_s = time.monotonic() + STEP_EVERY_S
            leading = self._hold_lease()
            if leading and self._on_leading:
                self._on_leading()
                self._on_leading, self._due_s = None, 0.0
                self._catalog.refresh()
                self._settings.clear()
            trouble = self._step(leading) or (None if leading else STANDING_BY)
        except StoreError as error:
            trouble = str(error)
        if trouble != self._trouble:
            log.warning(f"Waiting: {trouble}" if trouble else "Going on")
            self._trouble = trouble

    def resign(self) -> None:
        with suppress(StoreError):
            self._store.guarded([self._leading], [("DEL", keys.LEASE, keys.STATUS)])

    @property
    def _leading(self) -> tuple[str, ...]:
        return self._token, "GET", keys.LEASE

    def _hold_lease(self) -> bool:
        take = [("SET", keys.LEASE, self._token, "EX", LEASE_S)]
        free = ("", "GET", keys.LEASE)
        return bool(self._store.guarded([self._leading], take) or self._store.guarded([free], take))

    def _step(self, leading: bool) -> str | None:
        """Returns why a worker cannot publish, if one cannot."""
        statuses = [self._ask(worker) for worker in self._workers]
        progress = read_progress(self._store, self._catalog.streams if leading else ())
        goals = {}
        if leading:
            self._store.renew_journal()
            memory = self._make_room(progress)
            self._report(statuses, progress, memory)
            goals = {
                name: self._goal(name, one, memory.hold_files)
                for name, one in progress.items()
                if not one.ended
            }
        running = [_running(status) if status else None for status in statuses]
        stop_at_s = time.monotonic() + ACTING_S
        for action in reconcile(goals, running):
            self._act(action, goals)
            if time.monotonic() > stop_at_s:
                self._due_s = 0.0
                break
        return next((status.trouble for status in statuses if status and status.trouble), None)

    def _ask(self, worker: Worker) -> WorkerStatus | None:
        try:
            return worker.status()
        except TinywatchError:
            log.warning("A stream worker does not answer; its streams will start again")
            return None

    def _make_room(self, progress: dict[str, Progress]) -> budget.Memory:
        catalog = self._catalog
        trimming = [
            name for name in progress if catalog.streams[name].spec.over(catalog.defaults).trim
        ]
        budget.trim_handled(self._store, trimming)
        cameras = [name for name, one in progress.items() if one.live]
        return budget.keep_within(self._store, catalog.redis_memory_mb << 20, cameras)

    def _goal(self, name: str, progress: Progress, hold_files: bool) -> Assignment:
        spec, held = self._catalog.streams[name].spec, hold_files and not progress.live
        if (name, held) not in self._settings:
            options, model, class_ids = self._catalog.resolve(spec)
            query = Query(
                Query.min_score if options.min_score is None else options.min_score,
                Query.iou_threshold if options.iou is None else options.iou,
                class_ids or None,
                bool(options.across_classes),
            )
            known = StreamModel(model.label, model.digest, model.classes, Size(*model.input_size))
            self._settings[name, held] = Settings(
                known, query, options.fps, supervised=True, held=held
            )
        return Assignment(
            self._settings[name, held], not spec.source.startswith("/"), progress.owner
        )

    def _act(self, action: Action, goals: dict[str, Assignment]) -> None:
        name, worker = action.name, self._workers[action.worker]
        claim = self._claim(name) if isinstance(action, Start) else None
        with suppress(TinywatchError):  # the next step finds the worker away
            if claim:
                source = Source.parse(self._catalog.streams[name].spec.source)
                worker.add(source, goals[name].settings, claim)
            elif isinstance(action, Update):
                worker.update(name, goals[name].settings)
            elif not isinstance(action, Start):
                worker.remove(name)

    def _claim(self, name: str) -> Claim | None:
        """None if the stream has ended or changed since we looked, or we no longer lead."""
        state, owner = keys.state(name), secrets.token_hex(16)
        unchanged = [
            (self._catalog.streams[name].job, "HGET", state, "job"),
            ("", "HGET", state, "ended"),
        ]
        commands = [
            ("HSET", state, "owner", owner, "commits", "0"),
            ("HMGET", state, "seq", "frame"),
        ]
        replies = self._store.guarded([self._leading, *unchanged], commands)
        return Claim(name, owner, Position(*map(int, replies[1]))) if replies else None

    def _report(
        self,
        statuses: list[WorkerStatus | None],
        progress: dict[str, Progress],
        memory: budget.Memory,
    ) -> None:
        present = [status for status in statuses if status]
        streams = {
            name: (one, status) for status in present for name, one in status.streams.items()
        }
        activities = {
            name: _activity(one, status.trouble) for name, (one, status) in streams.items()
        }
        facts = Facts(
            detectors=self._detectors,
            engines=sorted({engine for status in present for engine in status.engines}),
            workers=[
                WorkerInfo(streams=len(status.streams), trouble=status.trouble)
                if status
                else WorkerInfo(streams=0, trouble="it does not answer")
                for status in statuses
            ],
            redis_used_mb=round(memory.used_bytes / 2**20, 1),
            redis_limit_mb=round(memory.limit_bytes / 2**20, 1),
        )
        owners = {name: one.owner for name, (one, _) in streams.items()}
        report = Report(facts=facts, activities=activities, owners=owners).model_dump_json()
        self._store.guarded([self._leading], [("SET", keys.STATUS, report, "EX", LEASE_S)])
        self._log_changes(activities, progress)

    def _log_changes(self, activities: dict[str, Activity], progress: dict[str, Progress]) -> None:
        lines = {}
        for name, one in progress.items():
            if one.ended and name in self._told:
                state, cause = one.ended.type.removeprefix("stream."), one.ended.cause
            elif activity := activities.get(name):
                state, cause = activity.state, activity.cause
            elif not one.ended:
                state, cause = "connecting", None
            else:
                continue
            lines[name] = f"{name}: {state}{f': {cause}' if cause else ''}"
            if state != "connecting" and lines[name] != self._told.get(name):
                log.info("%s", lines[name])
        self._told = lines


def _running(status: WorkerStatus) -> dict[str, Assignment]:
    return {
        name: Assignment(one.settings, one.live, one.owner) for name, one in status.streams.items()
    }


def _activity(status: StreamStatus, trouble: str | None) -> Activity:
    state, cause, counts = STATES.get(status.state, "connecting"), status.cause, status.counts
    if not status.live and (status.settings.held or trouble):
        state, cause = "waiting", trouble or NO_ROOM
    return Activity(
        state=state,
        cause=cause,
        last_error=status.last_error,
        fps_in=round(status.fps_in, 1),
        fps_out=round(status.fps_out, 1),
        lag_s=round(counts.lag_s, 3) if status.live and status.fps_out else None,
        dropped=sum(counts.dropped.values()),
        dropped_by_cause=counts.dropped,
        reconnects=counts.reconnects,
        expected_frames=status.expected_frames,
    )
