"""Marking a detection as false."""

import time
from contextlib import suppress

from tinywatch.model.errors import TinywatchError, UsageError
from tinywatch.pipeline import keys
from tinywatch.pipeline.events import Detection, DetectionsEvent
from tinywatch.pipeline.learning.records import Mark, read_marks
from tinywatch.pipeline.store import Store, redis_errors
from tinywatch.pipeline.subscription import BEGINNING

MAX_MARKS = 200
ANSWER_S = 10.0
POLL_S = 0.1
PAGE = 500


@redis_errors()
def mark_false(store: Store, stream: str, seq: int, index: int | None) -> Detection:
    """Waits until the stream's worker has kept the picture. Raises TinywatchError if it cannot."""
    event = _find_event(store, stream, seq)
    detection = event.detections[index := _choose(event, index)]
    if store.redis.hlen(keys.marks(stream)) >= MAX_MARKS:
        raise UsageError(f"{stream} has {MAX_MARKS} marks, which is the limit: forget them first")
    size = event.width, event.height, event.width, event.height
    corners = tuple(value / side for value, side in zip(detection.box, size, strict=True))
    mark = Mark(label=detection.label, corners=corners, at_s=event.time.timestamp())
    name, text = f"{seq}.{index}", mark.model_dump_json()
    exists = 1, "HEXISTS", keys.WANTED, stream
    store.guarded([exists], [("HSETNX", keys.marks(stream), name, text), touch(stream)])
    deadline_s = time.monotonic() + ANSWER_S
    while (state := read_marks(store.redis, stream).get(name, mark).state) == "new":
        if time.monotonic() > deadline_s:
            break
        time.sleep(POLL_S)
    if state == "taken":
        return detection
    store.redis.hdel(keys.marks(stream), name)
    if state == "new":
        raise TinywatchError(f"{stream} is not running, so the picture is not to be had")
    raise TinywatchError("that picture is no longer kept: mark the same thing in a later event")


def forget_marks(store: Store, stream: str) -> None:
    store.guarded([], [("UNLINK", keys.marks(stream)), touch(stream)])


def touch(stream: str) -> tuple[str | int, ...]:
    """The command that has the stream's marks read again."""
    return "HINCRBY", keys.state(stream), "marks", 1


def _choose(event: DetectionsEvent, index: int | None) -> int:
    count = len(event.detections)
    if index is None and count == 1:
        return 0
    if index is None or not 0 <= index < count:
        listed = (f"{n}: {one.label} at {list(one.box)}" for n, one in enumerate(event.detections))
        choice = f"choose one of its detections: {'; '.join(listed)}" if count else "it has none"
        raise UsageError(f"event {event.seq} of {event.stream}: {choice}")
    return index


def _find_event(store: Store, stream: str, seq: int) -> DetectionsEvent:
    before, wanted = b"+", f'"seq":{seq},'.encode()
    while before != BEGINNING:
        entries = store.redis.xrevrange(keys.detections(stream), before, count=PAGE)
        with suppress(StopIteration):
            text = next(fields[b"json"] for _, fields in entries if wanted in fields[b"json"])
            return DetectionsEvent.model_validate_json(text)
        before = b"(" + entries[-1][0] if len(entries) == PAGE else BEGINNING
    raise UsageError(f"Redis holds no event {seq} of {stream}")
