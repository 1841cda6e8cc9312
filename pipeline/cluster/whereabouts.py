"""The policy for a file that some nodes cannot read: try the next, wait for one, or give up."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from tinywatch.pipeline.cluster.records import Node

AWAITED_FOR_S = 600.0
NAMED = 3


class Outcome(NamedTuple):
    failed: bool
    cause: str


class Whereabouts:
    def __init__(self, known: Iterable[str]) -> None:
        """`known` names the nodes that there were when the service last ran."""
        self.known: dict[str, float | None] = dict.fromkeys(known)
        """When each was last seen. A node that is away may come back with the file."""
        self._refusals: dict[str, dict[str, tuple[str, str]]] = defaultdict(dict)

    def observe(self, now_s: float, nodes: Iterable[Node], jobs: Iterable[str]) -> None:
        seen = {name: now_s if at_s is None else at_s for name, at_s in self.known.items()}
        seen.update((node.name, now_s) for node in nodes if node.cpus and not node.rented)
        self.known = {name: at_s for name, at_s in seen.items() if now_s - at_s < AWAITED_FOR_S}
        for job in self._refusals.keys() - jobs if self._refusals else ():
            del self._refusals[job]

    def refuse(self, job: str, node_id: str, node: str, cause: str) -> None:
        self._refusals[job][node_id] = node, cause

    def forget(self, job: str) -> None:
        """For a file that has to move: since they tried, nodes may have got a copy."""
        self._refusals.pop(job, None)

    def refused(self, job: str) -> frozenset[str]:
        """The ids of the nodes that cannot read it."""
        return frozenset(self._refusals.get(job, ()))

    def judge(self, job: str, askable: Collection[str]) -> Outcome | None:
        """None while one of the nodes that are `askable` has not tried."""
        refusals = self._refusals.get(job)
        if not refusals or any(node_id not in refusals for node_id in askable):
            return None
        if awaited := self.known.keys() - {node for node, _ in refusals.values()}:
            return Outcome(False, f"for {_some(awaited)}, as no other node can read it")
        nodes = defaultdict(list)
        for node, cause in self._refusals.pop(job).values():
            nodes[cause].append(node)
        if len(refusals) == 1:
            return Outcome(True, next(iter(nodes)))
        causes = "; ".join(f"{cause} on {_some(names)}" for cause, names in nodes.items())
        return Outcome(True, f"no node can read it: {causes}")


def _some(names: Collection[str]) -> str:
    more = f" and {len(names) - NAMED} more" * (len(names) > NAMED)
    return ", ".join(sorted(names)[:NAMED]) + more
