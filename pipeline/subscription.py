"""Reading several streams' events from Redis, each in order, as a subscriber on its own."""

from collections.abc import Collection
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Literal, TypeAlias

from tinywatch.pipeline import keys
from tinywatch.pipeline.events import GAP, REMOVED, DetectionsEvent, Event, StreamEvent, read_change
from tinywatch.pipeline.store import redis_errors

Start: TypeAlias = Literal["now", "beginning"]
_Timed: TypeAlias = tuple[int, str, bytes, bytes | StreamEvent]

READ_COUNT = 256
READ_ALL_COUNT = 8192  # over all streams, which bounds the memory of catching up
PARSED_AT_ONCE = 128  # with thousands, the garbage collector costs more than the parsing
BEGINNING = b"0-0"
ALL = "*"


@dataclass
class _Cursor:
    entry_id: bytes
    next_seq: int
    skip_below: int = 0


class Subscription:
    """A stream's state changes never overtake the detections that came before them."""

    @redis_errors()
    def __init__(
        self, redis: Any, names: Collection[str] | None, start: Start, *, detections: bool = True
    ) -> None:
        """With `names` None, it follows every stream, those that come later too."""
        self._redis = redis
        self._names = None if names is None else set(names)
        self._detections = detections
        self._cursors: dict[str, _Cursor] = {}
        newest = redis.xrevrange(keys.EVENTS, count=1) if start == "now" else []
        self._changes_id = newest[0][0] if newest else redis.get(keys.EVENTS_TRIMMED) or BEGINNING
        self._forgotten_ends: dict[str, tuple[int, StreamEvent]] = {}
        self._unparsed: list[_Timed] = []
        """The next one last."""
        self._parsed: list[Event] = []
        if detections:
            self._place_cursors(list(stream_names(redis) if names is None else names), start)

    def follow(self, stream: str, from_seq: int) -> None:
        self._cursors[stream] = _Cursor(BEGINNING, from_seq, skip_below=from_seq)
        if self._names is not None:
            self._names.add(stream)

    def drop(self, stream: str) -> None:
        del self._cursors[stream]
        if self._names is not None:
            self._names.remove(stream)

    @redis_errors()
    def read(self, timeout_s: float) -> list[Event]:
        """The next events, with a `gap` where some are missing. Empty after the timeout."""
        if not self._unparsed:
            self._line_up(*self._fetch(timeout_s))
        while self._unparsed and len(self._parsed) < PARSED_AT_ONCE:
            _, stream, entry_id, item = self._unparsed[-1]
            if isinstance(item, StreamEvent):
                self._parsed.append(item)
            elif cursor := self._cursors.get(stream):
                self._parsed += self._check_order(cursor, DetectionsEvent.model_validate_json(item))
                cursor.entry_id = entry_id
            self._unparsed.pop()
        events, self._parsed = self._parsed, []
        return events + self._due_ends()

    @redis_errors()
    def trim(self) -> None:
        """Deletes the events that have been read. Only for a Redis with no other reader."""
        with self._redis.pipeline(transaction=False) as pipe:
            for stream, cursor in self._cursors.items():
                pipe.xtrim(keys.detections(stream), minid=after(cursor.entry_id), approximate=False)
            if not self._unparsed:
                pipe.xtrim(keys.EVENTS, minid=after(self._changes_id), approximate=False)
            pipe.execute()

    def _fetch(self, timeout_s: float) -> tuple[dict[str, list[Any]], set[str]]:
        """Each key's next entries, and the keys that may have more.

        Redis takes one count for all keys. With many streams it is small, so the changes of state
        and the few streams that are busy get reads of their own.
        """
        redis, count, earlier = self._redis, share_of(len(self._cursors) + 1), []
        if count < READ_COUNT:  # before the detections, which they must not overtake
            earlier = redis.xrange(keys.EVENTS, after(self._changes_id), count=READ_ALL_COUNT)
        positions = {keys.detections(name): at.entry_id for name, at in self._cursors.items()}
        positions[keys.EVENTS] = earlier[-1][0] if earlier else self._changes_id
        batches = read_new(redis, positions, count, 0 if earlier else timeout_s)
        full = {key for key in batches if len(batches[key]) == count and key != keys.EVENTS}
        while full and share_of(len(full)) >= 2 * count:
            count = share_of(len(full))
            more = read_new(redis, {key: batches[key][-1][0] for key in full}, count, 0)
            for key, entries in more.items():
                batches[key] += entries
            full = {key for key, entries in more.items() if len(entries) == count}
        batches[keys.EVENTS] = earlier + batches.get(keys.EVENTS, [])
        return batches, full

    def _line_up(self, batches: dict[str, list[Any]], unfinished: set[str]) -> None:
        changes = [
            (entry_id, read_change(fields[b"json"]))
            for entry_id, fields in batches.pop(keys.EVENTS)
        ]
        if self._found_new_streams([change for _, change in changes]):
            return
        timed: list[_Timed] = []
        trimmed = changes and self._redis.get(keys.EVENTS_TRIMMED)
        if trimmed and in_order(self._changes_id) < in_order(trimmed) < in_order(changes[0][0]):
            self._changes_id = trimmed
            timed.append((0, ALL, b"", changes_gap()))
        unread_from_ms = {}
        for key, entries in batches.items():
            stream = keys.stream_of(key)
            timed += [(milliseconds(one), stream, one, fields[b"json"]) for one, fields in entries]
            if key in unfinished:
                unread_from_ms[stream] = timed[-1][0]
        for entry_id, change in changes:
            moment_ms = milliseconds(entry_id)
            if moment_ms >= unread_from_ms.get(change.stream, moment_ms + 1):
                break
            self._changes_id = entry_id
            if self._names is None or change.stream in self._names:
                timed.append((moment_ms, change.stream, entry_id, change))
        self._unparsed = sorted(timed, key=itemgetter(0))[::-1]

    def _place_cursors(self, names: list[str], start: Start) -> None:
        with self._redis.pipeline(transaction=False) as pipe:
            for name in names:
                pipe.hmget(keys.state(name), "seq", "ended")
                (pipe.xrevrange if start == "now" else pipe.xrange)(keys.detections(name), count=1)
            replies = pipe.execute()
        for name, (seq, ended), entries in zip(names, replies[::2], replies[1::2], strict=True):
            self._cursors[name] = cursor = _Cursor(BEGINNING, int(seq or 0))
            if ended and start == "beginning":
                end = StreamEvent.model_validate_json(ended)
                if end.time.timestamp() * 1000 < milliseconds(self._changes_id) + 1:
                    self._forgotten_ends[name] = int(seq), end
            for entry_id, fields in entries:
                cursor.next_seq = DetectionsEvent.model_validate_json(fields[b"json"]).seq
                if start == "now":
                    cursor.entry_id, cursor.next_seq = entry_id, cursor.next_seq + 1

    def _due_ends(self) -> list[StreamEvent]:
        """A file's detections outlast its changes of state, but its reader still gets the end."""
        ends, cursors = {} if self._unparsed else self._forgotten_ends, self._cursors
        due = [name for name in ends if name in cursors and cursors[name].next_seq >= ends[name][0]]
        return [ends.pop(name)[1] for name in due]

    def _found_new_streams(self, changes: list[StreamEvent]) -> bool:
        """A stream goes online before its first detections, so that is when to look for it."""
        if self._names is not None or not self._detections:
            return False
        if all(one.stream in self._cursors and one.type != REMOVED for one in changes):
            return False
        before = self._cursors
        names = stream_names(self._redis)
        self._cursors = {name: before.get(name) or _Cursor(BEGINNING, 0) for name in names}
        return self._cursors.keys() != before.keys()

    def _check_order(self, cursor: _Cursor, event: DetectionsEvent) -> list[Event]:
        if event.seq < cursor.skip_below:
            return []
        expected = cursor.next_seq
        if event.seq != expected and self._is_reborn(event.stream, cursor):
            expected = 0
        cursor.next_seq = event.seq + 1
        return [event] if event.seq == expected else [gap(event.stream, expected, event.seq), event]

    def _is_reborn(self, stream: str, cursor: _Cursor) -> bool:
        """Whether the stream was removed and added again since the cursor's event."""
        added_ms = self._redis.hget(keys.state(stream), "added_ms")
        return cursor.entry_id != BEGINNING and int(added_ms or 0) >= milliseconds(cursor.entry_id)


