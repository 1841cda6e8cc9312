"""Paging back through the events that Redis still has."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel

from tinywatch.model.errors import UsageError
from tinywatch.pipeline import keys
from tinywatch.pipeline.events import (
    DETECTIONS,
    DetectionsEvent,
    Event,
    ObjectEvent,
    StreamEvent,
    read_change,
)
from tinywatch.pipeline.learning.feedback import mark_name
from tinywatch.pipeline.store import Store, redis_errors

MAX_EVENTS = 1000
MAX_SEARCHED = 20_000  # for one page
READ_COUNT = 500
CURSOR = re.compile(r"[1-9][0-9]{0,14}-[0-9]{1,15}")


class EventPage(BaseModel, frozen=True):
    events: list[DetectionsEvent | ObjectEvent | StreamEvent]
    """Newest first."""
    next: str | None
    """The `before` of the next page. None once all is searched: a short page is not the end."""
    marked: list[str]
    """The ids of those that are marked as false."""


@dataclass(frozen=True)
class Search:
    types: Collection[str]
    streams: Collection[str] = ()
    label: str | None = None
    rule: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    """Both go by when an event was published."""

    @property
    def key(self) -> str:
        if DETECTIONS not in self.types:
            return keys.EVENTS
        if len(self.types) > 1 or len(self.streams) != 1 or self.rule:
            raise UsageError("detections have a history of their own: name one stream, and no more")
        return keys.detections(*self.streams)

    def admits(self, event: Event) -> bool:
        if isinstance(event, DetectionsEvent):
            labels, rule = [one.label for one in event.detections], None
        else:
            labels, rule = (
                ([event.label], event.rule) if isinstance(event, ObjectEvent) else ([], None)
            )
        return (
            event.type in self.types
            and (not self.streams or event.stream in self.streams)
            and (not self.rule or self.rule == rule)
            and (not self.label or self.label.casefold() in map(str.casefold, labels))
        )


@redis_errors()
def read_page(store: Store, search: Search, before: str | None, limit: int) -> EventPage:
    if not 1 <= limit <= MAX_EVENTS:
        raise UsageError(f"a page has 1 to {MAX_EVENTS:,} events")
    if before and not CURSOR.fullmatch(before):
        raise UsageError("`before` is the `next` of an earlier page")
    key, oldest = search.key, _bound(search.since, "-")
    read = read_change if key == keys.EVENTS else DetectionsEvent.model_validate_json
    # Most entries can be passed over by their text, without parsing them.
    parts = {"type": search.types, "stream": search.streams, "rule": [*filter(None, [search.rule])]}
    sieves = [_sieve(field, values) for field, values in parts.items() if values]
    events: list[Event] = []
    for _ in range(MAX_SEARCHED // READ_COUNT):
        newest = f"({before}" if before else _bound(search.until, "+")
        entries = store.redis.xrevrange(key, newest, oldest, READ_COUNT)
        for entry_id, fields in entries:
            before, text = entry_id.decode(), fields[b"json"]
            if all(sieve.search(text) for sieve in sieves) and search.admits(event := read(text)):
                events.append(event)
                if len(events) == limit:
                    return _page(store, events, before)
        if len(entries) < READ_COUNT:
            return _page(store, events, None)
    return _page(store, events, before)


def _sieve(field: str, values: Collection[str]) -> re.Pattern[bytes]:
    return re.compile(f'"{field}":"({"|".join(map(re.escape, values))})"'.encode())


def _bound(moment: datetime | None, otherwise: str) -> str:
    if moment and not moment.tzinfo:
        raise UsageError("a time needs its zone, as in 2027-01-04T18:00:00Z")
    return str(max(1, int(moment.timestamp() * 1000))) if moment else otherwise


def _page(store: Store, events: list[Event], following: str | None) -> EventPage:
    objects = [one for one in events if isinstance(one, ObjectEvent)]
    with store.redis.pipeline(transaction=False) as pipe:
        for event in objects:
            pipe.hexists(keys.marks(event.stream), mark_name(event.id))
        marked = [
            one.id for one, is_marked in zip(objects, pipe.execute(), strict=True) if is_marked
        ]
    return EventPage(events=events, next=following, marked=marked)
