"""The policy of where each stream runs. It stays, unless its worker is lost, leaving or full."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

from tinywatch.pipeline.cluster.records import Node
from tinywatch.pipeline.cluster.roster import Loss, Member, Roster
from tinywatch.pipeline.cluster.suspects import FORGIVEN_AFTER_S, Suspects
from tinywatch.pipeline.cluster.whereabouts import Whereabouts
from tinywatch.pipeline.placement import FULL, Berth, Placement

GUESSED_CORES = {True: 0.03, False: 0.3}  # of a camera and of a file, until one is measured
LEAST_ROOM = 0.1
FULL_FOR_S = 10.0
STARTING_PATIENCE_S = 8.0
SET_ASIDE = "set aside, as it crashed its stream worker again and again"


class Goal(NamedTuple):
    """A stream that is wanted and has not ended."""

    job: str
    live: bool


class Places:
    def __init__(self, roster: Roster, places: Mapping[str, str], files: Whereabouts) -> None:
        self.of = {name: worker for name, worker in places.items() if worker in roster.members}
        """Each stream's worker."""
        self.moved: dict[str, str | None] = {}
        """The streams whose worker has changed, each with the one that it had."""
        self.failed: dict[str, str] = {}
        """Both since the caller last emptied them."""
        self.waiting: dict[str, str] = {}
        self.searching = False
        """Whether a file can only be on a node that rests."""
        self.berths: dict[str, Berth] = {}
        self.counts: Counter[str] = Counter()
        self._roster = roster
        self._files = files
        self._suspects = Suspects()
        self._costs: dict[str, float] = {}
        self._guesses = dict(GUESSED_CORES)
        self._full_since_s: dict[str, float] = {}

    def observe(
        self, now_s: float, goals: Mapping[str, Goal], nodes: Mapping[str, Node], losses: list[Loss]
    ) -> None:
        """Takes streams from workers that are lost or cannot read them, and measures the rest."""
        for name in self.of.keys() - goals.keys():
            self._put(name, None)
        orphans = self._streams_of({loss.member.name for loss in losses})
        for loss in losses:
            self._release(names := orphans[loss.member.name], goals)
            if loss.crashed and names:
                jobs = {goals[name].job: name for name in names}
                self._investigate(now_s, loss.member, jobs, nodes[loss.member.post.node_id])
        for worker in self._workers():
            if pulse := worker.pulse:
                self._costs.update(pulse.costs)
                for name, (job, cause) in pulse.unreadable.items():
                    if self.of.get(name) == worker.name and goals[name].job == job:
                        self._files.refuse(job, worker.post.node_id, worker.post.node, cause)
                        self._put(name, None)
        for name in self._costs.keys() - goals.keys():
            del self._costs[name]
        for live in self._guesses:
            known = [cost for name, cost in self._costs.items() if goals[name].live == live]
            self._guesses[live] = fmean(known) if known else GUESSED_CORES[live]

    def load_cores(self, goals: Mapping[str, Goal]) -> float:
        """Of all cameras, and of the files that run. If nothing runs, one file counts."""
        costs, guesses = self._costs, self._guesses
        running = ((name, goal) for name, goal in goals.items() if goal.live or name in self.of)
        cores = sum(costs.get(name, guesses[goal.live]) for name, goal in running)
        return cores or GUESSED_CORES[False] * bool(goals)

    def settle(
        self,
        now_s: float,
        goals: Mapping[str, Goal],
        working: Mapping[str, Node],
        resting: set[str],
        detecting_cores: Mapping[str, float],
        *,
        may_start: bool,
    ) -> None:
        """Places streams on the `working` nodes, of whose cores detectors take a part."""
        self._measure(goals, working, detecting_cores)
        open_ = self._open_berths(working)
        placement = Placement(open_)
        self._evacuate(goals, open_, working)
        self.waiting, self.searching = {}, False
        if may_start and open_:
            unplaced = goals.keys() - self.of.keys() - self.failed.keys()
            self._place(unplaced, goals, placement, {one.node for one in open_.values()}, resting)
        self._relieve(now_s, goals, placement, open_)
        self.counts = Counter(self.of.values())
        for worker in self._workers():
            if not self.counts[worker.name] and (
                worker.post.role == "trial" or worker.post.node_id not in working
            ):
                self._roster.dismiss(worker)

    def _workers(self) -> list[Member]:
        return [member for member in self._roster.members.values() if not member.is_detector]

    def _cost(self, name: str, goal: Goal) -> float:
        return self._costs.get(name, self._guesses[goal.live])

    def _put(self, name: str, worker: str | None) -> None:
        self.moved.setdefault(name, self.of.pop(name, None))
        if worker:
            self.of[name] = worker

    def _release(self, names: Iterable[str], goals: Mapping[str, Goal]) -> None:
        for name in names:
            self._put(name, None)
            self._files.forget(goals[name].job)

    def _streams_of(self, workers: Collection[str]) -> dict[str, list[str]]:
        streams = defaultdict(list)
        for name, worker in self.of.items() if workers else ():
            if worker in workers:
                streams[worker].append(name)
        return streams

    def _investigate(self, now_s: float, worker: Member, jobs: dict[str, str], node: Node) -> None:
        verdict = self._suspects.blame(now_s, jobs, on_trial=worker.post.role == "trial")
        if verdict.culprit:
            self.failed[jobs[verdict.culprit]] = SET_ASIDE
        for group in verdict.groups:
            trial = self._roster.hire("trial", node, cores=worker.post.cores)
            for job in group:
                self._put(jobs[job], trial.name)

    def _measure(
        self, goals: Mapping[str, Goal], working: Mapping[str, Node], detecting: Mapping[str, float]
    ) -> None:
        workers = self._workers()
        self.berths = {one.name: Berth(node=one.post.node_id, late=one.is_late) for one in workers}
        for name, worker in self.of.items():
            self.berths[worker].add(goals[name].live, self._cost(name, goals[name]))
        crew = Counter(one.post.node_id for one in workers if one.post.role == "worker")
        taken = defaultdict(float, detecting)
        for one in workers:
            if one.post.role == "trial":
                taken[one.post.node_id] += self.berths[one.name].camera_cores
        for one in workers:
            if node := working.get(one.post.node_id):
                room = max(LEAST_ROOM * node.cpus, node.cpus - taken[node.id])
                self.berths[one.name].cores = room / max(1, crew[node.id])

    def _open_berths(self, working: Collection[str]) -> dict[str, Berth]:
        """Of the workers that take streams. A slow starter does only if none is ready."""
        doubted = self._roster.doubted
        regular = (one for one in self._workers() if one.post.role == "worker")
        able = [
            one
            for one in regular
            if one.post.node_id in working and one.post.node_id not in doubted
        ]
        any_ready = not all(one.is_late for one in able)
        return {
            one.name: self.berths[one.name] for one in able if not (any_ready and _is_stuck(one))
        }

    def _evacuate(
        self, goals: Mapping[str, Goal], open_: Mapping[str, Berth], working: Collection[str]
    ) -> None:
        """From workers that take no streams, and from trials that are over, if another is ready."""
        ready = not all(berth.late for berth in open_.values())

        def must_empty(worker: Member) -> bool:
            node_id = worker.post.node_id
            if worker.post.role != "trial":
                return worker.name not in open_
            # A node that is merely slow must not put suspects back among their neighbours.
            is_silent = _is_stuck(worker) and node_id not in self._roster.heard
            cannot_stay = node_id not in working or is_silent
            return cannot_stay or worker.age_s > FORGIVEN_AFTER_S

        emptied = {one.name for one in self._workers() if ready and must_empty(one)}
        for names in self._streams_of(emptied).values():
            self._release(names, goals)

    def _place(
        self,
        names: Collection[str],
        goals: Mapping[str, Goal],
        placement: Placement[str],
        open_nodes: set[str],
        resting: set[str],
    ) -> None:
        cameras = [(-self._cost(name, goals[name]), name) for name in names if goals[name].live]
        for cost, name in sorted(cameras):  # the large ones first, so that small ones even out
            if worker := placement.place(True, -cost):
                self._put(name, worker)
        askable = open_nodes | resting
        crowded: set[frozenset[str]] = set()
        for name in sorted(name for name in names if not goals[name].live):
            goal = goals[name]
            if outcome := self._files.judge(goal.job, askable):
                (self.failed if outcome.failed else self.waiting)[name] = outcome.cause
            elif (avoid := self._files.refused(goal.job)) not in crowded:
                if worker := placement.place(False, self._cost(name, goal), avoid):
                    self._put(name, worker)
                else:
                    crowded.add(avoid)
                    self.searching |= avoid >= open_nodes

    def _relieve(
        self,
        now_s: float,
        goals: Mapping[str, Goal],
        placement: Placement[str],
        open_: Mapping[str, Berth],
    ) -> None:
        since_s = self._full_since_s
        full = (worker for worker, berth in open_.items() if berth.fill > FULL)
        self._full_since_s = since_s = {worker: since_s.get(worker, now_s) for worker in full}
        due = {worker for worker, at_s in since_s.items() if now_s - at_s >= FULL_FOR_S}
        for worker, names in self._streams_of(due).items():
            since_s[worker] = now_s  # its costs are measured anew before more have to go
            cameras = [(self._cost(name, goals[name]), name) for name in names if goals[name].live]
            for name, other in placement.relieve(worker, cameras).items():
                self._put(name, other)


def _is_stuck(worker: Member) -> bool:
    return worker.pulse is None and worker.age_s > STARTING_PATIENCE_S
