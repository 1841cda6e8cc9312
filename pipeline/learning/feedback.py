"""Marking a detection as false."""

import time
from contextlib import suppress

from tinywatch.model.errors import TinywatchError, UsageError
from tinywatch.model.layout import MAX_SIDE_PX
from tinywatch.pipeline import keys
from tinywatch.pipeline.events import Detection, DetectionsEvent, ObjectEvent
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
    name, mark = f"{seq}.{index}", mark_of(detection.label, detection.box, event)
    add_mark(store, stream, name, mark)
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


def mark_name(event_id: str) -> str:
    return f"event.{event_id}"


def mark_of(label: str, box: tuple[float, ...], event: DetectionsEvent | ObjectEvent) -> Mark:
    left, top, right, bottom = box
    width, height = event.width, event.height
    if not (
        0 <= left < right <= width <= MAX_SIDE_PX and 0 <= top < bottom <= height <= MAX_SIDE_PX
    ):
        raise UsageError("the box is empty, or not inside the picture")
    corners = left / width, top / height, right / width, bottom / height
    return Mark(label=label, corners=corners, at_s=event.time.timestamp())


@redis_errors()
def add_mark(store: Store, stream: str, name: str, mark: Mark) -> bool:
    """Returns whether it is new."""
    if store.redis.hlen(keys.marks(stream)) >= MAX_MARKS:
        raise UsageError(f"{stream} has {MAX_MARKS} marks, which is the limit: forget them first")
    exists = 1, "HEXISTS", keys.WANTED, stream
    writes = [("HSETNX", keys.marks(stream), name, mark.model_dump_json()), touch(stream)]
    return bool((store.guarded([exists], writes) or [0])[0])


def forget_marks(store: Store, stream: str, event_id: str | None = None) -> None:
    key = keys.marks(stream)
    forget = ("UNLINK", key) if event_id is None else ("HDEL", key, mark_name(event_id))
    store.guarded([(1, "HEXISTS", keys.WANTED, stream)], [forget, touch(stream)])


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
