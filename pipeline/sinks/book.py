"""The sinks as Redis holds them: their settings, their positions and their counts."""

import secrets
from collections.abc import Mapping, Sized
from typing import Literal, TypeVar

from pydantic import BaseModel

from tinywatch.model.errors import UsageError, show_path
from tinywatch.model.names import nearest
from tinywatch.pipeline import keys
from tinywatch.pipeline.events import DETECTIONS, Moment
from tinywatch.pipeline.group import Member, forget_group
from tinywatch.pipeline.service.catalog import Catalog
from tinywatch.pipeline.sinks.spec import SinkSpec
from tinywatch.pipeline.sources import check_name
from tinywatch.pipeline.store import FORMAT_VERSION, Store, read_record, redis_errors

MAX_SINKS = 100
GROUP_PREFIX = "sink:"  # no subscriber's group can have a colon

Value = TypeVar("Value")


class Sink(BaseModel, frozen=True):
    version: int = FORMAT_VERSION
    id: str
    """Stays through edits. A sink that is removed and added again has another, and starts anew."""
    spec: SinkSpec

    def join(self, store: Store) -> Member:
        """Its group reads all changes, whatever the filters, so that editing those loses none."""
        return Member(
            store,
            GROUP_PREFIX + self.id,
            self.spec.streams or None,
            "now",
            detections=DETECTIONS in self.spec.chosen_types,
            changes=(),
            alone=True,
        )


class SinkInfo(BaseModel, frozen=True):
    name: str
    kind: Literal["webhook", "mqtt"]
    state: Literal["stopped", "starting", "ok", "retrying", "rejecting"] = "starting"
    delivered: int = 0
    rejected: int = 0
    expired: int = 0
    without_snapshot: int = 0
    """Of those delivered: their picture was wanted, and was not to be had or was refused."""
    gaps: int = 0
    last_delivered_at: Moment | None = None
    last_error: str | None = None
    last_error_at: Moment | None = None


def named(sinks: Mapping[str, Value], name: str) -> Value:
    if (name := check_name(name, "sink")) not in sinks:
        raise UsageError(f"there is no sink {show_path(name)!r}; there is {nearest(name, sinks)}")
    return sinks[name]


@redis_errors()
def read_sinks(store: Store) -> dict[str, Sink]:
    stored = sorted(store.redis.hgetall(keys.SINKS).items())
    return {name.decode(): read_record(Sink, text) for name, text in stored}


def check_count(sinks: Sized) -> None:
    if len(sinks) > MAX_SINKS:
        raise UsageError(f"there would be more sinks than the limit of {MAX_SINKS}")


def write_sinks(
    catalog: Catalog, before: Mapping[str, Sink], specs: Mapping[str, SinkSpec]
) -> None:
    """Within `Catalog.change`: makes these all the sinks. `place_groups` has to follow."""
    check_count(specs)
    for name in before.keys() - specs.keys():
        catalog.write("HDEL", keys.SINKS, name)
    for name, spec in specs.items():
        old = before.get(name)
        if not old or old.spec.digest != spec.digest:
            sink = Sink(id=old.id if old else secrets.token_hex(6), spec=spec)
            catalog.write("HSET", keys.SINKS, name, sink.model_dump_json())


@redis_errors()
def place_groups(store: Store) -> None:
    """Starts new sinks' groups at this moment, and deletes what removed sinks have left."""
    redis = store.redis
    # The groups are read first: a sink is stored before it has one, so a new one's is safe.
    found = redis.xinfo_groups(keys.EVENTS) if redis.exists(keys.EVENTS) else []
    groups = {one["name"].decode().partition(" ")[0] for one in found}
    sinks = read_sinks(store).values()
    for sink in sinks:
        sink.join(store)
    for group in groups - {GROUP_PREFIX + sink.id for sink in sinks}:
        if group.startswith(GROUP_PREFIX):
            redis.unlink(keys.sink(group.removeprefix(GROUP_PREFIX)))
            forget_group(redis, group)


@redis_errors()
def describe_sinks(store: Store) -> list[SinkInfo]:
    lease, infos = store.redis.get(keys.SINKS_LEASE), []
    for name, sink in read_sinks(store).items():
        stored = store.redis.hgetall(keys.sink(sink.id))
        fields = {key.decode(): value.decode() for key, value in stored.items()}
        if not lease or stored.get(b"lease") != lease:
            fields["state"] = "starting" if lease else "stopped"
        infos.append(SinkInfo(name=name, kind=sink.spec.kind, **fields))
    return infos
