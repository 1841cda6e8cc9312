"""The policy of stream workers: every node has them, unless it is rented and can be spared."""

import math
from collections import Counter
from collections.abc import Collection, Sequence

from tinywatch.pipeline.cluster.lasting import Lasting
from tinywatch.pipeline.cluster.records import Node
from tinywatch.pipeline.cluster.roster import Roster
from tinywatch.pipeline.placement import ROOMY

CPUS_PER_WORKER = 4  # its Python takes well under one; FFmpeg runs beside it
SPARE_BELOW = 0.5  # of the other nodes' cores. It is woken above ROOMY
SPARE_FOR_S = 20.0


def split_node(cpus: int) -> tuple[int, int]:
    """How many stream workers a node has, and how many streams each decodes at once."""
    count = math.ceil(cpus / CPUS_PER_WORKER)
    return count, math.ceil(cpus / max(1, count))


class Staffing:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self.resting: set[str] = set()
        """The nodes that we leave idle, so that Ray's autoscaler takes them back."""
        self._spare = Lasting(SPARE_FOR_S)

    def step(
        self, now_s: float, nodes: Sequence[Node], needed: Collection[str], load_cores: float
    ) -> None:
        """`nodes` are those that take work. Of them, the `needed` have detectors or files."""
        self.resting = {node.id for node in nodes if node.id in self.resting} - set(needed)
        cores = sum(node.cpus for node in nodes if node.id not in self.resting)
        for node in nodes:
            if node.id in self.resting and load_cores > ROOMY * cores:
                self.resting.remove(node.id)
                cores += node.cpus
        spare = []
        for node in sorted(nodes, key=lambda one: (-one.gpus, one.id)):  # the dearest first
            idle = node.rented and node.id not in needed and node.id not in self.resting
            if idle and node.cpus and load_cores <= SPARE_BELOW * (cores - node.cpus):
                spare.append(node.id)
                cores -= node.cpus
        if self._spare.holds(now_s, bool(spare)):
            self.resting.update(spare)
            self._spare = Lasting(SPARE_FOR_S)
        self._hire(now_s, nodes)

    def _hire(self, now_s: float, nodes: Sequence[Node]) -> None:
        roster = self._roster
        posts = (member.post for member in roster.members.values())
        having = Counter(post.node_id for post in posts if post.role == "worker")
        for node in nodes:
            if node.id not in self.resting and roster.may_hire("worker", node, now_s):
                count, cores = split_node(node.cpus)
                for _ in range(count - having[node.id]):
                    roster.hire("worker", node, cores=cores)
