"""The records in which the service tells of itself."""

from typing import Literal, TypeAlias

from pydantic import BaseModel

from tinywatch.model.framing import Region, Tiles
from tinywatch.pipeline.learning.records import Budget, Learning
from tinywatch.pipeline.service.scale import Scale
from tinywatch.pipeline.stages import Stages
from tinywatch.pipeline.store import FORMAT_VERSION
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
    received: int = 0
    published: int = 0
    carried: int = 0
    """Of those published, the frames whose boxes were carried over."""
    reading_s: float = 0.0
    detecting_s: float = 0.0
    """These counts, and the CPU time, run from when it came to its worker."""
    on_gpu: bool = False
    """Whether NVDEC decodes it."""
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
    stages: Stages | None = None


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
    lazy: bool | None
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


class Totals(BaseModel, frozen=True):
    fps_out: float
    dropped_by_cause: dict[str, int]
    most_dropped: dict[str, int]
    """The few streams that have dropped most."""


class StreamPage(BaseModel, frozen=True):
    streams: list[StreamInfo]
    total: int
    """Of those that match."""
    states: dict[State, int]
    """Of those that match the search, whatever their state."""
    totals: Totals
    """Over all that match."""
