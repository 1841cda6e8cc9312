"""The controller's side of Redis: the lease, and under it the roster and the workers' orders."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from tinywatch.pipeline import keys
from tinywatch.pipeline.cluster.member import ring
from tinywatch.pipeline.cluster.reconcile import Changes, Stored
from tinywatch.pipeline.cluster.records import Brief, Post, Pulse
from tinywatch.pipeline.events import ENDED, StreamEvent
from tinywatch.pipeline.service.scale import Scale
from tinywatch.pipeline.store import (
    Command,
    HashReader,
    Store,
    StoreError,
    close_pairs,
    read_record,
    redis_errors,
)

LEASE_S = 5


class LeaseLostError(StoreError):
    """Another controller has it, or Redis has lost some of what we wrote."""


class Sight(NamedTuple):
    pulses: dict[str, Pulse]
    scale: Scale
    drained: set[str]


class Board:
    """The lease's value changes with each write. So while it is ours, Redis has all of them."""

    def __init__(self, store: Store, token: str) -> None:
        """A controller with the token of one that died takes over without waiting."""
        self._store = store
        self._token = token
        self._lease = ""
        self._orders: dict[str, str] = {}
        self._briefs: dict[str, Brief] = {}
        self._nodes: set[str] = set()
        self._read_pulses = HashReader(Pulse)

    @redis_errors()
    def take(self, cluster: str) -> Stored | None:
        """None if another leads. It then learns that we stand by, on this `cluster`."""
        redis = self._store.redis
        self._lease = (redis.get(keys.LEASE) or b"").decode()
        if self._lease and not self._lease.startswith(self._token):
            self._store.guarded([], [("SET", keys.STANDBY, cluster, "EX", 2)])
            return None
        reads = [("HGETALL", keys.ROSTER), ("SMEMBERS", keys.NODES), ("DEL", keys.STANDBY)]
        roster, nodes, _ = self._write(reads)
        posts = HashReader(Post)(roster)
        with redis.pipeline(transaction=False) as pipe:
            for name in posts:
                pipe.hgetall(keys.orders(name)).get(keys.brief(name))
            replies = pipe.execute()
        places: dict[str, str] = {}
        self._orders, self._briefs = {}, {}
        for name, orders, brief in zip(posts, replies[::2], replies[1::2], strict=True):
            places.update((stream.decode(), name) for stream in orders)
            self._orders.update((stream.decode(), text.decode()) for stream, text in orders.items())
            if brief:
                self._briefs[name] = read_record(Brief, brief)
        self._nodes = {name.decode() for name in nodes}
        teams = {name: brief.team for name, brief in self._briefs.items()}
        return Stored(posts, places, teams, self._nodes)

    def look(self) -> Sight:
        """Also renews the lease."""
        reads = [("HGETALL", keys.PULSES), ("GET", keys.SCALE), ("SMEMBERS", keys.DRAINED)]
        flat, scale, drained, _ = self.run([*reads, ("EXPIRE", keys.LEASE, LEASE_S)])
        pulses = self._read_pulses(flat)
        return Sight(pulses, read_record(Scale, scale or b"{}"), {one.decode() for one in drained})

    def post(
        self,
        changes: Changes,
        places: Mapping[str, str],
        orders: Mapping[str, str],
        nodes: Collection[str],
        events: Sequence[StreamEvent],
        *,
        hold_files: bool,
    ) -> None:
        """Stores a step's changes as one, with the `orders` that differ from what workers have."""
        commands: list[Command] = []
        rung = set()
        for member in changes.hired:
            commands.append(("HSET", keys.ROSTER, member.name, member.post.model_dump_json()))
        for name, (before, _) in changes.moves.items():
            self._orders.pop(name, None)
            if before:
                commands.append(("HDEL", keys.orders(before), name))
                rung.add(before)
        for name, worker in places.items():
            if self._orders.get(name) != orders[name]:
                self._orders[name] = orders[name]
                commands.append(("HSET", keys.orders(worker), name, orders[name]))
                rung.add(worker)
        stale = {
            name: one.team for name, one in self._briefs.items() if one.hold_files != hold_files
        }
        for worker, team in (stale | changes.teams).items():
            self._briefs[worker] = brief = Brief(team=dict(team), hold_files=hold_files)
            commands.append(("SET", keys.brief(worker), brief.model_dump_json()))
            rung.add(worker)
        commands += [command for worker in rung for command in ring(worker)]
        commands += self._striking([member.name for member in changes.dismissed])
        commands += [("XADD", keys.EVENTS, "*", "json", one.model_dump_json()) for one in events]
        commands += [("SREM", keys.NODES, name) for name in self._nodes.difference(nodes)]
        commands += [("SADD", keys.NODES, name) for name in set(nodes) - self._nodes]
        self._nodes = set(nodes)
        if commands:
            self._write(commands)

    def end_stream(self, job: str, end: StreamEvent) -> None:
        """Unless it has ended by itself, or has a new source."""
        state, text = keys.state(end.stream), end.model_dump_json()
        self._store.guarded(
            [
                (self._lease, "GET", keys.LEASE),
                (job, "HGET", state, "job"),
                ("", "HGET", state, "ended"),
            ],
            [
                close_pairs(end.stream, ENDED),
                ("HSET", state, "ended", text, "owner", ""),
                ("XADD", keys.EVENTS, "*", "json", text),
            ],
        )

    def dismiss(self, names: Collection[str]) -> None:
        self._write(self._striking(names))

    def resign(self) -> None:
        self.run([("DEL", keys.LEASE, keys.STATUS)])

    def run(self, commands: Sequence[Command]) -> Any:
        """Raises LeaseLostError, and does nothing, unless we lead."""
        replies = self._store.guarded([(self._lease, "GET", keys.LEASE)], commands)
        if replies is None:
            raise LeaseLostError("the controller has lost its lease")
        return replies

    def _write(self, commands: Sequence[Command]) -> Any:
        lease = f"{self._token} {secrets.token_hex(8)}"
        *replies, _ = self.run([*commands, ("SET", keys.LEASE, lease, "EX", LEASE_S)])
        self._lease = lease
        return replies

    def _striking(self, names: Collection[str]) -> list[Command]:
        commands: list[Command] = []
        for name in names:
            self._briefs.pop(name, None)
            own = keys.orders(name), keys.brief(name), keys.bell(name), keys.activities(name)
            commands += [("HDEL", keys.ROSTER, name), ("HDEL", keys.PULSES, name), ("DEL", *own)]
        return commands
