"""A service's counts over time. `commit.lua` adds them up, and keeps a record for each minute."""

from collections import Counter
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from pydantic import BaseModel

from tinywatch.model.errors import UsageError
from tinywatch.pipeline import keys
from tinywatch.pipeline.events import APPEARED, CROSSED, ENTERED, Moment
from tinywatch.pipeline.store import FORMAT_VERSION, Store, read_record, redis_errors
from tinywatch.pipeline.watch.schedule import parse_duration_s

if TYPE_CHECKING:
    from tinywatch.pipeline.watch.watcher import Outcome


class Minute(BaseModel):
    version: int = FORMAT_VERSION
    start: int
    """In minutes since 1970."""
    counts: dict[str, int]
    """By type, rule, direction and label, with a space between them."""


class IntervalCount(BaseModel, frozen=True):
    start: Moment
    """When it was filmed. A file that does not tell that begins with 1970."""
    type: str
    rule: str | None
    direction: str | None
    label: str
    count: int


def minute_of(at_s: float, outcome: "Outcome") -> Minute | None:
    """What a frame adds."""
    found = [f"{CROSSED} {one.rule} {one.direction} {one.label}" for one in outcome.crossings]
    arrivals = (one for one in outcome.events if one.type in (APPEARED, ENTERED))
    found += [f"{one.type} {one.rule or ''}  {one.label}" for one in arrivals]
    return Minute(start=int(at_s // 60), counts=Counter(found)) if found else None


@redis_errors()
def read_intervals(
    store: Store, stream: str, every: str | float, since: datetime | None
) -> list[IntervalCount]:
    """Oldest first, and only those that counted something. Intervals are aligned in UTC."""
    length, rest_s = divmod(parse_duration_s(every), 60)
    if rest_s or not length:
        raise UsageError("an interval is whole minutes, such as 1m, 15m or 1h")
    reads = [("XRANGE", keys.counts(stream), "-", "+"), ("HGET", keys.state(stream), "minute")]
    entries, latest = store.guarded([], reads)
    totals: Counter[tuple[float, str]] = Counter()
    for text in filter(None, [*(fields[1] for _, fields in entries), latest]):
        minute = read_record(Minute, text)
        start_s = minute.start // length * length * 60
        if not since or start_s + length * 60 > since.timestamp():
            for what, count in minute.counts.items():
                totals[start_s, what] += count
    rows = []
    for (start_s, what), count in sorted(totals.items()):
        kind, rule, direction, label = what.split(" ", 3)
        about = {"type": kind, "rule": rule or None, "direction": direction or None, "label": label}
        start = datetime.fromtimestamp(start_s, UTC)
        rows.append(IntervalCount.model_validate(about | {"start": start, "count": count}))
    return rows
