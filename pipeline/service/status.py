"""What the service tells of itself, and how that joins with the catalog for a user."""

from typing import Any, Literal, TypeAlias

from pydantic import BaseModel

from tinywatch.pipeline import keys
from tinywatch.pipeline.events import FAILED
from tinywatch.pipeline.service.catalog import Catalog
from tinywatch.pipeline.service.progress import Progress, read_progress
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.store import FORMAT_VERSION, read_record, redis_errors

State: TypeAlias = Literal[
    "waiting", "connecting", "online", "degraded", "offline", "finished", "failed"
]


class Activity(BaseModel, frozen=True):
    """What a stream does just now."""

    state: State
    cause: str | None = None
    last_error: str | None = None
    fps_in: float = 0.0
    fps_out: float = 0.0
    lag_s: float | None = None
    dropped: int = 0
    dropped_by_cause: dict[str, int] = {}
    reconnects: int = 0
    expected_frames: int | None = None


class StreamInfo(Activity, frozen=True):
    name: str
    source: str
    """A path, or a URL's scheme, host and port."""
    model: str
    classes: tuple[str, ...] | None
    min_score: float | None
    iou: float | None
    across_classes: bool | None
    fps: float | None
    trim: bool | None
    events: int
    """Detections published so far: the next `seq`."""
    frame: int


class WorkerInfo(BaseModel, frozen=True):
    streams: int
    trouble: str | None = None


class Facts(BaseModel, frozen=True):
    detectors: str | None = None
    """Their number and device."""
    engines: list[str] = []
    """Those that have really run."""
    workers: list[WorkerInfo] = []
    redis_used_mb: float | None = None
    redis_limit_mb: float | None = None


class Report(BaseModel, frozen=True):
    """The controller writes it once a second, and it expires with the controller's lease."""

    version: int = FORMAT_VERSION
    facts: Facts = Facts()
    activities: dict[str, Activity] = {}
    owners: dict[str, str] = {}


class Status(Facts, frozen=True):
    running: bool
    streams: list[StreamInfo]


@redis_errors()
def read_status(catalog: Catalog, only: str | None = None) -> Status:
    """Raises UsageError if there is no stream called `only`."""
    with catalog.lock:
        catalog.refresh()
        wanted = {only: catalog.named(only)} if only is not None else catalog.streams
        stored = catalog.store.redis.get(keys.STATUS)
        report = read_record(Report, stored or b"{}")
        streams = []
        for name, progress in sorted(read_progress(catalog.store, wanted).items()):
            spec = wanted[name].spec
            options, model, _ = catalog.resolve(spec)
            current = report.owners.get(name) == progress.owner
            activity = _activity(
                progress, report.activities[name] if current else None, bool(stored)
            )
            fields: dict[str, Any] = dict(options) | dict(activity) | {"model": model.label}
            seq, frame = progress.position
            source = Source.parse(spec.source).shown
            streams.append(StreamInfo(name=name, source=source, events=seq, frame=frame, **fields))
    return Status(running=bool(stored), streams=streams, **dict(report.facts))


def _activity(progress: Progress, reported: Activity | None, service_runs: bool) -> Activity:
    if ended := progress.ended:
        if ended.type == FAILED:
            return Activity(state="failed", cause=ended.cause, last_error=ended.cause)
        return Activity(state="finished", cause=ended.cause)
    cause = "for its turn" if service_runs else "the service is not running"
    return reported or Activity(state="waiting", cause=cause)
