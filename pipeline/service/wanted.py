"""The records of the catalog: a stream, and what holds for all of them."""

from pydantic import BaseModel, Field

from tinywatch.pipeline import keys
from tinywatch.pipeline.service.spec import Options, Spec
from tinywatch.pipeline.store import (
    FORMAT_VERSION,
    Store,
    read_record,
    redis_errors,
)


class Wanted(BaseModel, frozen=True):
    version: int = FORMAT_VERSION
    job: str
    """New with each source, so that a worker on the old one can publish no more."""
    spec: Spec
    confined: tuple[str, ...] = ()
    """Those of its sources that were named over HTTP."""


class Limits(BaseModel, frozen=True):
    redis_memory_mb: int = Field(default=1024, ge=32, le=1 << 24)
    learning_disk_mb: int = Field(default=2048, ge=1, le=1 << 24)
    evidence_mb: int = Field(default=4096, ge=1, le=1 << 28)
    evidence_days: float = Field(default=7, gt=0, le=36_500)


class Defaults(Limits, frozen=True):
    version: int = FORMAT_VERSION
    options: Options = Options()


@redis_errors()
def read_limits(store: Store) -> Limits:
    return read_record(Defaults, store.redis.get(keys.DEFAULTS) or b"{}")
