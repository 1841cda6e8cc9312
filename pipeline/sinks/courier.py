"""One sink at work: it reads as a consumer group, and carries out what its line decides."""

import threading
import time
from contextlib import closing, suppress

from tinywatch.model.errors import TinywatchError, UsageError
from tinywatch.pipeline import keys
from tinywatch.pipeline.events import GAP, ObjectEvent, StreamEvent
from tinywatch.pipeline.group import Delivery, Member
from tinywatch.pipeline.sinks.book import Sink, place_groups
from tinywatch.pipeline.sinks.facts import facts_of
from tinywatch.pipeline.sinks.line import Held, Line, Outcome
from tinywatch.pipeline.sinks.sender import Sender, make_sender
from tinywatch.pipeline.sinks.snapshots import NotYetError, Snapshots
from tinywatch.pipeline.sinks.tally import Tally
from tinywatch.pipeline.store import Store, StoreError, read_record
from tinywatch.pipeline.subscription import milliseconds

POLL_S = 0.25
AFTER_FAULT_S = 5.0
STATES = {"delivered": "ok", "rejected": "rejecting"}


class Courier:
    """It works for as long as both the lease and the sink's record are the ones it was given."""

    def __init__(self, store: Store, name: str, record: bytes, lease: str) -> None:
        self._store = store
        self._name = name
        self._sink = sink = read_record(Sink, record)
        self._mandate = (
            (lease, "GET", keys.SINKS_LEASE),
            (record.decode(), "HGET", keys.SINKS, name),
        )
        self._tally = Tally(store, name, sink.id, lease)
        self._snapshots = Snapshots(store, sink.spec.max_age)
        self._line = Line[Delivery](sink.spec.max_age)
        self._arrived: list[Delivery] = []
        self._state = "ok"
        self._down: str | None = None

    def run(self, stop: threading.Event) -> None:
        try:
            with (
                closing(make_sender(self._name, self._sink.spec, self._sink.id)) as sender,
                closing(self._sink.join(self._store)) as member,
            ):
                member.forget_unchosen()
                while not stop.is_set() and self._step(sender, member, stop):
                    pass
        except StoreError:
            pass  # the controller tells of Redis, and the keeper starts us again
        except Exception as error:
            # Another library's message may hold a secret.
            ours = isinstance(error, TinywatchError)
            self._tally.error(str(error) if ours else f"it broke down with {type(error).__name__}")
            self._tally.state("retrying")
            with suppress(StoreError):
                self._tally.write()
            stop.wait(AFTER_FAULT_S)
        while not self._finish() and not stop.wait(POLL_S):
            pass

    def _finish(self) -> bool:
        with suppress(TinywatchError):
            self._tally.write()
            place_groups(self._store)  # a last read may have brought a removed sink's group back
        return self._tally.is_written

    def _step(self, sender: Sender, member: Member, stop: threading.Event) -> bool:
        """Returns whether to go on."""
        try:
            self._tally.write()
            if not (replies := self._store.guarded(self._mandate, [("TIME",)])):
                return False
            self._work(sender, member, int(replies[0][0]) + int(replies[0][1]) / 1e6, stop)
            self._tally.write()
        except NotYetError:
            stop.wait(POLL_S)
        except StoreError:  # another `serve` may have taken over, so the broker is left alone
            stop.wait(POLL_S)
            return True
        down, was_down = sender.tend(), self._down
        if down and down != was_down:
            self._tally.error(down)
        elif was_down and not down:
            self._line.wake()
        self._down = down
        self._tally.state("retrying" if down else self._state)
        return True

    def _work(self, sender: Sender, member: Member, redis_s: float, stop: threading.Event) -> None:
        """Redis's time tells an event's age, as it stamps them. It may jump, so we keep our own."""
        line, now_s = self._line, time.monotonic()
        self._sift(member, now_s, redis_s)
        for delivery in line.give_up(now_s):
            self._tally.count("expired")
            self._acknowledge(member, delivery)
        self._tally.write()
        held, due_s = line.next()
        wait_s = min(POLL_S, max(0.0, due_s - now_s))
        if wait_s and not line.has_room:
            stop.wait(wait_s)
        elif (wait_s or not line.waiting) and self._read(member, wait_s):
            pass
        elif held and not wait_s:
            self._try(sender, member, held, now_s)

    def _read(self, member: Member, wait_s: float) -> bool:
        self._arrived = member.read(wait_s)
        for event, _ in self._arrived:
            if isinstance(event, StreamEvent) and event.type == GAP:
                self._tally.count("gaps")
                self._tally.error(f"a gap: {event.cause}")
        return bool(self._arrived)

    def _sift(self, member: Member, now_s: float, redis_s: float) -> None:
        """A step after the read, during which the filters may have been edited."""
        arrived, self._arrived, line = self._arrived, [], self._line
        # After a break with Redis, the group hands us again what we hold.
        held = {one.item.receipt for one in line.waiting + line.aside} - {None}
        for delivery in arrived:
            event, receipt = delivery
            if not self._sink.spec.chooses(event):
                self._acknowledge(member, delivery)
            elif receipt not in held:
                age_s = redis_s - milliseconds(receipt[1]) / 1000 if receipt else 0
                line.add(delivery, now_s - max(0, age_s))

    def _try(self, sender: Sender, member: Member, held: Held[Delivery], now_s: float) -> None:
        event = held.item.event
        wanted = (
            isinstance(event, ObjectEvent) and self._sink.spec.wants_snapshots and event.snapshot
        )
        picture = self._snapshots.get(wanted, held.stored_s, now_s) if wanted else None
        try:
            outcome = sender.send(facts_of(self._name, event, picture), picture)
        except UsageError as error:
            outcome = Outcome("rejected", f"for {event.type}: {error}")
        self._line.report(held, outcome, time.monotonic())
        if outcome.final or held in self._line.waiting:
            self._state = STATES.get(outcome.result, "retrying")
        if not outcome.ok:
            self._tally.error(outcome.detail)
        if outcome.final:
            self._tally.count(outcome.result)
            if outcome.result == "delivered" and wanted and not (picture and outcome.whole):
                self._tally.count("without_snapshot")
            self._acknowledge(member, held.item)

    def _acknowledge(self, member: Member, delivery: Delivery) -> None:
        if delivery.receipt:
            self._tally.acknowledge(member.acknowledgement(delivery.receipt))
