"""The one decision of the service: from what is wanted and what runs, what to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tinywatch.pipeline.placement import Placement
from tinywatch.pipeline.stream import Settings


@dataclass(frozen=True)
class Assignment:
    """A stream as it should run, with the owner that Redis honours, or as it does run."""

    settings: Settings
    live: bool
    owner: str


class Start(NamedTuple):
    name: str
    worker: int


class Update(NamedTuple):
    name: str
    worker: int


class Stop(NamedTuple):
    name: str
    worker: int


Action: TypeAlias = Start | Update | Stop


def reconcile(
    goals: Mapping[str, Assignment], workers: Sequence[Mapping[str, Assignment] | None]
) -> list[Action]:
    """Once the actions are done, the same call gives none. A worker that is None is away."""
    actions: list[Action] = []
    kept: dict[str, tuple[int, bool]] = {}
    for number, streams in enumerate(workers):
        for name, running in (streams or {}).items():
            goal = goals.get(name)
            if goal is None or goal.owner != running.owner:
                actions.append(Stop(name, number))
                continue
            kept[name] = number, running.live
            if goal.settings != running.settings:
                actions.append(Update(name, number))
    present = [number for number, streams in enumerate(workers) if streams is not None]
    placement = Placement(present, kept.values())
    for name in sorted(goals.keys() - kept.keys(), key=lambda name: (not goals[name].live, name)):
        if (worker := placement.place(goals[name].live)) is not None:
            actions.append(Start(name, worker))
    return actions
