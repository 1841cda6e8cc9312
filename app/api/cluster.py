"""Routes of the service as a whole: its status, scale, nodes, models and sinks."""

from typing import Annotated, Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from tinywatch.app.api.backend import Shared
from tinywatch.app.api.tokens import Role
from tinywatch.pipeline.service.models import Revision
from tinywatch.pipeline.service.scale import Scale
from tinywatch.pipeline.service.status import Status
from tinywatch.pipeline.sinks.book import SinkInfo

router = APIRouter(tags=["service"])

Count = Annotated[int, Field(strict=True)]


class NewScale(BaseModel, extra="forbid"):
    """Either `count`, or `min` and `max`. What is left out stays as it is."""

    count: Count | Literal["auto"] | None = None
    min: Count | None = None
    max: Count | None = None
    gpu_share: float | None = None


class Caller(BaseModel):
    role: Role


@router.get("/me")
async def get_caller(request: Request) -> Caller:
    """What the token may do."""
    return Caller(role=request.state.role)


@router.get("/status")
def get_status(backend: Shared, streams: bool = True) -> Status:
    return backend.reader.status(streams=streams)


@router.get("/scale")
def get_scale(backend: Shared) -> Scale:
    return backend.reader.scale()


@router.put("/scale")
def set_scale(backend: Shared, scale: NewScale) -> Scale:
    """The number of detectors, or the bounds within which it follows the load."""
    return backend.reader.scale(
        scale.count, min=scale.min, max=scale.max, gpu_share=scale.gpu_share
    )


@router.put("/nodes/{name}/drain", status_code=204)
def drain(backend: Shared, name: str) -> None:
    """Moves all work off the node."""
    backend.reader.drain(name)


@router.delete("/nodes/{name}/drain", status_code=204)
def undo_drain(backend: Shared, name: str) -> None:
    backend.reader.drain(name, undo=True)


@router.get("/models")
def list_models(backend: Shared) -> list[Revision]:
    """Every revision of every model. They are added with `tinywatch models add`."""
    return backend.reader.models()


@router.post("/models/{model}/rollback")
def rollback(backend: Shared, model: str) -> Revision:
    """Restores `gate@2`, or for `gate` the one before, as the latest revision."""
    return backend.writer.rollback(model)


@router.get("/sinks")
def list_sinks(backend: Shared) -> list[SinkInfo]:
    return backend.reader.sinks()
