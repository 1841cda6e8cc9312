"""Keeping events within Redis's memory: live history shrinks first, and then files wait."""

import math
from collections.abc import Collection, Mapping
from operator import itemgetter
from typing import Any, NamedTuple

from tinywatch.pipeline import keys
from tinywatch.pipeline.store import Store, redis_errors
from tinywatch.pipeline.subscription import ALL, after, in_order, stream_names

SHARE_FOR_EVENTS = 0.8  # the rest is for state, and for what arrives between two looks
SHARE_FOR_ALERTS = 0.5  # of that, for objects' events, changes of state and counts
LEAST_KEPT = 100
MOST_TRIMMED = 10_000


class History(NamedTuple):
    size_bytes: int
    length: int


class Plan(NamedTuple):
    keep: dict[str, int]
    """How many entries each history that has to shrink keeps."""
    hold_files: bool


def share_out(room_bytes: float, files_bytes: int, histories: Mapping[str, History]) -> Plan:
    """The largest histories shrink to one size, so that all fit beside the files' events."""
    spare = {
        name: History(size_bytes * (length - LEAST_KEPT) // length, length - LEAST_KEPT)
        for name, (size_bytes, length) in histories.items()
        if length > LEAST_KEPT
    }
    fixed_bytes = sum(one.size_bytes for one in histories.values())
    fixed_bytes -= sum(one.size_bytes for one in spare.values())
    left = room_bytes - files_bytes - fixed_bytes
    plan = Plan({}, hold_files=left < 0)
    for done, (name, (size_bytes, length)) in enumerate(sorted(spare.items(), key=itemgetter(1))):
        share = max(0, left) / (len(spare) - done)
        if size_bytes > share:
            plan.keep[name] = LEAST_KEPT + int(length * share / size_bytes)
        left -= min(size_bytes, share)
    return plan


class Memory(NamedTuple):
    used_bytes: int
    limit_bytes: int
    hold_files: bool


@redis_errors()
def keep_within(store: Store, budget_bytes: int, cameras: Collection[str]) -> Memory:
    """Trims the cameras' history as far as need be. Redis's own limit counts too."""
    redis = store.redis
    info = redis.info("memory")
    used = info["used_memory"] - info.get("mem_not_counted_for_evict", 0)
    most = info.get("maxmemory") or math.inf
    limit = int(min(budget_bytes, most))
    if used < SHARE_FOR_EVENTS * limit:
        return Memory(used, limit, hold_files=False)
    alerts = _measure(redis, {keys.EVENTS, *map(keys.counts, cameras)})
    sizes = alerts | _measure(redis, {*map(keys.detections, {*cameras, *stream_names(redis)})})
    ours = sum(one.size_bytes for one in sizes.values())
    # The Redis may hold others' data, which counts against its limit and not against our budget.
    room = min(SHARE_FOR_EVENTS * budget_bytes, SHARE_FOR_EVENTS * most - (used - ours))
    histories = {key: sizes[key] for key in map(keys.detections, cameras)}
    plan = share_out(room, ours - sum(one.size_bytes for one in histories.values()), histories)
    keep = plan.keep | share_out(SHARE_FOR_ALERTS * room, 0, alerts).keep
    if changes_kept := keep.pop(keys.EVENTS, None):
        _trim_changes(store, min(MOST_TRIMMED, sizes[keys.EVENTS].length - changes_kept))
    with redis.pipeline(transaction=False) as pipe:
        for key, count in keep.items():
            pipe.xtrim(key, maxlen=count, approximate=False)
        pipe.execute()
    return Memory(used, limit, plan.hold_files)


def _trim_changes(store: Store, count: int) -> None:
    """They have no `seq`, so subscribers learn of a gap from the last id that went."""
    for last, _ in store.redis.xrange(keys.EVENTS, count=count)[-1:]:
        mark = "SET", keys.EVENTS_TRIMMED, last.decode()
        store.guarded([], [mark, ("XTRIM", keys.EVENTS, "MINID", after(last))])


def _measure(redis: Any, names: Collection[str]) -> dict[str, History]:
    with redis.pipeline(transaction=False) as pipe:
        for key in names:
            pipe.memory_usage(key, samples=20).xlen(key)
        replies = pipe.execute()
    pairs = zip(names, replies[::2], replies[1::2], strict=True)
    return {key: History(size or 0, length) for key, size, length in pairs}


@redis_errors()
def trim_handled(store: Store, streams: Collection[str]) -> None:
    """Deletes what every group of a stream has handled. One of them has to have read it all."""
    redis = store.redis
    joined = redis.smembers(keys.GROUPS) if streams else ()
    choices = [entry.decode().split(" ") for entry in joined]
    for name in streams:
        key = keys.detections(name)
        groups = (
            {one["name"].decode(): one for one in redis.xinfo_groups(key)}
            if redis.exists(key)
            else {}
        )
        # A group that joined before the stream's first event shows up only when it next reads.
        if not groups or any(one in (name, ALL) and group not in groups for group, one in choices):
            continue
        if all(redis.hmget(keys.state(name), [f"late:{group}" for group in groups])):
            continue
        needed = [
            redis.xpending(key, group)["min"] if info["pending"] else None
            for group, info in groups.items()
        ]
        ids = [*filter(None, needed)]
        ids += [after(info["last-delivered-id"]).encode() for info in groups.values()]
        redis.xtrim(key, minid=min(ids, key=in_order), approximate=False)
