"""What `subscribe` returns: the chosen events, one by one, for as long as the caller asks."""

import logging
import time
from collections import deque
from collections.abc import Collection
from fnmatch import filter as matching
from typing import Self, get_args

from tinywatch.model.errors import TinywatchError, UsageError, show_path
from tinywatch.model.names import nearest
from tinywatch.pipeline.events import DETECTIONS, GAP, TYPES, Event, StreamEvent
from tinywatch.pipeline.group import Delivery, Member
from tinywatch.pipeline.sources import check_name
from tinywatch.pipeline.store import RedisAwayError, Store, redis_errors
from tinywatch.pipeline.subscription import ALL, Start, Subscription, stream_names

log = logging.getLogger(__name__)

POLL_S = 1.0
RETRY_S = 0.25


class GapError(TinywatchError):
    """Events are missing: trimmed before this subscriber read them, or lost by Redis."""


class Inbox:
    """An iterator without end, for one thread. While Redis is away, it waits."""

    def __init__(
        self,
        store: Store,
        streams: Collection[str],
        types: Collection[str],
        group: str | None,
        start: Start,
    ) -> None:
        if start not in get_args(Start):
            raise UsageError(f'start is "now" or "beginning", not {start!r}')
        self._store = store
        self._names = {check_name(name) for name in streams} or None
        self._types = expand_types(types)
        detections = bool(self._types & {DETECTIONS, GAP})
        self._reader: Subscription | Member
        if group is None:
            self._reader = Subscription(store.redis, self._names, start, detections=detections)
        else:
            self._reader = Member(
                store,
                check_name(group, "group"),
                self._names,
                start,
                detections=DETECTIONS in self._types or self._types == {GAP},
                changes=self._types - {DETECTIONS, GAP},
            )
        self._arrived: deque[Delivery] = deque()
        self._unhandled: tuple[str, bytes] | None = None
        self._away = False
        self.closed = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        while not self.closed:
            if event := self.poll(POLL_S):
                return event
        raise StopIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def poll(self, timeout_s: float) -> Event | None:
        """The next event, or None if there is none in time. The one before counts as handled."""
        deadline_s = time.monotonic() + timeout_s
        while not self.closed:
            try:
                self.acknowledge()
                if not self._arrived:
                    self._fetch(min(POLL_S, deadline_s - time.monotonic()))
            except RedisAwayError as error:
                if not (self._away or self.closed):
                    log.warning("Waiting, as the subscriber %s", error)
                self._away = True
                time.sleep(RETRY_S)
            else:
                if self._arrived:
                    if event := self._unwrap():
                        return event
                    continue
            if time.monotonic() >= deadline_s:
                break
        return None

    @redis_errors()
    def unknown_streams(self) -> dict[str, str]:
        """The names asked for that no stream has yet, each with the nearest that one has."""
        known = stream_names(self._store.redis) if self._names else set()
        return {name: nearest(name, sorted(known)) for name in (self._names or known) - known}

    def at_hand(self) -> Event | None:
        """The next event, if it can be had without a word to Redis."""
        return self._unwrap() if self._arrived and not self._unhandled else None

    def acknowledge(self) -> None:
        """Counts the latest event as handled now, for a group's member that asks for no more."""
        if self._unhandled and isinstance(self._reader, Member):
            self._reader.acknowledge(self._unhandled)
            self._unhandled = None

    def close(self) -> None:
        """Ends the iteration. In a group, what is not handled goes to the other members."""
        self.closed = True
        if isinstance(self._reader, Member):
            self._reader.close()

    def _fetch(self, timeout_s: float) -> None:
        if isinstance(self._reader, Member):
            self._arrived += self._reader.read(timeout_s)
        else:
            self._arrived += map(Delivery, self._reader.read(timeout_s))
        self._away = False

    def _unwrap(self) -> Event | None:
        event, self._unhandled = self._arrived.popleft()
        if isinstance(event, StreamEvent) and event.type == GAP:
            if event.stream == ALL and self._types <= {DETECTIONS, GAP}:
                return None
            if GAP not in self._types:
                raise GapError(
                    event.cause if event.stream == ALL else f"{event.stream}: {event.cause}"
                )
            return event
        chosen = self._names is None or event.stream in self._names
        return event if chosen and event.type in self._types else None


def expand_types(patterns: Collection[str]) -> set[str]:
    types = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not (matches := matching(TYPES, pattern.lower())):
            raise UsageError(
                f"there is no type {show_path(pattern)!r}; there is {nearest(pattern, TYPES)}"
            )
        types.update(matches)
    if not types:
        raise UsageError("name at least one type of event")
    return types
