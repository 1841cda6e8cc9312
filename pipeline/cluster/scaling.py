"""The policy of detectors: how many the load needs, where they start, and which leave."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from tinywatch.pipeline.cluster.records import Node, Role
from tinywatch.pipeline.cluster.roster import Member, Roster
from tinywatch.pipeline.service.scale import Scale

# Shares of the time that detectors are busy. A change aims between the two that cause one.
GROW_ABOVE, AIM, SHRINK_BELOW = 0.8, 0.6, 0.5
GROW_AFTER_S = 10.0
SHRINK_AFTER_S = 120.0
DRAIN_S = 3.0
FREEING_S = 3.0


class Follower:
    """The number of detectors between a scale's bounds. `load` is how many would be fully busy."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._direction = 0
        self._since_s = 0.0
        self._mildest = 0.0

    def follow(self, now_s: float, load: float | None, least: int, most: int) -> int:
        """`load` is None while there is no stream."""
        idle, load = load is None, load or 0.0
        least = min(most, max(least, int(not idle)))
        count = max(least, min(most, self._count))
        direction = (load > GROW_ABOVE * count) - (idle or load < SHRINK_BELOW * (count - 1))
        if (direction, count) != (self._direction, self._count):
            self._direction, self._since_s, self._mildest = direction, now_s, load
        self._mildest = (min if direction > 0 else max)(self._mildest, load)
        if direction and now_s - self._since_s >= (
            GROW_AFTER_S if direction > 0 else SHRINK_AFTER_S
        ):
            count, self._direction = max(least, min(most, math.ceil(self._mildest / AIM))), 0
        self._count = count
        return count


class Shape(NamedTuple):
    """What a detector reserves."""

    role: Role
    gpus: float

    @classmethod
    def of(cls, member: Member) -> "Shape":
        return cls(member.post.role, member.post.gpus)

    @property
    def unit(self) -> str:
        return "GPU" if self.gpus else "CPU"

    @property
    def amount(self) -> float:
        return self.gpus or 1.0

    def fitting(self, node: Node) -> int:
        return node.gpus * int(1 / self.gpus + 1e-9) if self.gpus else node.cpus


CORE = Shape("cpu", 0.0)


class Demand(NamedTuple):
    shape: Shape
    wanted: int
    """Whether or not there is room."""
    unplaced: int


