"""The loop that observes Redis and Ray, has the two reconciled, and carries that out."""

import logging
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from tinywatch.pipeline import keys
from tinywatch.pipeline.cluster.agent import NO_ROOM, REPORT_KEPT_S
from tinywatch.pipeline.cluster.board import Board, LeaseLostError
from tinywatch.pipeline.cluster.reconcile import Changes, Reconciler, World
from tinywatch.pipeline.cluster.records import Bundle, Node, Post
from tinywatch.pipeline.cluster.report import ROLES, describe
from tinywatch.pipeline.cluster.wishes import Wishes
from tinywatch.pipeline.events import FAILED, FINISHED, OFFLINE, ObjectEvent, StreamEvent
from tinywatch.pipeline.service import budget
from tinywatch.pipeline.service.catalog import Catalog
from tinywatch.pipeline.store import RedisDiskError, Store, StoreError
from tinywatch.pipeline.subscription import Subscription
from tinywatch.pipeline.worker import STOP_TIMEOUT_S

log = logging.getLogger(__name__)

STEP_EVERY_S = 0.25
SURVEY_EVERY_S = 1.0
RESTS = 3  # on a large cluster, each of the two is followed by so many times its own length
STARTING_S = 0.5  # then it looks again, and renews the lease
STANDING_BY = "another service has this Redis, so this one stands by"


class Fleet(Protocol):
    """The cluster, which starts and kills members. Calls raise an error once it is lost."""

    id: str

    def nodes(self) -> list[Node]: ...
    def start(self, name: str, post: Post) -> None: ...
    def kill(self, name: str) -> None: ...

    def deaths(self, names: Collection[str]) -> dict[str, str]:
        """Those of them that are known to be dead, each with the cause. It waits for no answer."""

    def request(self, resources: Mapping[Bundle, int]) -> None: ...


