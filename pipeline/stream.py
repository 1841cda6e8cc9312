"""One stream inside its worker: what is wanted of it, and its frames on their way to Redis."""

import threading
from collections import deque
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from time import monotonic
from typing import Literal, NamedTuple, Self

from tinywatch.model.arrays import Picture
from tinywatch.model.decoding import Detections, Query
from tinywatch.model.framing import Framing
from tinywatch.model.layout import Size, shrunk
from tinywatch.pipeline.events import (
    DEGRADED,
    FAILED,
    MODEL_CHANGED,
    OFFLINE,
    DetectionsEvent,
    StreamEvent,
)
from tinywatch.pipeline.evidence.tape import Cue
from tinywatch.pipeline.frames import Frame
from tinywatch.pipeline.health import Cost, Counts, Health
from tinywatch.pipeline.learning.records import Learning
from tinywatch.pipeline.service.models import Revision
from tinywatch.pipeline.service.spec import Options
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.store import Claim
from tinywatch.pipeline.watch.rules import Rules

LIVE_FPS = 5.0
CLIP_SIDE_S = 5.0
OWN_SIZE_PX = 1920  # for a model that scales pictures itself


@dataclass(frozen=True)
class StreamModel:
    """What a stream's owner has to know of its model."""

    name: str
    digest: str
    classes: tuple[str, ...]
    input_size: Size | None
    slow: bool = False
    """Whether its frames have queues and processes of their own."""

    @classmethod
    def of(cls, model: Revision) -> Self:
        size = model.input_size and Size(*model.input_size)
        return cls(model.label, model.digest, model.classes, size, model.slow)

    def size_for(self, picture: Size) -> Size:
        return self.input_size or shrunk(picture, OWN_SIZE_PX)


@dataclass(frozen=True)
class Teacher:
    model: StreamModel
    min_scores: tuple[float, ...]
    wanted: frozenset[str]
    """The stream's classes, folded."""


@dataclass(frozen=True)
class Settings:
    """What is wanted of a stream, whatever its source."""

    model: StreamModel
    query: Query
    fps: float | None = None
    """None for every frame of a file, and LIVE_FPS of a live stream."""
    frames: slice | None = None
    annotate: Path | None = None
    supervised: bool = False
    """Whether a service watches over it: it is then tried again, whatever went wrong."""
    held: bool = False
    """Whether a file has to wait, as Redis has no room for its events."""
    teacher: Teacher | None = None
    """Of a stream that learns."""
    framing: Framing = field(default_factory=Framing)
    """A shot's picture and its `found` are of the region alone."""
    rules: Rules = field(default_factory=Rules)
    start: str | None = None
    evidence: Path | Literal["archive"] | None = None
    """Where snapshots and clips go."""
    main_source: Source | None = None
    followed_by: tuple[Source, ...] = ()
    """The recordings that continue a file."""
    lazy: bool = False
    whole_frames: bool = False
    """Whether each shot has its frame, for a reader's outlet that wants those."""

    @cached_property
    def clip_before_s(self) -> float | None:
        """None if no clips are made."""
        if not (self.evidence and self.rules.wants_clips):
            return None
        return CLIP_SIDE_S if self.rules.clip_before is None else self.rules.clip_before

    @property
    def clip_after_s(self) -> float:
        return CLIP_SIDE_S if self.rules.clip_after is None else self.rules.clip_after

    @cached_property
    def keeps_frames(self) -> bool:
        """Whether a frame is still needed when its boxes are known."""
        return bool(self.annotate or (self.evidence and self.rules.wants_snapshots))

    @property
    def teacher_serves(self) -> bool:
        """Whether there is no student yet."""
        return self.teacher is not None and self.teacher.model.name == self.model.name


def query_of(options: Options, class_ids: tuple[int, ...], framing: Framing) -> Query:
    across, faint = bool(options.across_classes), options.track is not False
    return Query(options.min_score, options.iou, class_ids or None, across, faint, framing.tiles)


@dataclass(slots=True, eq=False)
class Shot:
    """A sampled frame, from its decoding until it is published."""

    frame: int
    pts_s: float
    size: Size
    time: datetime
    settings: Settings
    """Those of the moment when it was taken."""
    picture: Picture
    """At the model's input size. Emptied once `found` is set."""
    original: Frame | None = None
    """Kept only to be annotated, to be a snapshot or a preview, or to be shown to a teacher."""
    recorded_at: datetime | None = None
    age_s: float = 0.0
    """From reaching us until it was taken."""
    taken_s: float = field(default_factory=monotonic)
    queued_s: float = 0.0
    sent_s: float = 0.0
    answered_s: float = 0.0
    found: Detections | None = None
    like: "Shot | None" = None
    """An earlier one with the same picture, whose boxes it takes over."""
    audit: bool = False
    main_cue: Cue | None = None
    cue: Cue | None = None
    """Its moment in the camera's main stream, and in its own."""
    snapshot: str | None = None
    other_bytes: int = 0
    """What it keeps in memory beside its picture, where their number alone does not bound that."""

    @property
    def held_bytes(self) -> int:
        return self.picture.nbytes + self.other_bytes


class Glimpse(NamedTuple):
    frame: Frame
    event: DetectionsEvent | None = None


@dataclass(eq=False)
class Stream:
    source: Source
    settings: Settings
    claim: Claim
    live: bool = False
    expected_frames: int | None = None
    state: str | None = None
    """The type of its latest change of state."""
    cause: str | None = None
    last_error: str | None = None
    evidence_trouble: str | None = None
    tape_trouble: str | None = None
    counts: Counts = field(default_factory=Counts)
    health: Health = field(default_factory=Health)
    ended: threading.Event = field(default_factory=threading.Event)
    """Set once its last event is queued."""
    waiting: deque[Shot] = field(default_factory=deque)
    """Not yet sent to a detector. Only these are ever dropped."""
    unpublished: deque[Shot | StreamEvent] = field(default_factory=deque)
    """Everything in the order of publishing, `waiting` included."""
    watched: bool = False
    answered: Glimpse | None = None
    decoded: Glimpse | None = None
    """The latest frame with its event, and the latest of all, while it is `watched`."""

    @property
    def fps(self) -> float | None:
        return self.settings.fps or (LIVE_FPS if self.live else None)

    def change(self, kind: str, cause: str | None = None, model: str | None = None) -> StreamEvent:
        return StreamEvent(type=kind, stream=self.claim.stream, cause=cause, model=model)

    def enter(self, change: StreamEvent) -> None:
        if change.type != MODEL_CHANGED:
            self.state, self.cause = change.type, change.cause
        if change.type in (OFFLINE, DEGRADED, FAILED):
            self.last_error = change.cause

    def status(self, learning: Learning | None) -> "StreamStatus":
        return StreamStatus(
            owner=self.claim.owner,
            settings=self.settings,
            live=self.live,
            state=self.state,
            cause=self.cause,
            last_error=self.last_error,
            expected_frames=self.expected_frames,
            fps_in=self.health.fps_in,
            fps_out=self.health.fps_out,
            cost=self.health.cost,
            counts=self.counts.copy(),
            learning=learning,
            evidence_trouble=self.evidence_trouble or self.tape_trouble,
        )


@dataclass(frozen=True)
class StreamStatus:
    owner: str
    settings: Settings
    live: bool
    state: str | None
    cause: str | None
    last_error: str | None
    expected_frames: int | None
    fps_in: float
    fps_out: float
    cost: Cost | None
    counts: Counts
    learning: Learning | None
    evidence_trouble: str | None