class Detectors:
    def __init__(self, roster: Roster, device: str) -> None:
        self._roster = roster
        self._device = device
        self._follower = Follower(len(self._members()))
        self._freed_s = -math.inf
        """When Ray will have freed what the last to leave had reserved."""

    def step(self, now_s: float, nodes: Sequence[Node], scale: Scale, load: float | None) -> Demand:
        """`nodes` are those that take work. `load` is None while there is no stream."""
        roster = self._roster
        for member in self._members():
            if member.leaves_at_s is not None and now_s >= member.leaves_at_s:
                roster.dismiss(member)
        members, ids = self._members(), {node.id for node in nodes}
        shape, room = self._choose_shape(now_s, nodes, members, scale)
        staying = [one for one in members if one.leaves_at_s is None]
        right = [one for one in staying if Shape.of(one) == shape and one.post.node_id in ids]
        if scale.min is None or scale.max is None:
            count = max(1, len(right) + sum(room.values()))
            self._follower = Follower(count)
        else:
            count = self._follower.follow(now_s, load, scale.min, scale.max)
        rented = {node.id for node in nodes if node.rented}
        for member in _first_to_leave(right, rented)[: max(0, len(right) - count)]:
            self._drain(member, now_s)
        right = [one for one in right if one.name in roster.members and one.leaves_at_s is None]
        right += self._hire(count - len(right), shape, room, right, nodes)
        self._replace(now_s, staying, right, count, shape, ids)
        return Demand(shape, count, count - len(right))

    def _members(self) -> list[Member]:
        return [member for member in self._roster.members.values() if member.is_detector]

    def _choose_shape(
        self, now_s: float, nodes: Sequence[Node], members: Sequence[Member], scale: Scale
    ) -> tuple[Shape, dict[str, int]]:
        if self._device != "cpu":
            shape = Shape("cuda", scale.gpu_share)
            room = self._room(now_s, shape, nodes, members)
            # Once a GPU has failed, the next is tried only while CPUs do the work.
            has_failed = any(role == "cuda" for _, role in self._roster.setbacks)
            may_try = not has_failed or (bool(members) and all(one.pulse for one in members))
            ids = {node.id for node in nodes}
            has_gpus = any(one.post.gpus and one.post.node_id in ids for one in members)
            if self._device == "cuda" or has_gpus or (room and may_try):
                return shape, room
        return CORE, self._room(now_s, CORE, nodes, members)

    def _room(
        self, now_s: float, shape: Shape, nodes: Sequence[Node], members: Sequence[Member]
    ) -> dict[str, int]:
        """How many more fit on each node. What Ray calls free may not count our latest yet."""
        held: Counter[str] = Counter()
        promised: Counter[str] = Counter()
        for member in members:
            if member.post.role == shape.role:
                places = (member.post.gpus or 1.0) / shape.amount
                held[member.post.node_id] += math.ceil(places - 1e-9)
                promised[member.post.node_id] += member.pulse is None
        room = {}
        for node in nodes:
            free = int((node.free_gpus if shape.gpus else node.free_cpus) / shape.amount + 1e-9)
            more = min(shape.fitting(node) - held[node.id], free - promised[node.id])
            trusted = node.id not in self._roster.doubted
            if more > 0 and trusted and self._roster.may_hire(shape.role, node, now_s):
                room[node.id] = more
        return room

    def _hire(
        self,
        count: int,
        shape: Shape,
        room: dict[str, int],
        others: Sequence[Member],
        nodes: Sequence[Node],
    ) -> list[Member]:
        """Spreads them over the user's own nodes, and then fills rented ones one by one."""
        if count <= 0:
            return []
        having = Counter(one.post.node_id for one in others)

        def rank(node: Node) -> tuple[bool, float, str]:
            fill = having[node.id] / shape.fitting(node)
            return node.rented, -fill if node.rented else fill, node.id

        heap = [(rank(node), node) for node in nodes if node.id in room]
        heapify(heap)
        hired: list[Member] = []
        while heap and len(hired) < count:
            _, node = heappop(heap)
            hired.append(self._roster.hire(shape.role, node, gpus=shape.gpus))
            having[node.id] += 1
            room[node.id] -= 1
            if room[node.id]:
                heappush(heap, (rank(node), node))
        return hired

    def _replace(
        self,
        now_s: float,
        staying: Sequence[Member],
        right: Sequence[Member],
        count: int,
        shape: Shape,
        ids: Collection[str],
    ) -> None:
        """One of another shape, or on a draining node, serves until others have taken over."""
        wrong = [one for one in staying if Shape.of(one) != shape or one.post.node_id not in ids]
        ready = sum(one.pulse is not None for one in right)
        settled = ready == len(right) and now_s >= self._freed_s
        for member in wrong:
            # Its GPU cannot be shared out anew while it holds a part, so those go one at a time.
            in_the_way = member.post.role == shape.role and member.post.node_id in ids
            if in_the_way and settled:
                self._drain(member, now_s)
                settled = False
            elif not member.pulse or not count or (0 < ready == len(right) and not in_the_way):
                self._drain(member, now_s)

    def _drain(self, member: Member, now_s: float) -> None:
        if member.pulse is None:
            self._roster.dismiss(member)
        else:
            member.leaves_at_s = now_s + DRAIN_S
            self._freed_s = member.leaves_at_s + FREEING_S


def _first_to_leave(members: Sequence[Member], rented: Collection[str]) -> list[Member]:
    """Those that have not started; then whole rented nodes; then evenly from the rest."""
    having = Counter(one.post.node_id for one in members)
    seen: Counter[str] = Counter()

    def rank(member: Member) -> tuple[bool, bool, int, str]:
        node_id = member.post.node_id
        seen[node_id] += 1
        order = having[node_id] if node_id in rented else -seen[node_id]
        return not member.is_late, node_id not in rented, order, node_id

    return sorted(members, key=rank)
