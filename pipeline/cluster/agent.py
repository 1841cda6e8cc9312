"""A stream worker's side of the service: it runs what its orders say, and reports."""

import hashlib
import secrets
import threading
import time
from contextlib import suppress
from pathlib import Path

from tinywatch.model.userfile import IDENTIFYING_BYTES
from tinywatch.pipeline import keys
from tinywatch.pipeline.cluster.member import on_roster, ring
from tinywatch.pipeline.cluster.records import Brief, Order, Pulse
from tinywatch.pipeline.events import DEGRADED, OFFLINE, ONLINE
from tinywatch.pipeline.learning.records import Allowance
from tinywatch.pipeline.service.progress import read_progress
from tinywatch.pipeline.service.status import Activities, Activity, State
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.store import (
    GOING_ON,
    Claim,
    HashReader,
    Position,
    Remembered,
    Store,
    StoreError,
    read_record,
)
from tinywatch.pipeline.stream import Settings, StreamStatus
from tinywatch.pipeline.worker import StreamWorker, WorkerStatus

STEP_EVERY_S = 0.9
ACTING_S = 0.3  # then it beats, and goes on
OPENING_S = 30.0
REPORT_KEPT_S = 10
STATES: dict[str | None, State] = {ONLINE: "online", DEGRADED: "degraded", OFFLINE: "offline"}
NO_ROOM = "Redis has no room for its events: remove finished files, or let streams trim"
NO_DETECTOR = "there is no detector"
ANOTHER_FILE = "the file is not the one that the stream began with"