class Controller:
    """Of several on one Redis, the one with the lease acts and the others stand by."""

    def __init__(
        self, store: Store, fleet: Fleet, device: str, token: str, on_leading: Callable[[], None]
    ) -> None:
        """`on_leading` is called each time that it has taken the lease."""
        self._store = store
        self._fleet = fleet
        self._device = device
        self._on_leading = on_leading
        self._board = Board(store, token)
        self._catalog = Catalog(store)
        self._wishes = Wishes(self._catalog)
        self._plan: Reconciler | None = None
        self._changes: Subscription | None = None
        self._memory = budget.Memory(0, 0, hold_files=False)
        self._unstarted: dict[str, Post] = {}
        self._step_due_s = self._survey_due_s = 0.0
        self._rested_s = 0.0
        """The earliest for the next survey."""
        self._serving = self._disk_was_full = False
        self._troubles: set[str] = set()

    def leads(self) -> bool:
        return self._plan is not None

    def tick(self) -> None:
        """Call it often. It takes a step when the catalog has changed, and when one is due."""
        try:
            changed = bool(self._plan) and self._catalog.refresh()
            if self._plan and self._log_streams():  # the next file need not wait for a full second
                self._survey_due_s = self._rested_s
                self._step_due_s = min(self._step_due_s, self._rested_s)
            if not changed and time.monotonic() < self._step_due_s:
                return
            self._step_due_s = time.monotonic() + STEP_EVERY_S
            nodes = self._fleet.nodes()  # a standby too has to notice that Ray is gone
            if plan := self._plan or self._take_over():
                self._step(plan, nodes, changed=changed)
            else:
                self._tell([STANDING_BY], "Serving")
        except LeaseLostError:
            self._plan = None
        except StoreError as error:
            self._plan = None  # we cannot know what of our last write has arrived
            self._disk_was_full |= isinstance(error, RedisDiskError)
            self._tell([str(error)])

    def resign(self, *, alone: bool) -> None:
        """Ends the workers too, unless a standby on the same cluster takes them over."""
        with suppress(StoreError):
            if not (plan := self._plan):
                return
            (standby,) = self._board.run([("GET", keys.STANDBY)])
            if alone or standby != self._fleet.id.encode():
                self._disband(plan)
            self._board.resign()

    def _take_over(self) -> Reconciler | None:
        if (stored := self._board.take(self._fleet.id)) is None:
            self._changes = None
            return None
        self._on_leading()
        self._catalog.refresh()
        self._changes = self._changes or Subscription(
            self._store.redis, None, "now", detections=False
        )
        self._unstarted = {
            name: one for name, one in self._unstarted.items() if name in stored.posts
        }
        self._wishes.read()  # and no survey: one that outlasted the lease would come round for ever
        self._plan = Reconciler(stored, self._device)
        return self._plan

    def _step(self, plan: Reconciler, nodes: list[Node], *, changed: bool) -> None:
        wishes, board = self._wishes, self._board
        if surveying := time.monotonic() >= self._survey_due_s:
            self._survey()
        elif changed:
            wishes.read()
        started_s = time.monotonic()
        pulses, scale, drained = board.look()
        nodes = [replace(one, draining=True) if one.name in drained else one for one in nodes]
        deaths = self._fleet.deaths(
            [one for one in plan.roster.overdue() if one not in self._unstarted]
        )
        world = World(wishes.goals, scale, {node.id: node for node in nodes}, pulses, deaths)
        changes = plan.step(time.monotonic(), world)
        notices, hold_files = self._notices(changes), self._memory.hold_files
        board.post(
            changes, plan.places.of, wishes.orders, plan.files.known, notices, hold_files=hold_files
        )
        for name, cause in changes.failed.items():
            end = StreamEvent(type=FAILED, stream=name, cause=cause)
            board.end_stream(wishes.goals.pop(name).job, end)
        now_s = time.monotonic()
        self._rested_s = max(self._rested_s, now_s + RESTS * (now_s - started_s))
        self._step_due_s = max(self._step_due_s, now_s + RESTS * (now_s - started_s))
        self._carry_out(changes)
        self._fleet.request(plan.request)
        if surveying or changes.teams or changes.hired or changes.dismissed:
            self._report(plan, world)

    def _survey(self) -> None:
        """Finds the streams that have ended, and keeps Redis within its budget."""
        started_s, catalog = time.monotonic(), self._catalog
        self._wishes.read()
        self._store.renew_journal(was_full=self._disk_was_full)
        self._disk_was_full = False
        trim = catalog.defaults.trim
        specs = ((name, one.spec) for name, one in catalog.streams.items())
        trimming = [name for name, spec in specs if (trim if spec.trim is None else spec.trim)]
        budget.trim_handled(self._store, trimming)
        cameras = [name for name, one in self._wishes.progress.items() if one.live]
        self._memory = budget.keep_within(
            self._store, catalog.limits.redis_memory_mb << 20, cameras
        )
        took_s = time.monotonic() - started_s
        self._rested_s = started_s + (1 + RESTS) * took_s
        self._survey_due_s = max(self._rested_s, started_s + SURVEY_EVERY_S)

    def _notices(self, changes: Changes) -> list[StreamEvent]:
        """A lost worker cannot say that its cameras are offline."""
        lost = {loss.member.name for loss in changes.losses if loss.member.pulse}
        progress, cause = self._wishes.progress, "its stream worker was lost"
        return [
            StreamEvent(type=OFFLINE, stream=name, cause=cause)
            for name, (before, _) in changes.moves.items()
            if before in lost and name in self._wishes.goals and progress[name].live
        ]

    def _carry_out(self, changes: Changes) -> None:
        for member, cause, _ in changes.losses:
            if member.pulse and self._serving:
                log.warning("Lost a %s on %s: %s", ROLES[member.post.role], member.post.node, cause)
        for member in changes.dismissed:
            if not self._unstarted.pop(member.name, None):
                self._fleet.kill(member.name)
        self._unstarted.update((member.name, member.post) for member in changes.hired)
        stop_at_s = time.monotonic() + STARTING_S
        while self._unstarted and time.monotonic() < stop_at_s:
            name = next(iter(self._unstarted))
            self._fleet.start(name, self._unstarted.pop(name))

    def _disband(self, plan: Reconciler) -> None:
        """Members end themselves once they are dismissed, and workers first end their streams."""
        members = plan.roster.members
        self._board.dismiss(members)
        self._fleet.request({})
        ending = {name for name in members if plan.places.counts[name]}
        deadline_s = time.monotonic() + STOP_TIMEOUT_S
        while ending and time.monotonic() < deadline_s:
            ending -= self._fleet.deaths(ending).keys()
            self._board.look()
            time.sleep(0.05)
        for name in members:
            self._fleet.kill(name)

    def _report(self, plan: Reconciler, world: World) -> None:
        report = describe(plan, world, self._memory)
        self._board.run([("SET", keys.STATUS, report.model_dump_json(), "EX", REPORT_KEPT_S)])
        members, facts = plan.roster.members.values(), report.facts
        troubles = [one.pulse.trouble for one in members if one.pulse and one.pulse.trouble]
        troubles += facts.waiting + [f"files: {NO_ROOM}"] * self._memory.hold_files
        started = all(one.pulse for one in members)
        self._tell(troubles, f"Serving, with detectors: {facts.detectors}" if started else None)

    def _tell(self, troubles: Collection[str], greeting: str | None = None) -> None:
        for trouble in set(troubles) - self._troubles:
            log.warning("Waiting: %s", trouble)
        if self._troubles and not troubles:
            log.warning("Going on")
        self._troubles = set(troubles)
        if greeting and not self._serving:
            self._serving = True
            log.info("%s", greeting)

    def _log_streams(self) -> bool:
        """Returns whether a stream has ended."""
        ended = False
        while self._changes and (events := self._changes.read(0)):
            for event in events:
                assert isinstance(event, StreamEvent)
                if event.stream in self._catalog.streams and not isinstance(event, ObjectEvent):
                    ended |= event.type in (FINISHED, FAILED)
                    detail = event.cause or event.model
                    state = event.type.removeprefix("stream.")
                    about = {"stream": event.stream, "event": event.type}
                    log.info(
                        "%s: %s%s",
                        event.stream,
                        state,
                        f": {detail}" if detail else "",
                        extra=about,
                    )
        return ended
