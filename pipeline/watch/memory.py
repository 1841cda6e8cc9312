"""A stream's counts, as its owner stores them with each commit and as clients read them."""

from typing import TypeAlias

from pydantic import BaseModel

from tinywatch.pipeline import keys
from tinywatch.pipeline.store import FORMAT_VERSION, Store, read_record, redis_errors
from tinywatch.pipeline.watch.rules import Rules

ByLabel: TypeAlias = dict[str, int]


class Counts(BaseModel):
    zones: dict[str, ByLabel] = {}
    """The objects that are in each."""
    lines: dict[str, dict[str, ByLabel]] = {}
    """The crossings of each, by direction."""


class Tally(Counts):
    """It outlasts the tracks."""

    version: int = FORMAT_VERSION
    next_track: int = 1

    def count(self, line: str, direction: str, label: str, change: int = 1) -> int:
        """Returns the line's total in that direction."""
        counts = self.lines.setdefault(line, {}).setdefault(direction, {})
        _add(counts, label, change)
        return sum(counts.values())

    def count_present(self, zone: str, label: str, change: int) -> None:
        _add(self.zones.setdefault(zone, {}), label, change)

    def present(self, zone: str) -> int:
        return sum(self.zones[zone].values())


def _add(counts: ByLabel, label: str, change: int) -> None:
    counts[label] = counts.get(label, 0) + change
    if counts[label] <= 0:
        del counts[label]


@redis_errors()
def read_counts(store: Store, stream: str, rules: Rules) -> Counts:
    stored, tracking = store.guarded(
        [], [("HGET", keys.state(stream), "tally"), ("HEXISTS", keys.state(stream), "scene")]
    )
    tally = read_record(Tally, stored or b"{}")
    return Counts(
        zones={name: tally.zones.get(name, {}) if tracking else {} for name in rules.zones or ()},
        lines={name: tally.lines.get(name, {}) for name in rules.lines or ()},
    )