def share_of(streams: int) -> int:
    """How many entries to read of each."""
    return max(1, min(READ_COUNT, READ_ALL_COUNT // streams))


def stream_names(redis: Any) -> set[str]:
    return {name.decode() for name in redis.smembers(keys.STREAMS)}


def read_new(
    redis: Any, positions: dict[str, bytes], count: int, timeout_s: float
) -> dict[str, list[Any]]:
    """Each key's entries after its position, as of one moment. Waits for there to be some."""
    reply = redis.xread(positions, count, block=max(1, int(timeout_s * 1000)))
    # Redis 7.0 answers a waiting reader with only the first key that a commit wrote to.
    if len(positions) > len(reply) == 1 and reply[0][0].decode() == keys.EVENTS:
        reply = redis.xread(positions, count)
    return {key.decode(): entries for key, entries in reply}


def gap(stream: str, expected_seq: int, found_seq: int) -> StreamEvent:
    cause = f"events {expected_seq} to {found_seq - 1} are no longer in Redis"
    if found_seq < expected_seq:
        cause = f"Redis lost events {found_seq} to {expected_seq - 1}, so those numbers come again"
    return StreamEvent(type=GAP, stream=stream, cause=cause)


def milliseconds(entry_id: bytes) -> int:
    return int(entry_id.partition(b"-")[0])


def in_order(entry_id: bytes) -> tuple[int, ...]:
    return tuple(map(int, entry_id.split(b"-")))


def changes_gap() -> StreamEvent:
    return StreamEvent(type=GAP, stream=ALL, cause="some changes of state are no longer in Redis")


def after(entry_id: bytes) -> str:
    moment, _, number = entry_id.decode().partition("-")
    return f"{moment}-{int(number) + 1}"
