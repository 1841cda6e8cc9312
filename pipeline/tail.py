"""The events of many streams as text, in one order, so that one short id says where to go on.

Redis stamps every key's entries from one clock. So once a millisecond is over, its entries have
a fixed order: the detections by stream, and then the other events.
"""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection
from operator import attrgetter
from typing import Any, NamedTuple, Self
from urllib.parse import quote, unquote

from pydantic_core import from_json

from tinywatch.model.errors import UsageError
from tinywatch.pipeline import keys
from tinywatch.pipeline.events import DETECTIONS, GAP, StreamEvent
from tinywatch.pipeline.store import redis_errors
from tinywatch.pipeline.subscription import changes_gap, gap, in_order, share_of, stream_names

LAST = 2**63
ID = re.compile(r"([0-9]{1,15})(?:-([0-9]{1,15})(?:-(.+))?)?")
SEQ = re.compile(rb'"seq":([0-9]+)')


class Place(NamedTuple):
    ms: int
    is_change: bool = True
    stream: str = ""
    number: int = LAST

    @classmethod
    def of(cls, key: str, entry_id: bytes) -> Self:
        ms, number = in_order(entry_id)
        is_change = key == keys.EVENTS
        return cls(ms, is_change, "" if is_change else keys.stream_of(key), number)

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := ID.fullmatch(text)):
            raise UsageError("Last-Event-ID is not the id of an event")
        ms, number, stream = found.groups()
        return cls(int(ms), not stream, unquote(stream or ""), int(number or LAST))

    def __str__(self) -> str:
        if self.number == LAST:
            return str(self.ms)
        return f"{self.ms}-{self.number}" + ("" if self.is_change else f"-{quote(self.stream)}")

    def cursor(self, key: str) -> bytes:
        """The id after which the key's entries lie beyond this place."""
        theirs, ours = Place.of(key, b"0-0")[1:3], self[1:3]
        if theirs == ours:
            return b"%d-%d" % (self.ms, self.number)
        return b"%d-%d" % (max(0, self.ms - (theirs > ours)), LAST)


class Item(NamedTuple):
    place: Place
    stream: str
    type: str
    json: bytes


@redis_errors()
def present(redis: Any) -> Place:
    """The end of the last millisecond that is over."""
    return Place(_ms(redis.time()) - 1)


class Tail:
    """For one thread at a time. `read` raises StoreError, and may then be called again."""

    def __init__(self, redis: Any, place: Place, *, resuming: bool = False) -> None:
        self.reached = place
        """All up to here has been read."""
        self._redis = redis
        self._resuming = resuming
        self._end = place
        self._cursors: dict[str, bytes] = {}
        self._next_seqs: dict[str, int] = {}
        self._unfinished: set[str] = set()
        """The keys that may have more before `_end`."""
        self._pending: list[Item] = []

    @property
    def is_behind(self) -> bool:
        return bool(self._unfinished)

    @redis_errors()
    def read(self, detections_of: Collection[str] | None) -> list[Item]:
        """What has come since. None is all streams; while it `is_behind`, the earlier ones hold."""
        if not self._unfinished:
            self._begin_round(detections_of)
        count = share_of(len(self._unfinished))
        held = Counter(one.place.stream for one in self._pending)
        self._fetch([key for key in self._unfinished if held[self._place(key).stream] < count])
        self._pending.sort(key=attrgetter("place"))
        self.reached = max(self.reached, min(map(self._place, self._unfinished), default=self._end))
        ready = bisect_right(self._pending, self.reached, key=attrgetter("place"))
        if not self._unfinished:
            self.reached, ready = self._end, len(self._pending)
        items, self._pending = self._pending[:ready], self._pending[ready:]
        return items

    def _place(self, key: str) -> Place:
        return Place.of(key, self._cursors[key])

    def _begin_round(self, streams: Collection[str] | None) -> None:
        end = present(self._redis)  # first, so that every stream with earlier events is listed
        names = stream_names(self._redis) if streams is None else streams
        trimmed = self._redis.get(keys.EVENTS_TRIMMED)
        wanted, cursors = [keys.EVENTS, *map(keys.detections, names)], self._cursors
        self._cursors = {key: cursors.get(key) or self.reached.cursor(key) for key in wanted}
        self._next_seqs = {key: seq for key, seq in self._next_seqs.items() if key in self._cursors}
        if trimmed and in_order(trimmed) > in_order(self._cursors[keys.EVENTS]):
            self._cursors[keys.EVENTS] = trimmed
            self._pending.append(_gap_at(self._place(keys.EVENTS), changes_gap()))
        self._end, self._unfinished = end, set(wanted)

    def _fetch(self, wanted: list[str]) -> None:
        count = share_of(len(wanted))
        with self._redis.pipeline(transaction=False) as pipe:
            pipe.xread({key: self._cursors[key] for key in wanted}, count).time()
            reply, now = pipe.execute()
        found = {key.decode(): entries for key, entries in reply}
        for key in wanted:
            if not (entries := found.get(key)) or self._take(key, entries, _ms(now)) < count:
                self._unfinished.remove(key)

    def _take(self, key: str, entries: list[Any], now_ms: int) -> int:
        """Returns how many were due. One stamped after `now_ms` is: the clock was set back."""
        items = []
        for entry_id, fields in entries:
            place, text = Place.of(key, entry_id), fields[b"json"]
            if self._end.ms < place.ms <= now_ms:
                break
            about = from_json(text) if place.is_change else None
            stream, kind = (about["stream"], about["type"]) if about else (place.stream, DETECTIONS)
            items.append(Item(place, stream, kind, text))
        if items:
            self._pending += items if key == keys.EVENTS else self._gaps(key, items) + items
            self._cursors[key] = entries[len(items) - 1][0]
        return len(items)

    def _gaps(self, key: str, items: list[Item]) -> list[Item]:
        place, stream, _, _ = items[0]
        first, expected, found = _seq(items[0]), self._next_seqs.get(key), None
        unknown = first and expected is None and self._resuming
        if first and expected not in (None, first):  # from 0, it is a new stream of that name
            found = gap(stream, expected or 0, first)
        elif unknown and not self._redis.xrange(key, max=self._cursors[key], count=1):
            cause = f"the events before {first} are no longer in Redis"
            found = StreamEvent(type=GAP, stream=stream, cause=cause)
        self._next_seqs[key] = _seq(items[-1]) + 1
        return [_gap_at(place, found)] if found else []


def _gap_at(place: Place, event: StreamEvent) -> Item:
    return Item(place, event.stream, GAP, event.model_dump_json().encode())


def _seq(item: Item) -> int:
    found = SEQ.search(item.json)
    assert found
    return int(found[1])


def _ms(time: tuple[int, int]) -> int:
    return time[0] * 1000 + time[1] // 1000
