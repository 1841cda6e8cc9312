"""The policy of which detectors a worker may call: a few, so that a model lives on a few."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import chain

from tinywatch.pipeline.dispatch import Team

LEAST_OWN = 2
OTHERS = 3


def deal(
    workers: Mapping[str, str], detectors: Mapping[str, str], before: Mapping[str, Team]
) -> dict[str, Team]:
    """Each worker gets its share of its node's detectors, and a few others. Both map to nodes.

    The others are spread evenly, and stay as they were `before` as far as that allows.
    """
    own = _share_nodes(workers, detectors)
    most = max(OTHERS, math.ceil(len(detectors) / max(1, len(workers))))
    others = {
        worker: [one for one in before.get(worker, ()) if one in detectors and one not in team][
            :most
        ]
        for worker, team in own.items()
    }
    users = _Users(detectors, chain.from_iterable(others.values()))
    for worker, names in others.items():
        while len(names) < most and (least := users.least({*own[worker], *names})):
            names.append(least)
            users.add(least, 1)
    for worker, names in others.items():
        least = users.least({*own[worker], *names})
        busiest = max(names, key=users.counts.__getitem__, default="")
        if least and busiest and users.counts[busiest] > users.counts[least] + 1:
            names[names.index(busiest)] = least
            users.add(busiest, -1)
            users.add(least, 1)
    return {
        worker: team | {one: detectors[one] == workers[worker] for one in others[worker]}
        for worker, team in own.items()
    }


class _Users:
    """How many workers have each detector as one of their others."""

    def __init__(self, detectors: Iterable[str], uses: Iterable[str]) -> None:
        self.counts = Counter(uses)
        self._by_count: dict[int, dict[str, None]] = defaultdict(dict)
        for name in detectors:
            self._by_count[self.counts[name]][name] = None

    def least(self, leave_out: Collection[str]) -> str | None:
        names = (name for count in sorted(self._by_count) for name in self._by_count[count])
        return next((name for name in names if name not in leave_out), None)

    def add(self, name: str, change: int) -> None:
        del self._by_count[self.counts[name]][name]
        self.counts[name] += change
        self._by_count[self.counts[name]][name] = None


def _share_nodes(
    workers: Mapping[str, str], detectors: Mapping[str, str]
) -> dict[str, dict[str, bool]]:
    crews, benches = _by_node(workers), _by_node(detectors)
    teams = {}
    for node, crew in crews.items():
        bench = benches[node]
        places = bench * math.ceil(LEAST_OWN * len(crew) / max(1, len(bench)))
        for number, worker in enumerate(crew):
            share = slice(
                number * len(places) // len(crew), (number + 1) * len(places) // len(crew)
            )
            teams[worker] = dict.fromkeys(places[share], True)
    return teams


def _by_node(members: Mapping[str, str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name, node in members.items():
        groups[node].append(name)
    return groups
