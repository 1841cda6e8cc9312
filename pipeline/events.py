"""What subscribers receive. Readers ignore fields and types that they do not know."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self, TypeAlias
from uuid import uuid4

from pydantic import BaseModel, Field, PlainSerializer, TypeAdapter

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
APPEARED = "object.appeared"
LEFT = "object.left"
ENTERED = "zone.entered"
EXITED = "zone.exited"
DWELL = "zone.dwell"
CROSSED = "line.crossed"
ENDED = "its stream has ended"
STOPPED = "its stream was stopped"
CLOSED_BY = {APPEARED: LEFT, ENTERED: EXITED}
OBJECT_TYPES = (APPEARED, LEFT, ENTERED, EXITED, DWELL, CROSSED)
STREAM_TYPES = (ONLINE, OFFLINE, DEGRADED, FINISHED, FAILED, REMOVED, MODEL_CHANGED)
CHANGE_TYPES = (*STREAM_TYPES, *OBJECT_TYPES)
TYPES = (DETECTIONS, *CHANGE_TYPES, GAP)


def to_millisecond(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


Moment: TypeAlias = Annotated[datetime, PlainSerializer(to_millisecond, when_used="json")]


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
    faint: list[Detection] = []
    """Boxes that score too little to be reported, and continue a track."""
    cut: int = 0
    audit: bool = False
    """Whether it is a teacher's later answer for a frame."""
    carried: bool = False
    """Whether its boxes are an earlier frame's, as a lazy stream has seen no change since."""
    version: int = FORMAT_VERSION

    def columns(self, classes: Sequence[str] = ()) -> dict[str, Any]:
        """The detections as arrays, named as `supervision.Detections` takes them.

        `class_id` counts in `classes`, and then in the frame's other labels. No track is -1.
        """
        import numpy as np  # the client imports it only for this

        found = self.detections
        labels = [one.label for one in found]
        names = [*classes, *sorted(set(labels) - set(classes))]
        return {
            "xyxy": np.array([one.box for one in found], np.float32).reshape(-1, 4),
            "confidence": np.array([one.score for one in found], np.float32),
            "class_id": np.array([*map(names.index, labels)], int),
            "tracker_id": np.array([one.track or -1 for one in found], int),
            "data": {"class_name": np.array(labels, str)},
        }


class PictureDetections(BaseModel, frozen=True):
    """Those of a single picture."""

    width: int
    height: int
    model: str
    detections: list[Detection]
    cut: int


class StreamEvent(BaseModel, frozen=True):
    """A change in a stream's state."""

    type: str
    id: str = Field(default_factory=lambda: uuid4().hex)
    stream: str
    time: Moment = Field(default_factory=lambda: datetime.now(UTC))
    cause: str | None = None
    model: str | None = None
    version: int = FORMAT_VERSION


class ObjectEvent(StreamEvent, frozen=True):
    """What a tracked object has done. `seq`, `frame` and the times are those of the frame."""

    rule: str | None = None
    track: int
    label: str
    score: float
    box: tuple[float, float, float, float]
    width: int
    height: int
    seq: int
    frame: int
    pts_s: float
    recorded_at: Moment | None = None
    direction: str | None = None
    from_rule: str | None = None
    """The line that it crossed before this one."""
    count: int | None = None
    """The objects in the zone, or the line's crossings in this direction so far."""
    duration_s: float | None = None
    snapshot: str | None = None
    clip: str | None = None

    @property
    def closing_id(self) -> str:
        return f"{self.id}-end"

    def closing(self, **changes: Any) -> Self:
        """The event that pairs with this one. `guarded.lua` makes the same for a lost owner."""
        own = {"type": CLOSED_BY[self.type], "id": self.closing_id, "count": None}
        return self.model_copy(update=own | changes)


Event: TypeAlias = DetectionsEvent | StreamEvent

_CHANGE = TypeAdapter[StreamEvent](
    Annotated[ObjectEvent | StreamEvent, Field(union_mode="left_to_right")]
)
read_change = _CHANGE.validate_json
"""Reads an event of any type but `detections`."""


def json_lines(records: Iterable[BaseModel]) -> bytes:
    return "".join(f"{record.model_dump_json()}\n" for record in records).encode()
