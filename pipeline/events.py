"""What subscribers receive. Readers ignore fields and types that they do not know."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Literal, TypeAlias
from uuid import uuid4

from pydantic import BaseModel, Field, PlainSerializer

FORMAT_VERSION = 1

DETECTIONS = "detections"
ONLINE = "stream.online"
OFFLINE = "stream.offline"
DEGRADED = "stream.degraded"
FINISHED = "stream.finished"
FAILED = "stream.failed"
REMOVED = "stream.removed"
MODEL_CHANGED = "model.changed"
GAP = "gap"
TYPES = (DETECTIONS, ONLINE, OFFLINE, DEGRADED, FINISHED, FAILED, REMOVED, MODEL_CHANGED, GAP)


def _to_millisecond(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


Moment: TypeAlias = Annotated[datetime, PlainSerializer(_to_millisecond, when_used="json")]


class Detection(BaseModel, frozen=True):
    label: str
    score: float
    box: tuple[float, float, float, float]
    """x1, y1, x2, y2 in pixels of the upright picture."""
    track: int | None = None


class DetectionsEvent(BaseModel, frozen=True):
    """One for every frame that was looked at."""

    type: Literal["detections"] = "detections"
    stream: str
    seq: int
    frame: int
    pts_s: float
    time: Moment
    recorded_at: Moment | None = None
    width: int
    height: int
    model: str
    detections: list[Detection]
    cut: int = 0
    audit: bool = False
    """Whether it is a teacher's later answer for a frame."""
    version: int = FORMAT_VERSION


class StreamEvent(BaseModel, frozen=True):
    """A change in a stream's state."""

    type: str
    id: str = Field(default_factory=lambda: uuid4().hex)
    stream: str
    time: Moment = Field(default_factory=lambda: datetime.now(UTC))
    cause: str | None = None
    model: str | None = None
    version: int = FORMAT_VERSION


Event: TypeAlias = DetectionsEvent | StreamEvent


def json_lines(records: Iterable[BaseModel]) -> bytes:
    return "".join(f"{record.model_dump_json()}\n" for record in records).encode()
