"""What stream workers, the service's learner and clients tell each other about learning."""

from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict

from tinywatch.pipeline import keys
from tinywatch.pipeline.store import FORMAT_VERSION, read_record

Phase: TypeAlias = Literal["gathering", "improving", "relearning", "auditing"]


class Learning(BaseModel, frozen=True):
    """What a stream's learning does just now."""

    phase: Phase
    teacher_per_minute: float = 0.0
    """The frames that the teacher has looked at lately. With a student, these are audits."""
    agreement: float | None = None
    """F1 of the student against the teacher, over the latest audits."""
    gathered: int = 0
    note: str | None = None


class Allowance(BaseModel, frozen=True):
    """A worker's part of the budget, in detectors."""

    version: int = FORMAT_VERSION
    learners: float = 0.0
    """For the streams that gather frames, or are degraded."""
    audits: float = 0.0
    improving: frozenset[str] = frozenset()


class Budget(BaseModel, frozen=True):
    """In detectors, for the whole cluster."""

    total: float = 0.0
    learners: float = 0.0
    audits: float = 0.0
    training: float = 0.0


class Bulletin(BaseModel, frozen=True):
    """The learner writes it once a second."""

    version: int = FORMAT_VERSION
    budget: Budget | None = None
    streams: dict[str, tuple[int, str | None]] = {}
    """The frames gathered, and a note."""


class Mark(BaseModel, frozen=True):
    """A detection that a user has called false. The stream's worker adds what it looked like."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    version: int = FORMAT_VERSION
    label: str
    corners: tuple[float, ...]
    at_s: float
    state: Literal["new", "taken", "lost"] = "new"
    patch: bytes = b""


def read_marks(redis: Any, stream: str) -> dict[str, Mark]:
    stored = redis.hgetall(keys.marks(stream))
    return {name.decode(): read_record(Mark, text) for name, text in stored.items()}
