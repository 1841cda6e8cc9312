"""`/healthz` and `/readyz`. They need no token, so their answers name no address."""

from typing import Any

from fastapi import APIRouter, Response

from tinywatch.app.api.backend import Backend, Shared
from tinywatch.app.api.errors import Refusal, refusal
from tinywatch.model.errors import TinywatchError
from tinywatch.pipeline import keys
from tinywatch.pipeline.service.catalog import Catalog
from tinywatch.pipeline.service.survey import read_status
from tinywatch.pipeline.store import RedisAwayError, redis_errors

router = APIRouter(tags=["probes"])

PROBE: dict[str, Any] = {
    "response_model": Refusal,
    "responses": {503: {"model": Refusal}},
    "openapi_extra": {"security": []},
}


@router.get("/healthz", **PROBE)
async def health(backend: Shared) -> Response:
    """503 if only a restart of this process would help."""
    return _verdict(backend.vitals.trouble)


@router.get("/readyz", **PROBE)
async def readiness(backend: Shared) -> Response:
    """503 unless a stream that was added now would be detected on and published."""
    return _verdict(backend.vitals.trouble or await backend.probes.run(lambda: _lack(backend)))


def _verdict(trouble: str | None) -> Response:
    return refusal(503 if trouble else 200, trouble or "ok")


def _lack(backend: Backend) -> str | None:
    try:
        status = read_status(Catalog(backend.store), ())  # a shared one's lock may be held
        with redis_errors():  # a full Redis or a replica refuses even a write that changes nothing
            backend.store.redis.set(keys.PROBE, "", xx=True)
    except TinywatchError as error:
        return "Redis is away" if isinstance(error, RedisAwayError) else "Redis takes no events"
    if not (status.running and backend.vitals.has_controller):
        return "the controller is not running"
    scale = status.scale
    resting = scale and scale.max and not status.detectors_wanted  # it starts one when need be
    return None if status.detectors_ready or resting else "there is no detector"
