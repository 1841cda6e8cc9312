"""The thread that commits a worker's answered frames to Redis."""

import time
from weakref import WeakKeyDictionary

from tinywatch.pipeline.evidence.clerk import Clerk
from tinywatch.pipeline.ledger import Ledger
from tinywatch.pipeline.queues import Queues, Ready
from tinywatch.pipeline.store import Claim, Commit, Store, StoreError
from tinywatch.pipeline.stream import Shot, Stream

RETRY_S = 0.25
SWEEP_EVERY_S = 1.0
GATHERING_S = 0.02  # carried frames come in no chunk, and a commit for each would cost too much


class Publisher:
    def __init__(self, store: Store, queues: Queues, clerk: Clerk) -> None:
        self._store = store
        self._queues = queues
        self._clerk = clerk
        self._ledgers: WeakKeyDictionary[Stream, Ledger] = WeakKeyDictionary()
        self._sweep_at_s = 0.0
        self.trouble: str | None = None
        """Why Redis takes no events, for as long as it does not."""

    def run(self) -> None:
        while True:
            self._publish(batch := self._queues.take_ready(SWEEP_EVERY_S))
            if any(isinstance(one, Shot) and one.like for _, items, _ in batch for one in items):
                time.sleep(GATHERING_S)
            if time.monotonic() >= self._sweep_at_s:
                self._sweep_at_s = time.monotonic() + SWEEP_EVERY_S
                self._publish(self._abandoned())

    def _abandoned(self) -> list[Ready]:
        """A camera that is away brings no frame at which its tracks could end."""
        ledgers = self._ledgers.items()
        return [Ready(stream, [], False) for stream, one in ledgers if one.is_abandoned(stream)]

    def _publish(self, batch: list[Ready]) -> None:
        prepared = [self._ledger(one).prepare(one, items, last=last) for one, items, last in batch]
        lost = self._commit([commit for commit, _ in prepared]) if batch else []
        now_s = time.monotonic()
        for (stream, items, _), (_, last) in zip(batch, prepared, strict=True):
            if shots := [item for item in items if isinstance(item, Shot)]:
                stream.counts.published += len(shots)
                if not shots[0].audit:
                    stream.counts.lag_s = now_s - shots[0].taken_s + shots[0].age_s
                if stream.live:
                    self._time(shots, now_s)
            if last or stream.claim in lost:
                self._ledgers.pop(stream).close()
                self._queues.remove(stream)

    def _time(self, shots: list[Shot], now_s: float) -> None:
        add = self._queues.stages.add_frame
        for one in shots:
            if one.sent_s and not one.audit:  # a teacher's frames go another way
                ago_s = now_s - one.taken_s, now_s - one.sent_s, now_s - one.answered_s
                add(ago_s[0] + one.age_s, *ago_s)

    def _ledger(self, stream: Stream) -> Ledger:
        if stream not in self._ledgers:
            self._ledgers[stream] = Ledger(stream, self._clerk)
        return self._ledgers[stream]

    def _commit(self, commits: list[Commit]) -> list[Claim]:
        """Waits for Redis as long as it takes. Meanwhile the queues fill, and hold the readers."""
        while True:
            try:
                lost = self._store.commit(commits)
            except StoreError as error:
                self.trouble = str(error)
                time.sleep(RETRY_S)
            else:
                self.trouble = None
                return lost
