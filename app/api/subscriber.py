"""One reader of live events. It has no queue, so one that stalls costs nothing.

It walks through the hub's recent batches. One that resumes, or has fallen behind those, reads from
Redis by itself until it has caught up.
"""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tinywatch.pipeline.events import DETECTIONS, GAP
from tinywatch.pipeline.store import StoreError
from tinywatch.pipeline.subscription import ALL
from tinywatch.pipeline.tail import Item, Place, Tail

RETRY_S = 0.5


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
class Batch:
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


class Subscriber:
    def __init__(
        self, redis: Any, wish: Wish, place: Place, joined: int, *, resuming: bool
    ) -> None:
        """`joined` is its number among all that the hub has had."""
        self.place = place
        """All up to here has been handed out."""
        self._redis = redis
        self._wish = wish
        self._joined = joined
        self._resuming = resuming
        self._own: Tail | None = None
        self._next: int | None = None
        """The number of its next batch, while it keeps up."""

    async def step(self, batches: Sequence[Batch]) -> bytes | None:
        """Its next messages, if any. None if it has to wait for the hub's next batch."""
        if self._next is not None and batches and self._next >= batches[0].number:
            if self._next > batches[-1].number:
                return None
            return self._pass(batches[self._next - batches[0].number]).text(self._wish)
        usable = [one for one in batches if one.joined >= self._joined]
        if not usable or (self._next is None and usable[-1].end <= self.place):
            return None
        if self._resuming or self.place < usable[0].start:
            return await self._read_alone()
        place, self._own = self.place, None
        batch = self._pass(next(one for one in usable if one.end > place))
        return messages(one for one in batch.items if one.place > place and self._wish.admits(one))

    def _pass(self, batch: Batch) -> Batch:
        self.place, self._next = batch.end, batch.number + 1
        return batch

    async def _read_alone(self) -> bytes:
        resuming = self._resuming or self._next is not None
        own = self._own = self._own or Tail(self._redis, self.place, resuming=resuming)
        try:
            items = await asyncio.to_thread(own.read, detections_of([self._wish]))
        except StoreError:
            await asyncio.sleep(RETRY_S)
            return b""
        self.place, self._next, self._resuming = own.reached, None, False
        return messages(filter(self._wish.admits, items))
