"""A cluster of values around the real policies: nodes, workers, Redis's fencing and failures."""

import math
import random
import time
from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from unittest.mock import patch

from tinywatch.pipeline.cluster import roster
from tinywatch.pipeline.cluster.places import Goal
from tinywatch.pipeline.cluster.reconcile import Reconciler, Stored, World
from tinywatch.pipeline.cluster.records import Node, Post, Pulse
from tinywatch.pipeline.service.scale import Scale

STEP_S = 0.5
START_S = 2.0
RAY_NOTICES_S = 30.0
RENTING_S = 20.0
FAILURES = {"kill": 8, "freeze": 4, "node": 4, "drain": 3, "controller": 1}


@dataclass
class Host:
    id: str
    name: str
    cpus: int
    gpus: int
    rented: bool = False
    draining: bool = False
    gpus_work: bool = True
    reaches_redis: bool = True
    down_s: float | None = None
    used: Counter = field(default_factory=Counter)
    members: set = field(default_factory=set)
    idle_since_s: float = 0.0


@dataclass
class Process:
    post: Post
    ready_s: float
    dead: bool = False
    frozen_until_s: float = 0.0
    orders: set = field(default_factory=set)
    running: set = field(default_factory=set)
    team: dict = field(default_factory=dict)


class Simulation:
    def __init__(self, seed=0, *, device="auto"):
        self.random = random.Random(seed)
        self.device = device
        self.poison_hangs = False
        self.now_s = 0.0
        self.scale = Scale()
        self.goals, self.costs, self.detecting = {}, {}, {}
        self.hosts, self.processes, self.pulses = {}, {}, {}
        self.owners = {}
        """Whose commits Redis would take."""
        self.roster = set()
        self.poison, self.failed, self.readable = set(), {}, {}
        self.moves, self.crashes, self.hires = Counter(), Counter(), Counter()
        self.steps_s = []
        self.plan = Reconciler(Stored(), device)
        self._ids = count()
        self._rent_at_s = None

    def add_host(self, cpus=16, gpus=0, name=None, rented=False):
        number = next(self._ids)
        host = Host(f"id{number}", name or f"node{number}", cpus, gpus, rented)
        self.hosts[host.id], host.idle_since_s = host, self.now_s
        return host

    def add_stream(self, cost=0.03, detecting=0.01, *, live=True):
        name = f"stream{next(self._ids)}"
        self.goals[name], self.costs[name], self.detecting[name] = Goal(name, live), cost, detecting
        return name

    def workers(self):
        return {n: one for n, one in self.processes.items() if one.post.role in ("worker", "trial")}

    def detectors(self):
        return [one for one in self.processes.values() if one.post.role in ("cpu", "cuda")]

    def is_up(self, process):
        host = self.hosts.get(process.post.node_id)
        return host and host.down_s is None and not process.dead and self.now_s >= process.ready_s

    def node_of(self, stream):
        return self.processes[self.owners[stream]].post.node

    def orphans(self):
        """The streams that nobody publishes."""
        served = set()
        for name, process in self.workers().items():
            if self.is_up(process) and self.now_s >= process.frozen_until_s:
                served.update(one for one in process.running if self.owners[one] == name)
        return self.goals.keys() - served

    def restart_controller(self):
        members = {name: self.processes[name] for name in self.roster}
        places = {stream: name for name, one in members.items() for stream in one.orders}
        posts = {name: one.post for name, one in members.items()}
        teams = {name: one.team for name, one in members.items() if one.team}
        self.plan = Reconciler(
            Stored(posts, places, teams, list(self.plan.files.known)), self.device
        )

    def run(self, seconds):
        for _ in range(round(seconds / STEP_S)):
            self.step()

    def step(self):
        self.now_s += STEP_S
        for host in list(self.hosts.values()):
            if host.down_s is not None and self.now_s > host.down_s + RAY_NOTICES_S:
                del self.hosts[host.id]
        for name, process in self.processes.items():
            if self.is_up(process) and self.now_s >= process.frozen_until_s:
                self._work(name, process)
        overdue = self.plan.roster.overdue()
        deaths = {name: "it died" for name in overdue if self.processes[name].dead}
        nodes = {host.id: self._node(host) for host in self.hosts.values()}
        world = World(self.goals, self.scale, nodes, self.pulses, deaths)
        with patch.object(roster, "token_hex", lambda size: self.random.randbytes(size).hex()):
            started_s = time.perf_counter()
            changes = self.plan.step(self.now_s, world)
            self.steps_s.append(time.perf_counter() - started_s)
        self._apply(changes)

    def autoscale(self, cpus, gpus=0, idle_s=60):
        """As Ray's autoscaler does, with one kind of node."""
        wanted = Counter()
        for (unit, amount), number in self.plan.request.items():
            wanted[unit] += amount * number

        def suffice(hosts):
            have = sum(one.cpus for one in hosts), sum(one.gpus for one in hosts)
            return have[0] >= wanted["CPU"] and have[1] >= wanted["GPU"]

        if suffice(self.hosts.values()):
            self._rent_at_s = None
        elif self.now_s >= (due_s := self._rent_at_s or self.now_s + RENTING_S):
            while not suffice(self.hosts.values()):
                self.add_host(cpus, gpus, rented=True)
        else:
            self._rent_at_s = due_s
        for host in list(self.hosts.values()):
            if host.members:
                host.idle_since_s = self.now_s
            others = [one for one in self.hosts.values() if one is not host]
            if host.rented and self.now_s - host.idle_since_s > idle_s and suffice(others):
                del self.hosts[host.id]

    def strike(self):
        """One failure at random."""
        kind = self.random.choices(list(FAILURES), FAILURES.values())[0]
        process = self.processes[
            self.random.choice(
                list(self.workers() if self.random.random() < 0.7 else self.processes)
            )
        ]
        host = self.random.choice([one for one in self.hosts.values() if one.down_s is None])
        if kind == "kill":
            process.dead = True
        elif kind == "freeze":
            process.frozen_until_s = self.now_s + self.random.uniform(1, 20)
        elif kind == "node":
            host.down_s = self.now_s
            self.add_host(host.cpus, host.gpus, host.name)
        elif kind == "drain":
            for one in self.hosts.values():
                one.draining = one is host
        else:
            self.restart_controller()

    def _node(self, host):
        free = host.cpus - host.used["cpu"], host.gpus - host.used["cuda"]
        return Node(host.id, host.name, host.cpus, host.gpus, *free, host.draining, host.rented)

    def _work(self, name, process):
        host = self.hosts[process.post.node_id]
        if not host.reaches_redis:
            return
        if name not in self.roster or (process.post.gpus and not host.gpus_work):
            process.dead = True
            return
        node, readable = process.post.node, self.readable
        refused = {one for one in process.orders if node not in readable.get(one, [node])}
        running = process.orders - refused
        for stream in running - process.running:
            self.owners[stream] = name
        process.running = running
        self.pulses[name] = Pulse.model_construct(
            beat=self.now_s,
            costs={one: self.costs[one] for one in running},
            cameras_detecting=math.fsum(self.detecting[one] for one in running if process.team),
            files_detecting=0.0,
            engines=frozenset(),
            unreadable={one: (one, "No such file") for one in refused},
        )
        if running & self.poison:
            process.dead, process.frozen_until_s = not self.poison_hangs, math.inf
            self.crashes.update(running)

    def _apply(self, changes):
        for member in changes.hired:
            post, host = member.post, self.hosts[member.post.node_id]
            self.processes[member.name] = Process(post, self.now_s + START_S)
            self.roster.add(member.name)
            self.hires[post.role] += 1
            host.used[post.role] += post.gpus or 1
            host.members.add(member.name)
            assert host.used["cpu"] <= host.cpus
            assert host.used["cuda"] <= host.gpus + 1e-9
        for stream, (before, after) in changes.moves.items():
            if before:
                self.processes[before].orders.remove(stream)
                self.moves[stream] += 1
            if after:
                self.processes[after].orders.add(stream)
        for name, team in changes.teams.items():
            self.processes[name].team = team
        for member in changes.dismissed:
            self.roster.remove(member.name)
            self.pulses.pop(member.name, None)
            assert not self.processes.pop(member.name).orders
            if host := self.hosts.get(member.post.node_id):
                host.used[member.post.role] -= member.post.gpus or 1
                host.members.remove(member.name)
        for stream, cause in changes.failed.items():
            self.failed[stream] = cause
            del self.goals[stream]


def storm(seed, nodes, streams, seconds):
    """A failure a second. Returns the simulation, and the longest that a stream had no owner."""
    simulation = Simulation(seed)
    for number in range(nodes):
        simulation.add_host(16, gpus=2 * (number % 10 == 0))
    for _ in range(streams):
        cost = simulation.random.choice([0.02, 0.02, 0.03, 0.13]) * simulation.random.uniform(
            0.7, 1.3
        )
        simulation.add_stream(cost, 0.001, live=simulation.random.random() < 0.95)
    calm_s, longest_s, since_s = 30, 0.0, {}
    while simulation.now_s < seconds + calm_s:
        if 10 < simulation.now_s < seconds and simulation.now_s % 1 == 0:
            simulation.strike()
        simulation.step()
        ordered = Counter(one for worker in simulation.workers().values() for one in worker.orders)
        assert max(ordered.values(), default=1) == 1, "a stream has two owners"
        since_s = {name: since_s.get(name, simulation.now_s) for name in simulation.orphans()}
        longest_s = max([longest_s, *(simulation.now_s - one for one in since_s.values())])
    return simulation, longest_s
