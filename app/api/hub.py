"""Live events for many subscribers, read from Redis once.

A subscriber has no queue. It walks through the hub's recent batches, and one that resumes or has
fallen behind those reads from Redis by itself. So one that stalls costs nothing.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tinywatch.pipeline.events import DETECTIONS, GAP
from tinywatch.pipeline.store import StoreError
from tinywatch.pipeline.subscription import ALL
from tinywatch.pipeline.tail import Item, Place, Tail

KEPT_BYTES = 8 << 20
KEPT_BATCHES = 100
LEAST_REST_S = 0.025
REST_PER_SUBSCRIBER_S = 0.002  # a write costs the same whatever it holds
MOST_REST_S = 0.25
RESTS = 20  # a read is followed by at least so many times its own length
RETRY_S = 0.5
KEEP_ALIVE_S = 10.0


class Wish(NamedTuple):
    streams: frozenset[str]
    """Empty for all."""
    types: frozenset[str]

    def admits(self, item: Item) -> bool:
        """A gap in what it has asked for always is."""
        if item.stream == ALL:
            return bool(self.types - {DETECTIONS})
        kind = DETECTIONS if item.type == GAP else item.type
        return kind in self.types and (not self.streams or item.stream in self.streams)


def detections_of(wishes: Iterable[Wish]) -> set[str] | None:
    """None for all streams."""
    named = [one.streams for one in wishes if DETECTIONS in one.types]
    return set[str]().union(*named) if all(named) else None


def messages(items: Iterable[Item]) -> bytes:
    """A gap has no id, as it shares the place of the event after it."""
    return b"".join(
        b"data: %b\n\n" % one.json
        if one.type == GAP
        else b"id: %b\ndata: %b\n\n" % (str(one.place).encode(), one.json)
        for one in items
    )


@dataclass
class _Batch:
    number: int
    joined: int
    """It holds what so many subscribers, counted from the first, have asked for."""
    start: Place
    end: Place
    items: list[Item]
    size_bytes: int
    texts: dict[Wish, bytes] = field(default_factory=dict)

    def text(self, wish: Wish) -> bytes:
        if wish not in self.texts:
            if sum(map(len, self.texts.values())) >= 2 * self.size_bytes:
                self.texts.clear()  # many different wishes must not multiply its memory
            self.texts[wish] = messages(filter(wish.admits, self.items))
        return self.texts[wish]


class Hub:
    """For the server's event loop."""

    def __init__(self, redis: Any) -> None:
        self._redis = redis
        self._wishes: Counter[Wish] = Counter()
        self._joined = 0
        self._batches: deque[_Batch] = deque()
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
            async for text, reached in self._walk(wish, place, self._joined, resuming=place < now):
                if text or time.monotonic() - quiet_from_s > KEEP_ALIVE_S:
                    yield text or b": still open\nid: %b\n\n" % str(reached).encode()
                    quiet_from_s = time.monotonic()
        finally:
            self._wishes -= Counter([wish])

    async def _walk(
        self, wish: Wish, place: Place, joined: int, *, resuming: bool
    ) -> AsyncIterator[tuple[bytes, Place]]:
        own: Tail | None = None
        number: int | None = None
        """Of its next batch, while it keeps up."""
        while True:
            text, batches = b"", self._batches
            if number is not None and batches and number >= batches[0].number:
                if number > batches[-1].number:
                    await self._next_turn()
                else:
                    batch, number = batches[number - batches[0].number], number + 1
                    text, place = batch.text(wish), batch.end
            elif not (usable := [one for one in batches if one.joined >= joined]) or (
                number is None and usable[-1].end <= place
            ):
                await self._next_turn()
            elif usable[0].start <= place and not resuming:
                batch, own = next(one for one in usable if one.end > place), None
                fresh = (one for one in batch.items if one.place > place and wish.admits(one))
                text, place, number = messages(fresh), batch.end, batch.number + 1
            else:
                own = own or Tail(self._redis, place, resuming=resuming or number is not None)
                try:
                    items = await asyncio.to_thread(own.read, detections_of([wish]))
                except StoreError:
                    await asyncio.sleep(RETRY_S)
                else:
                    text, place = messages(filter(wish.admits, items)), own.reached
                    number, resuming = None, False
            yield text, place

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
                self._keep(_Batch(number, joined, start, tail.reached, items, size_bytes))
                number += 1
                busy_s = RESTS * (time.monotonic() - started_s)
                writing_s = REST_PER_SUBSCRIBER_S * self.subscribers
                rest_s = (
                    0 if tail.is_behind else min(MOST_REST_S, max(LEAST_REST_S, busy_s, writing_s))
                )
            self._turn()
            await asyncio.sleep(rest_s)
        self._batches = deque()

    def _keep(self, batch: _Batch) -> None:
        batches = self._batches
        batches.append(batch)
        while len(batches) > KEPT_BATCHES or (
            len(batches) > 1 and sum(one.size_bytes for one in batches) > KEPT_BYTES
        ):
            batches.popleft()
