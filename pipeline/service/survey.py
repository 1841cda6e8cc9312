"""What the service tells of itself, joined with the catalog for a user."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from tinywatch.model.errors import UsageError
from tinywatch.pipeline import keys
from tinywatch.pipeline.events import FAILED
from tinywatch.pipeline.learning.records import Bulletin
from tinywatch.pipeline.service.catalog import Catalog
from tinywatch.pipeline.service.progress import Progress, read_progress
from tinywatch.pipeline.service.status import (
    Activities,
    Activity,
    Report,
    State,
    Status,
    StreamInfo,
    StreamPage,
    Totals,
)
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.store import read_record, redis_errors

MOST_DROPPED = 5


class Survey:
    """Of one moment. Use it while holding the catalog's lock."""

    @redis_errors()
    def __init__(self, catalog: Catalog, names: Collection[str] | None = None) -> None:
        """Of all streams, or of these. Raises UsageError if one of them is not there."""
        if names is None or names:
            catalog.refresh()
        self._catalog = catalog
        wanted = catalog.streams if names is None else {one: catalog.named(one) for one in names}
        self.files = {name for name, one in wanted.items() if one.spec.is_file}
        self.progress = read_progress(catalog.store, sorted(wanted))
        workers = list({one.worker for one in self.progress.values()})
        stored, posted, *texts = catalog.store.redis.mget(
            [keys.STATUS, keys.BULLETIN, *map(keys.activities, workers)]
        )
        self._running = bool(stored)
        self._report = read_record(Report, stored or b"{}")
        self._bulletin = read_record(Bulletin, posted or b"{}")
        reports = (read_record(Activities, text or b"{}") for text in texts)
        self.workers = dict(zip(workers, reports, strict=True))
        self.activities = {name: self._activity(name, one) for name, one in self.progress.items()}

    def status(self, *, streams: bool = True) -> Status:
        return Status(
            running=self._running,
            streams=[*map(self._describe, self.progress)] if streams else [],
            learning_budget=self._bulletin.budget,
            **dict(self._report.facts),
        )

    def page(self, search: str, state: State | None, offset: int, limit: int | None) -> StreamPage:
        if offset < 0 or (limit or 0) < 0:
            raise UsageError("an offset or a limit cannot be negative")
        part = search.strip().casefold()
        states = {
            name: one.state for name, one in self.activities.items() if part in name.casefold()
        }
        names = [name for name, one in states.items() if state in (None, one)]
        streams = [*map(self._describe, names[offset:][:limit])]
        counts, totals = Counter(states.values()), self._totals(names)
        return StreamPage(streams=streams, total=len(names), states=counts, totals=totals)

    def _totals(self, names: list[str]) -> Totals:
        dropping = {name: one for name in names if (one := self.activities[name]).dropped}
        by_cause = sum((Counter(one.dropped_by_cause) for one in dropping.values()), Counter[str]())
        by_stream = Counter({name: one.dropped for name, one in dropping.items()})
        return Totals(
            fps_out=round(sum(self.activities[name].fps_out for name in names), 1),
            dropped_by_cause=by_cause,
            most_dropped=dict(by_stream.most_common(MOST_DROPPED)),
        )

    def _node(self, name: str) -> str | None:
        """None unless it runs."""
        progress = self.progress[name]
        worker = self.workers[progress.worker]
        return (
            worker.node
            if worker.owners.get(name) == progress.owner and not progress.ended
            else None
        )

    def _activity(self, name: str, progress: Progress) -> Activity:
        if self._node(name) is not None:
            activity = self.workers[progress.worker].streams[name]
            if not activity.learning:
                return activity
            told = zip(("gathered", "note"), self._bulletin.streams.get(name, ()), strict=False)
            learning = activity.learning.model_copy(update=dict(told))
            return activity.model_copy(update={"learning": learning})
        if not (ended := progress.ended):
            return Activity(
                state="waiting", cause=self._report.waiting.get(name, self._report.others)
            )
        if ended.type == FAILED:
            return Activity(state="failed", cause=ended.cause, last_error=ended.cause)
        return Activity(state="finished", cause=ended.cause)

    def _describe(self, name: str) -> StreamInfo:
        seq, frame = self.progress[name].position
        now = {"name": name, "node": self._node(name), "events": seq, "frame": frame}
        return StreamInfo.model_validate(self._settings(name) | vars(self.activities[name]) | now)

    def _settings(self, name: str) -> dict[str, Any]:
        catalog = self._catalog
        if name not in catalog.described:
            spec = catalog.streams[name].spec
            options, model, _, teacher = catalog.resolve(spec, name)
            catalog.described[name] = vars(options) | {
                "source": Source.parse(spec.source).shown,
                "main_source": spec.main_source and Source.parse(spec.main_source).shown,
                "model": model.label,
                "teacher": teacher and teacher.label,
                "rules": options.rules,
            }
        return catalog.described[name]


def read_status(catalog: Catalog, names: Collection[str] | None = None) -> Status:
    with catalog.lock:
        return Survey(catalog, names).status()
