"""One stream inside its worker: what is wanted of it, and its frames on their way to Redis."""

import threading
from collections import deque
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from tinywatch.model.arrays import Picture
from tinywatch.model.decoding import Detections, Query
from tinywatch.model.layout import Size
from tinywatch.pipeline.events import StreamEvent
from tinywatch.pipeline.frames import Frame
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.store import Claim

LIVE_FPS = 5.0


@dataclass(frozen=True)
class StreamModel:
    """What a stream's owner has to know of its model."""

    name: str
    digest: str
    classes: tuple[str, ...]
    input_size: Size


@dataclass(frozen=True)
class Settings:
    """What is wanted of a stream, whatever its source."""

    model: StreamModel
    query: Query
    fps: float | None = None
    """None for every frame of a file, and LIVE_FPS of a live stream."""
    frames: slice | None = None
    annotate: Path | None = None


@dataclass(slots=True, eq=False)
class Shot:
    """A sampled frame, from its decoding until it is published."""

    frame: int
    pts_s: float
    size: Size
    time: datetime
    recorded_at: datetime | None
    picture: Picture
    """At the model's input size. Emptied once `found` is set."""
    original: Frame | None = None
    """Kept only to be annotated."""
    queued_s: float = 0.0
    found: Detections | None = None

    @property
    def held_bytes(self) -> int:
        return self.picture.nbytes + (
            2 * self.size.width * self.size.height if self.original else 0
        )


@dataclass(eq=False)
class Stream:
    source: Source
    settings: Settings
    claim: Claim
    live: bool = False
    expected_frames: int | None = None
    dropped: int = 0
    """Sampled frames that were not looked at, because the detectors were behind."""
    ended: threading.Event = field(default_factory=threading.Event)
    """Set once its last event is queued."""
    waiting: deque[Shot] = field(default_factory=deque)
    """Not yet sent to a detector. Only these are ever dropped."""
    unpublished: deque[Shot | StreamEvent] = field(default_factory=deque)
    """Everything in the order of publishing, `waiting` included."""

    @property
    def fps(self) -> float | None:
        return self.settings.fps or (LIVE_FPS if self.live else None)

    def change(self, kind: str, cause: str | None = None) -> StreamEvent:
        return StreamEvent(type=kind, stream=self.claim.stream, cause=cause)


@dataclass(frozen=True)
class StreamStatus:
    live: bool
    expected_frames: int | None
    dropped: int
