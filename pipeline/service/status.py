"""What the service tells of itself, and how that joins with the catalog for a user."""

from collections.abc import Collection
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel

from tinywatch.model.framing import Region, Tiles
from tinywatch.pipeline import keys
from tinywatch.pipeline.events import FAILED
from tinywatch.pipeline.learning.records import Budget, Bulletin, Learning
from tinywatch.pipeline.service.catalog import Catalog
from tinywatch.pipeline.service.progress import Progress, read_progress
from tinywatch.pipeline.service.scale import Scale
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.store import FORMAT_VERSION, read_record, redis_errors
from tinywatch.pipeline.watch.rules import Rules

State: TypeAlias = Literal[
    "waiting", "connecting", "online", "degraded", "offline", "finished", "failed"
]
NodeState: TypeAlias = Literal["working", "full", "silent", "idle", "draining", "drained"]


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
    cores: float | None = None
    detectors: float | None = None
    """Its measured cost: the cores that decode it, and the share of a detector that it takes."""
    learning: Learning | None = None
    evidence_dropped: int = 0
    evidence_trouble: str | None = None


class Activities(BaseModel, frozen=True):
    """A stream worker writes them once a second."""

    version: int = FORMAT_VERSION
    node: str = ""
    streams: dict[str, Activity] = {}
    owners: dict[str, str] = {}


class StreamInfo(Activity, frozen=True):
    name: str
    source: str
    """A path, or a URL's scheme, host and port."""
    node: str | None
    model: str
    classes: tuple[str, ...] | None
    min_score: float | None
    iou: float | None
    across_classes: bool | None
    fps: float | None
    trim: bool | None
    learn: bool | None
    teacher: str | None
    learn_minutes: float | None
    region: Region | None
    tiles: Tiles | None
    start: str | None
    main_source: str | None
    rules: Rules
    events: int
    """Detections published so far: the next `seq`."""
    frame: int


class NodeInfo(BaseModel, frozen=True):
    name: str
    state: NodeState
    cpus: int
    gpus: int
    workers: int
    detectors: int
    streams: int
    decoding_cores: float
    note: str | None


class Facts(BaseModel, frozen=True):
    scale: Scale | None = None
    detectors: str | None = None
    """Their number and device."""
    detectors_ready: int = 0
    detectors_wanted: int = 0
    detectors_busy: float = 0.0
    """How many the streams keep busy, or would if they dropped nothing."""
    engines: list[str] = []
    """Those that have really run."""
    nodes: list[NodeInfo] = []
    waiting: list[str] = []
    """What the cluster cannot do just now, with the reason."""
    redis_used_mb: float | None = None
    redis_limit_mb: float | None = None


class Report(BaseModel, frozen=True):
    """The controller writes it once a second, and it expires soon after the controller."""

    version: int = FORMAT_VERSION
    facts: Facts = Facts()
    waiting: dict[str, str] = {}
    others: str = "the service is not running"
    """Why these streams have no worker, and why the others that have none do not."""


class Status(Facts, frozen=True):
    running: bool
    """Whether a controller leads. On a cluster, streams run on without one."""
    streams: list[StreamInfo]
    learning_budget: Budget | None = None


@redis_errors()
def read_status(catalog: Catalog, names: Collection[str] | None = None) -> Status:
    """With all streams, or with these. Raises UsageError if one of them is not there."""
    redis = catalog.store.redis
    with catalog.lock:
        if names is None or names:
            catalog.refresh()
        wanted = catalog.streams if names is None else {one: catalog.named(one) for one in names}
        progress = read_progress(catalog.store, wanted)
        workers = list({one.worker for one in progress.values()})
        stored, posted, *texts = redis.mget(
            [keys.STATUS, keys.BULLETIN, *map(keys.activities, workers)]
        )
        report = read_record(Report, stored or b"{}")
        bulletin = read_record(Bulletin, posted or b"{}")
        reports = [read_record(Activities, text or b"{}") for text in texts]
        of_worker = dict(zip(workers, reports, strict=True))
        streams = []
        for name, one in sorted(progress.items()):
            spec, activities = wanted[name].spec, of_worker[one.worker]
            options, model, _, teacher = catalog.resolve(spec, name)
            runs = activities.owners.get(name) == one.owner and not one.ended
            cause = report.waiting.get(name, report.others)
            activity = activities.streams[name] if runs else _at_rest(one, cause)
            fields: dict[str, Any] = dict(options) | dict(activity) | {"model": model.label}
            fields |= {
                "node": activities.node if runs else None,
                "teacher": teacher and teacher.label,
                "main_source": spec.main_source and Source.parse(spec.main_source).shown,
                "rules": options.rules,
            }
            if activity.learning:
                told = zip(("gathered", "note"), bulletin.streams.get(name, ()), strict=False)
                fields["learning"] = activity.learning.model_copy(update=dict(told))
            seq, frame = one.position
            source = Source.parse(spec.source).shown
            streams.append(StreamInfo(name=name, source=source, events=seq, frame=frame, **fields))
    return Status(
        running=bool(stored), streams=streams, learning_budget=bulletin.budget, **dict(report.facts)
    )


def _at_rest(progress: Progress, why_waiting: str) -> Activity:
    if not (ended := progress.ended):
        return Activity(state="waiting", cause=why_waiting)
    if ended.type == FAILED:
        return Activity(state="failed", cause=ended.cause, last_error=ended.cause)
    return Activity(state="finished", cause=ended.cause)
