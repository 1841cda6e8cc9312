"""What the controller and its members tell each other, through Redis."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from pydantic import BaseModel

from tinywatch.model.decoding import Query
from tinywatch.model.framing import Framing
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.store import FORMAT_VERSION
from tinywatch.pipeline.stream import StreamModel, Teacher
from tinywatch.pipeline.watch.rules import Rules

Role: TypeAlias = Literal["worker", "trial", "cpu", "cuda"]
"""A stream worker, one for streams suspected of crashing theirs, or a detector's device."""
Bundle: TypeAlias = tuple[str, float]
"""One of Ray's resources, and how much of it."""


@dataclass(frozen=True)
class Node:
    """One that Ray takes for alive."""

    id: str
    """New with each start of Ray."""
    name: str
    """Its IP address."""
    cpus: int
    gpus: int
    free_cpus: float
    free_gpus: float
    draining: bool = False
    rented: bool = False
    """Whether Ray's autoscaler takes it back once it is idle."""


class Post(BaseModel, frozen=True):
    """A member's entry in the roster. One that finds its entry gone ends itself."""

    version: int = FORMAT_VERSION
    role: Role
    node_id: str
    node: str
    cores: int = 1
    gpus: float = 0.0

    @property
    def is_detector(self) -> bool:
        return self.role in ("cpu", "cuda")


class Pulse(BaseModel, frozen=True):
    """A member's sign of life, twice a second."""

    version: int = FORMAT_VERSION
    beat: int = 0
    engines: frozenset[str] = frozenset()
    """A detector's device, or the engines that have answered a worker."""
    trouble: str | None = None
    costs: dict[str, float] = {}
    """Of each stream that has been measured, in cores."""
    cameras_detecting: float = 0.0
    files_detecting: float = 0.0
    """How many detectors they keep busy."""
    unreadable: dict[str, tuple[str, str]] = {}
    """The files that its node cannot read, each with its job and the cause."""
    failure: str | None = None
    """Set in its last."""


class Order(BaseModel, frozen=True):
    """All that a worker needs to run one stream."""

    version: int = FORMAT_VERSION
    job: str
    source: str
    model: StreamModel
    query: Query
    fps: float | None
    teacher: Teacher | None = None
    framing: Framing = Framing()
    rules: Rules = Rules()
    start: str | None = None
    lazy: bool = False
    main_source: str | None = None
    confined: tuple[str, ...] = ()

    def source_of(self, key: str) -> Source:
        return Source.parse(getattr(self, key), confined=key in self.confined)


class Brief(BaseModel, frozen=True):
    """What holds for all of a worker's streams."""

    version: int = FORMAT_VERSION
    team: dict[str, bool] = {}
    hold_files: bool = False
