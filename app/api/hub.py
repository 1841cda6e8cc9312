"""Live events for many subscribers, read from Redis once."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from tinywatch.app.api.subscriber import RETRY_S, Batch, Subscriber, Wish, detections_of
from tinywatch.pipeline.store import StoreError
from tinywatch.pipeline.tail import Place, Tail

KEPT_BYTES = 8 << 20
KEPT_BATCHES = 100
LEAST_REST_S = 0.025
REST_PER_SUBSCRIBER_S = 0.002  # a write costs the same whatever it holds
MOST_REST_S = 0.25
RESTS = 20  # a read is followed by at least so many times its own length
KEEP_ALIVE_S = 10.0


class Hub:
    """For the server's event loop."""

    def __init__(self, redis: Any) -> None:
        self._redis = redis
        self._wishes: Counter[Wish] = Counter()
        self._joined = 0
        self._batches: deque[Batch] = deque()
        self._turned = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    @property
    def subscribers(self) -> int:
        return self._wishes.total()

    async def follow(self, wish: Wish, place: Place, now: Place) -> AsyncIterator[bytes]:
        """Server-Sent Events, from after `place`, without end."""
        self._wishes[wish] += 1
        self._joined += 1
        if not self._task or self._task.done():
            self._batches = deque()
            self._task = asyncio.create_task(self._read(Tail(self._redis, now)))
            self._task.add_done_callback(self._turn)
        try:
            yield b": open\nid: %b\n\n" % str(place).encode()
            quiet_from_s = time.monotonic()
            subscriber = Subscriber(self._redis, wish, place, self._joined, resuming=place < now)
            while True:
                if (text := await subscriber.step(self._batches)) is None:
                    await self._next_turn()
                if text or time.monotonic() - quiet_from_s > KEEP_ALIVE_S:
                    yield text or b": still open\nid: %b\n\n" % str(subscriber.place).encode()
                    quiet_from_s = time.monotonic()
        finally:
            self._wishes -= Counter([wish])

    async def _next_turn(self) -> None:
        """If the reading has failed, so do the subscribers, which then connect again."""
        task = self._task
        assert task
        if not task.done():
            await self._turned.wait()
        if task.done():
            task.result()

    def _turn(self, _: object = None) -> None:
        self._turned.set()
        self._turned.clear()

    async def _read(self, tail: Tail) -> None:
        number = joined = 0
        while self._wishes:
            started_s, start, rest_s = time.monotonic(), tail.reached, RETRY_S
            joined = joined if tail.is_behind else self._joined
            with suppress(StoreError):  # subscribers wait, as the client's do
                items = await asyncio.to_thread(tail.read, detections_of(self._wishes))
                size_bytes = sum(len(one.json) for one in items)
                self._keep(Batch(number, joined, start, tail.reached, items, size_bytes))
                number += 1
                busy_s = RESTS * (time.monotonic() - started_s)
                writing_s = REST_PER_SUBSCRIBER_S * self.subscribers
                rest_s = (
                    0 if tail.is_behind else min(MOST_REST_S, max(LEAST_REST_S, busy_s, writing_s))
                )
            self._turn()
            await asyncio.sleep(rest_s)
        self._batches = deque()

    def _keep(self, batch: Batch) -> None:
        batches = self._batches
        batches.append(batch)
        while len(batches) > KEPT_BATCHES or (
            len(batches) > 1 and sum(one.size_bytes for one in batches) > KEPT_BYTES
        ):
            batches.popleft()
