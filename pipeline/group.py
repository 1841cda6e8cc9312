"""A member of a consumer group: it shares events with the others, and takes over from the dead."""

import hashlib
import math
import secrets
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import redis

from tinywatch.pipeline import keys
from tinywatch.pipeline.events import GAP, DetectionsEvent, Event, StreamEvent, read_change
from tinywatch.pipeline.store import Command, Store, StoreError, load_script, redis_errors
from tinywatch.pipeline.subscription import (
    ALL,
    BEGINNING,
    Start,
    changes_gap,
    gap,
    milliseconds,
    read_new,
    stream_names,
)

RESCUE_EVERY_S = 1.0
HUNG_AFTER_S = 60.0
BATCH_S = 0.1  # of the handler's time, so that a slow one holds back little from the others
MAX_BATCH = 256


class Delivery(NamedTuple):
    event: Event
    receipt: tuple[str, bytes] | None = None
    """Its key and entry, if it has to be acknowledged."""


class Member:
    """Each event goes to one member. It goes to another if that one dies before `acknowledge`."""

    def __init__(
        self,
        store: Store,
        group: str,
        names: Collection[str] | None,
        start: Start,
        *,
        detections: bool,
        changes: Collection[str],
        alone: bool = False,
    ) -> None:
        """`names` None is every stream. `changes` are the other types that it wants.

        `alone` is for a group that has one member at a time. It gets all changes, whatever its
        choice, and first of all what any member before it left unhandled.
        """
        self._store = store
        self._redis = store.redis
        self._script = load_script(store.redis, "group.lua")
        self._group = group
        self._names = None if names is None else set(names)
        self._detections = detections
        # All streams' changes lie in one key, and a member must not use up those of another choice.
        choice = hashlib.sha256(repr((names and sorted(names), sorted(changes))).encode())
        self._changes_group = f"{group} {choice.hexdigest()[:12]}" if changes else None
        if alone:
            self._changes_group = f"{group} all"
        self._alone = alone
        self._positions: dict[str, bytes] = {}
        self._due: list[str] = []
        """Keys that were seen to have new entries."""
        self._presence: Any = None
        self._member = ""
        self._batch = 1
        self._handed: tuple[int, float] | None = None
        self._rescue_at_s = 0.0
        self._join(start)

    def read(self, timeout_s: float) -> list[Delivery]:
        """Call it when all that it returned before is acknowledged. Empty after the timeout."""
        if self._handed:
            count, since_s = self._handed
            fits = int(count * BATCH_S / max(time.monotonic() - since_s, 1e-6))
            self._batch = max(1, min(MAX_BATCH, 2 * self._batch, fits))
        try:
            deliveries = self._read(min(timeout_s, RESCUE_EVERY_S))
        except StoreError:
            self.close()  # what a lost reply held is then a dead member's
            raise
        self._handed = (len(deliveries), time.monotonic()) if deliveries else None
        return deliveries

    @redis_errors()
    def acknowledge(self, receipt: tuple[str, bytes]) -> None:
        self._redis.execute_command(*self.acknowledgement(receipt))

    def acknowledgement(self, receipt: tuple[str, bytes]) -> Command:
        key, entry_id = receipt
        group = self._changes_group if key == keys.EVENTS else self._group
        return "XACK", key, str(group), entry_id.decode()

    @redis_errors()
    def forget_unchosen(self) -> None:
        """Deletes the group's positions in the detections that this member does not read."""
        _forget_detections(self._redis, self._group, self._chosen)

    @property
    def _chosen(self) -> Collection[str]:
        return (self._names or [ALL]) if self._detections else []

    def close(self) -> None:
        presence, self._presence = self._presence, None
        if presence:
            with suppress(redis.RedisError), presence:
                presence.unsubscribe()
                presence.get_message(timeout=1)

    @redis_errors()
    def _join(self, start: Start) -> None:
        """Where the group has been before, it misses nothing: also not a stream that is new."""
        chosen = [f"{self._group} {name}" for name in self._chosen]
        prefix = f"{self._group} "
        known = {one.decode() for one in self._redis.sscan_iter(keys.GROUPS, f"{prefix}*", 1000)}
        been = {keys.detections(one.removeprefix(prefix)) for one in known}
        wanted = "$" if start == "now" else "0"
        sources = self._sources()
        starts = [
            "" if key != keys.EVENTS and {key, keys.detections(ALL)} & been else wanted
            for key in sources
        ]
        self._step("join", sources, starts=starts)
        self._store.guarded([], [["SADD", keys.GROUPS, one] for one in chosen])

    @redis_errors()
    def _read(self, timeout_s: float) -> list[Delivery]:
        if time.monotonic() >= self._rescue_at_s or not self._presence:
            self._be_present()
            started_s = time.monotonic()
            if rescued := self._step("rescue", self._sources()):
                return rescued
            # It looks at every stream, so with thousands it has to be rarer.
            self._rescue_at_s = started_s + max(RESCUE_EVERY_S, 20 * (time.monotonic() - started_s))
        if self._due:
            sources, self._due = self._due[: self._batch], self._due[self._batch :]
            return self._step("take", [key for key in sources if key in self._positions])
        # With no member to take them, changes still tell us of a new stream.
        new = read_new(self._redis, {keys.EVENTS: b"$"} | self._positions, 1, timeout_s)
        heads_ms = {key: milliseconds(entries[0][0]) for key, entries in new.items()}
        # A change of state waits for the detections before it, those of a new stream too.
        change_ms = heads_ms.pop(keys.EVENTS, math.inf)
        oldest_first = sorted(heads_ms, key=heads_ms.__getitem__)
        self._due = [key for key in oldest_first if heads_ms[key] <= change_ms]
        if self._due:
            return self._read(timeout_s)
        if change_ms == math.inf:
            return []
        before = self._positions.keys()
        if self._names is None and self._detections and set(self._sources()) - before:
            return []
        if not self._changes_group:
            return []
        return self._step("take", [keys.EVENTS], most=1 if self._detections else None)

    def _be_present(self) -> None:
        if self._presence:
            self._presence.get_message()  # raises if Redis has closed the connection
            return
        self._member = f"tinywatch:member:{secrets.token_hex(8)}"
        self._presence = self._redis.pubsub()
        self._presence.subscribe(self._member)
        self._presence.get_message(timeout=10)

    def _sources(self) -> list[str]:
        """Brings the keys to read up to date, and returns them."""
        names = (self._names or stream_names(self._redis)) if self._detections else set()
        sources = [*map(keys.detections, sorted(names)), *[keys.EVENTS] * bool(self._changes_group)]
        self._positions = {key: self._positions.get(key, BEGINNING) for key in sources}
        return sources

    def _step(
        self, step: str, sources: list[str], most: int | None = None, starts: Sequence[str] = ()
    ) -> list[Delivery]:
        used: list[str] = []
        hung_after_ms = 0 if self._alone else int(HUNG_AFTER_S * 1000)
        args = [step, self._member, most or self._batch, hung_after_ms]
        for key, start in zip(sources, starts or [""] * len(sources), strict=True):
            changes = key == keys.EVENTS
            used += [key, keys.EVENTS_TRIMMED if changes else keys.state(keys.stream_of(key))]
            args += [self._changes_group if changes else self._group, start]
        deliveries: list[Delivery] = []
        for place, position, expected_seq, trimmed, entries in self._script(used, args):
            key = sources[place]
            self._positions[key] = position
            deliveries += self._deliveries(key, expected_seq, trimmed, entries)
        return deliveries

    def _deliveries(
        self, key: str, expected_seq: int, trimmed: int, entries: list[Any]
    ) -> list[Delivery]:
        read = read_change if key == keys.EVENTS else DetectionsEvent.model_validate_json
        deliveries = [Delivery(read(fields[1]), (key, entry_id)) for entry_id, fields in entries]
        first = deliveries[0].event if deliveries else None
        if isinstance(first, DetectionsEvent) and 0 <= expected_seq != first.seq:
            deliveries.insert(0, Delivery(gap(first.stream, expected_seq, first.seq)))
        if trimmed and key == keys.EVENTS:
            deliveries.insert(0, Delivery(changes_gap()))
        elif trimmed:
            cause = f"{trimmed} events that a member left unhandled are no longer in Redis"
            deliveries.insert(
                0, Delivery(StreamEvent(type=GAP, stream=keys.stream_of(key), cause=cause))
            )
        return deliveries


@redis_errors()
def forget_group(client: Any, group: str) -> bool:
    """Deletes a group's positions. False if it had none."""
    found = _forget_detections(client, group, ())
    for info in client.xinfo_groups(keys.EVENTS) if client.exists(keys.EVENTS) else []:
        if info["name"].decode().startswith(f"{group} "):
            found += client.xgroup_destroy(keys.EVENTS, info["name"])
    return found > 0


def _forget_detections(client: Any, group: str, kept: Collection[str]) -> int:
    found = 0
    for entry in client.sscan_iter(keys.GROUPS, f"{group} *", 1000):
        if entry.decode().removeprefix(f"{group} ") not in kept:
            found += client.srem(keys.GROUPS, entry)
    with client.pipeline(transaction=False) as pipe:
        for name in () if ALL in kept else stream_names(client) - {*kept}:
            pipe.hdel(keys.state(name), f"group:{group}", f"late:{group}")
            pipe.xgroup_destroy(keys.detections(name), group)  # fails if it has no detections yet
        replies = pipe.execute(raise_on_error=False)
    for refusal in (one for one in replies[::2] if isinstance(one, Exception)):
        raise refusal
    return found + sum(one == 1 for one in replies[1::2])