class Agent:
    def __init__(self, store: Store, name: str, node: str, worker: StreamWorker) -> None:
        self._store = store
        self._name = name
        self._node = node
        self._worker = worker
        self._read_orders = HashReader(Order)
        self._brief = Brief()
        self._allowance: Allowance | None = None
        self._opening: dict[str, float] = {}
        """When each job began to open its file."""
        self._unreadable: dict[str, tuple[str, str]] = {}
        """For each file, the job and the cause."""
        self._due_s = 0.0

    def feel(self, rung: bool) -> Pulse:
        """Raises TinywatchError if the worker has crashed."""
        if rung or time.monotonic() >= self._due_s:
            self._due_s = time.monotonic() + STEP_EVERY_S
            with suppress(StoreError):
                self._step()
        status = self._worker.status()
        costs = {name: one.cost.cores for name, one in status.streams.items() if one.cost}
        return Pulse(
            engines=status.engines,
            trouble=status.trouble,
            costs={name: round(cores, 4) for name, cores in costs.items()},
            cameras_detecting=sum(_detecting(one) for one in status.streams.values() if one.live),
            files_detecting=sum(_detecting(one) for one in status.streams.values() if not one.live),
            unreadable=self._unreadable.copy(),
        )

    def _step(self) -> None:
        opening = self._opening.copy()  # first, or one that opens meanwhile would be in neither
        status = self._worker.status()
        if (orders := self._exchange(status)) is None:
            return
        self._worker.set_team(self._brief.team)
        progress = read_progress(self._store, orders)
        for name, (job, _) in self._unreadable.copy().items():
            if name not in orders or orders[name].job != job:
                del self._unreadable[name]
        for name in status.streams.keys() - orders.keys():
            self._worker.remove(name)
        stop_at_s = time.monotonic() + ACTING_S
        for name, order in orders.items():
            running, stored = status.streams.get(name), progress[name]
            held = self._brief.hold_files and not stored.live
            settings = Settings(
                order.model,
                order.query,
                order.fps,
                supervised=True,
                held=held,
                teacher=order.teacher,
                framing=order.framing,
                rules=order.rules,
                start=order.start,
                lazy=order.lazy,
                evidence="archive",
                main_source=order.source_of("main_source") if order.main_source else None,
            )
            if running and running.owner == stored.owner:
                if running.settings != settings:
                    self._worker.update(name, settings)
                continue
            if running:
                self._worker.remove(name)
            if stored.ended or name in self._unreadable:
                continue
            if order.job not in opening:
                self._start(name, order, settings)
            elif time.monotonic() - opening[order.job] > OPENING_S:
                self._refuse(name, order.job, f"opening it takes over {OPENING_S:.0f} s")
            if time.monotonic() > stop_at_s:
                self._due_s = 0.0
                break
        marks = {name: one.marks for name, one in progress.items()}
        self._worker.tutor.update(self._allowance, marks)

    def _exchange(self, status: WorkerStatus) -> dict[str, Order] | None:
        """Hands in the streams' activities, and takes the orders. None if we are dismissed."""
        trouble = status.trouble if self._brief.team else NO_DETECTOR
        report = Activities(
            node=self._node,
            streams={name: _activity(one, trouble) for name, one in status.streams.items()},
            owners={name: one.owner for name, one in status.streams.items()},
            stages=status.stages,
        )
        commands = [
            ("SETEX", keys.activities(self._name), str(REPORT_KEPT_S), report.model_dump_json()),
            ("HGETALL", keys.orders(self._name)),
            ("GET", keys.brief(self._name)),
            ("HGET", keys.ALLOWANCES, self._name),
        ]
        if (replies := self._store.guarded([on_roster(self._name)], commands)) is None:
            return None
        self._brief = read_record(Brief, replies[2] or b"{}")
        self._allowance = read_record(Allowance, replies[3]) if replies[3] else None
        return self._read_orders(replies[1])

    def _start(self, name: str, order: Order, settings: Settings) -> None:
        source = order.source_of("source")
        if source.is_url:
            self._take_over(name, order.job, source, settings, "")
        else:  # a network drive may hang
            self._opening[order.job] = time.monotonic()
            arguments = name, order.job, source, settings
            threading.Thread(target=self._open_file, args=arguments, daemon=True).start()

    def _open_file(self, name: str, job: str, source: Source, settings: Settings) -> None:
        """Nodes can have different files at one path, and a stream must not go on in another."""
        with suppress(StoreError):  # the next step tries again
            try:
                with Path(source.location).open("rb") as file:
                    mark = hashlib.sha256(file.read(IDENTIFYING_BYTES)).hexdigest()[:16]
            except OSError as error:
                self._refuse(name, job, str(error.strerror))
            else:
                stored = read_progress(self._store, [name])[name]
                if stored.position.frame and stored.mark not in ("", mark):
                    self._refuse(name, job, ANOTHER_FILE)
                else:
                    self._take_over(name, job, source, settings, mark)
        del self._opening[job]

    def _refuse(self, name: str, job: str, cause: str) -> None:
        self._unreadable[name] = job, cause
        self._store.guarded([on_roster(self._name)], ring(self._name))

    def _take_over(
        self, name: str, job: str, source: Source, settings: Settings, mark: str
    ) -> None:
        """From here on, Redis refuses what an earlier owner publishes."""
        state, owner = keys.state(name), secrets.token_hex(16)
        still_ours = [
            ("1", "HEXISTS", keys.orders(self._name), name),
            (job, "HGET", state, "job"),
            ("", "HGET", state, "ended"),
        ]
        commands = [
            ("HSET", state, "owner", owner, "commits", "0", "worker", self._name, "mark", mark),
            ("HMGET", state, *GOING_ON),
        ]
        if replies := self._store.guarded(still_ours, commands):
            seq, frame, *remembered = replies[1]
            position = Position(int(seq), int(frame))
            claim = Claim(name, owner, position, job, Remembered.of(remembered))
            self._worker.add(source, settings, claim)


def _detecting(status: StreamStatus) -> float:
    return status.cost.detectors if status.cost and status.fps_out else 0.0


def _activity(status: StreamStatus, trouble: str | None) -> Activity:
    state, cause, counts = STATES.get(status.state, "connecting"), status.cause, status.counts
    if trouble == NO_DETECTOR or (not status.live and (status.settings.held or trouble)):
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
        received=counts.received,
        published=counts.published,
        carried=counts.carried,
        on_gpu=counts.on_gpu,
        reading_s=round(counts.reading_s, 3),
        detecting_s=round(counts.detecting_s, 3),
        expected_frames=status.expected_frames,
        cores=status.cost and round(status.cost.cores, 4),
        detectors=status.cost and round(status.cost.detectors, 4),
        learning=status.learning,
        evidence_dropped=counts.evidence_dropped,
        evidence_trouble=status.evidence_trouble,
    )
