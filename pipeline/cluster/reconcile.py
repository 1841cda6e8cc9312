"""The one decision of the service: from what is wanted and what runs, what to change."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from tinywatch.pipeline.cluster.lasting import Lasting
from tinywatch.pipeline.cluster.places import Goal, Places
from tinywatch.pipeline.cluster.records import Bundle, Node, Post, Pulse
from tinywatch.pipeline.cluster.roster import Loss, Member, Roster
from tinywatch.pipeline.cluster.scaling import CORE, Demand, Detectors
from tinywatch.pipeline.cluster.staffing import Staffing
from tinywatch.pipeline.cluster.teams import deal
from tinywatch.pipeline.cluster.whereabouts import Whereabouts
from tinywatch.pipeline.dispatch import Team
from tinywatch.pipeline.placement import ROOMY
from tinywatch.pipeline.service.scale import Scale

LACKING_S = 3.0  # what Ray calls free lags behind


@dataclass(frozen=True)
class Stored:
    """What a controller finds when it takes over."""

    posts: Mapping[str, Post] = field(default_factory=dict)
    places: Mapping[str, str] = field(default_factory=dict)
    teams: Mapping[str, Team] = field(default_factory=dict)
    nodes: Iterable[str] = ()


@dataclass(frozen=True)
class World:
    goals: Mapping[str, Goal]
    scale: Scale
    nodes: Mapping[str, Node]
    pulses: Mapping[str, Pulse]
    deaths: Mapping[str, str]


@dataclass(frozen=True)
class Changes:
    hired: list[Member]
    dismissed: list[Member]
    losses: list[Loss]
    """Those among the dismissed that did not leave by our choice."""
    moves: dict[str, tuple[str | None, str | None]]
    """For each stream that changes hands, the worker before and after."""
    failed: dict[str, str]
    teams: dict[str, Team]
    """Those that have changed."""


class Reconciler:
    """Takes its changes as made. If they cannot be, start a new one from what is stored."""

    demand: Demand

    def __init__(self, stored: Stored, device: str) -> None:
        self.roster = Roster(stored.posts)
        self.files = Whereabouts(stored.nodes)
        self.places = Places(self.roster, stored.places, self.files)
        self.staffing = Staffing(self.roster)
        self.teams = dict(stored.teams)
        self.detecting = 0.0
        """How many detectors the streams keep busy, or would if they dropped nothing."""
        self.request: dict[Bundle, int] = {}
        """The size that Ray's autoscaler is to give the cluster."""
        self._lacking = Lasting(LACKING_S)
        self._detectors = Detectors(self.roster, device)
        self._dealt: tuple[dict[str, str], dict[str, str]] | None = None

    def step(self, now_s: float, world: World) -> Changes:
        roster, places, goals = self.roster, self.places, world.goals
        losses = roster.observe(now_s, world.nodes, world.pulses, world.deaths)
        self.files.observe(now_s, world.nodes.values(), (goal.job for goal in goals.values()))
        places.observe(now_s, goals, world.nodes, losses)
        pulses = [member.pulse for member in roster.members.values() if member.pulse]
        for_cameras = sum(pulse.cameras_detecting for pulse in pulses)
        self.detecting = for_cameras + sum(pulse.files_detecting for pulse in pulses)

        nodes = [node for node in world.nodes.values() if not node.draining]
        load = self.detecting if goals else None
        self.demand = self._detectors.step(now_s, nodes, world.scale, load)
        detectors = [member for member in roster.members.values() if member.is_detector]
        serving = [one for one in detectors if one.is_serving]
        on_cpus = Counter(one.post.node_id for one in serving if one.post.role == "cpu")
        each = min(1.0, for_cameras / max(1, len(serving)))
        detecting_cores = {node_id: count * each for node_id, count in on_cpus.items()}

        needed = {one.post.node_id for one in detectors}
        needed |= {berth.node for berth in places.berths.values() if berth.files}
        needed |= self.staffing.resting if places.searching else set()
        load_cores = places.load_cores(goals) + sum(detecting_cores.values())
        self.staffing.step(now_s, nodes, needed, load_cores)
        self._ask_for_nodes(now_s, world.nodes.values(), load_cores)
        resting = self.staffing.resting
        working = {one.id: one for one in nodes if one.cpus and one.id not in resting}
        places.settle(now_s, goals, working, resting, detecting_cores, may_start=bool(serving))
        return self._changes(losses, self._deal(serving))

    def _ask_for_nodes(self, now_s: float, nodes: Collection[Node], load_cores: float) -> None:
        """Only while some lack: Ray would keep an idle node for a request that a busy one meets."""
        shape, _, unplaced = self.demand
        failing = sum(
            (one.id, shape.role) in self.roster.setbacks for one in nodes if not one.draining
        )
        members = self.roster.members.values()
        if failing > len(
            {one.post.node_id for one in members if one.pulse and one.post.role == shape.role}
        ):
            unplaced = 0  # more nodes would most likely fail in the same way
        cores = math.ceil(load_cores / ROOMY) - sum(one.cpus for one in nodes if not one.draining)
        wanted: Counter[Bundle] = Counter()
        for one, lacking in (shape, unplaced), (CORE, cores):
            if lacking > 0:
                wanted |= Counter({(one.unit, one.amount): sum(map(one.fitting, nodes)) + lacking})
        self.request = dict(wanted) if self._lacking.holds(now_s, bool(wanted)) else {}

    def _deal(self, serving: list[Member]) -> dict[str, Team]:
        members = self.roster.members.values()
        workers = {one.name: one.post.node_id for one in members if not one.is_detector}
        cast = workers, {one.name: one.post.node_id for one in serving}
        if cast == self._dealt:
            return {}
        before, self.teams, self._dealt = self.teams, deal(*cast, self.teams), cast
        return {name: team for name, team in self.teams.items() if team != before.get(name)}

    def _changes(self, losses: list[Loss], teams: dict[str, Team]) -> Changes:
        roster, places = self.roster, self.places
        ends = ((name, before, places.of.get(name)) for name, before in places.moved.items())
        moves = {name: (before, after) for name, before, after in ends if before != after}
        changes = Changes(roster.hired, roster.dismissed, losses, moves, places.failed, teams)
        roster.hired, roster.dismissed, places.moved, places.failed = [], [], {}, {}
        return changes
