"""Reading several streams' events from Redis, each in order."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from tinywatch.pipeline.events import GAP, DetectionsEvent, Event, StreamEvent
from tinywatch.pipeline.store import EVENTS_KEY, detections_key, redis_errors

Start: TypeAlias = Literal["now", "beginning"]

READ_COUNT = 256
BEGINNING = b"0-0"


@dataclass
class _Cursor:
    entry_id: bytes
    next_seq: int | None


class Subscription:
    """A stream's state changes never overtake the detections that came before them."""

    def __init__(self, redis: Any, start: Start) -> None:
        self._redis = redis
        self._cursors: dict[str, _Cursor] = {}
        self._changes_id = BEGINNING if start == "beginning" else self._last(EVENTS_KEY)[0]

    def follow(self, stream: str, from_seq: int | None) -> None:
        """Adds a stream, from a `seq` or, with None, from now."""
        entry_id = BEGINNING
        if from_seq is None:
            entry_id, last = self._last(detections_key(stream))
            from_seq = DetectionsEvent.model_validate_json(last).seq + 1 if last else None
        self._cursors[stream] = _Cursor(entry_id, from_seq)

    def drop(self, stream: str) -> None:
        del self._cursors[stream]

    @redis_errors()
    def read(self, timeout_s: float) -> list[Event]:
        """The next events, with a `gap` where some were trimmed away. Empty after the timeout."""
        positions = {detections_key(name): at.entry_id for name, at in self._cursors.items()}
        positions[EVENTS_KEY] = self._changes_id
        reply = self._redis.xread(positions, READ_COUNT, block=max(1, int(timeout_s * 1000)))
        batches = {key.decode(): entries for key, entries in reply}
        changes = batches.pop(EVENTS_KEY, [])

        timed: list[tuple[int, Event]] = []
        unread_from_ms = {}
        for key, entries in batches.items():
            stream = key.removeprefix(detections_key(""))
            timed += self._detections(stream, entries)
            if len(entries) == READ_COUNT:
                unread_from_ms[stream] = _milliseconds(entries[-1][0])
        for entry_id, fields in changes:
            change = StreamEvent.model_validate_json(fields[b"json"])
            moment_ms = _milliseconds(entry_id)
            if moment_ms >= unread_from_ms.get(change.stream, moment_ms + 1):
                break
            self._changes_id = entry_id
            if change.stream in self._cursors:
                timed.append((moment_ms, change))
        return [event for _, event in sorted(timed, key=lambda pair: pair[0])]

    @redis_errors()
    def trim(self) -> None:
        """Deletes the detections that have been read. Only for a Redis with no other reader."""
        with self._redis.pipeline(transaction=False) as pipe:
            for stream, cursor in self._cursors.items():
                moment, _, number = cursor.entry_id.decode().partition("-")
                after = f"{moment}-{int(number) + 1}"
                pipe.xtrim(detections_key(stream), minid=after, approximate=False)
            pipe.execute()

    def _detections(self, stream: str, entries: list[Any]) -> list[tuple[int, Event]]:
        cursor = self._cursors[stream]
        timed: list[tuple[int, Event]] = []
        for cursor.entry_id, fields in entries:
            event = DetectionsEvent.model_validate_json(fields[b"json"])
            expected = event.seq if cursor.next_seq is None else cursor.next_seq
            if event.seq < expected:
                continue
            moment_ms = _milliseconds(cursor.entry_id)
            if event.seq > expected:
                cause = f"events {expected} to {event.seq - 1} are no longer in Redis"
                timed.append((moment_ms, StreamEvent(type=GAP, stream=stream, cause=cause)))
            timed.append((moment_ms, event))
            cursor.next_seq = event.seq + 1
        return timed

    @redis_errors()
    def _last(self, key: str) -> tuple[bytes, bytes | None]:
        entries = self._redis.xrevrange(key, count=1)
        return (entries[0][0], entries[0][1][b"json"]) if entries else (BEGINNING, None)


def _milliseconds(entry_id: bytes) -> int:
    return int(entry_id.partition(b"-")[0])
