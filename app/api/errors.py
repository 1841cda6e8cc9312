"""Errors as answers. Each is `{"detail": CAUSE}`, and none repeats what was sent."""

import json
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from tinywatch.model.errors import ConflictError, NotFoundError, TinywatchError, UsageError
from tinywatch.pipeline.evidence.link import EvidenceError, NoArchiveError
from tinywatch.pipeline.service.spec import explained
from tinywatch.pipeline.store import StoreError

STATUSES: dict[type[Exception], int] = {
    NotFoundError: 404,
    ConflictError: 409,
    UsageError: 422,
    NoArchiveError: 503,
    EvidenceError: 404,
    StoreError: 503,
    TinywatchError: 409,
}
"""The first that fits."""
MEANINGS = {
    400: "The body cannot be read",
    401: "The token is missing or wrong",
    403: "The token can only read, or another site's page has called",
    404: "There is no such thing",
    409: "The name is taken, or it cannot be done in the present state",
    413: "The body is too large",
    422: "The request is wrong, and nothing was changed",
    429: "Too many are waiting for the same",
    503: "Redis is away or full",
}


class Refusal(BaseModel):
    detail: str


RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": Refusal, "description": meaning} for status, meaning in MEANINGS.items()
}


def refusal(status: int, cause: str, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps({"detail": cause}), status, headers, "application/json")


def answer_errors(app: FastAPI) -> None:
    @app.exception_handler(TinywatchError)
    async def ours(_: Request, error: TinywatchError) -> Response:
        return refusal(
            next(n for kind, n in STATUSES.items() if isinstance(error, kind)), str(error)
        )

    @app.exception_handler(ClientDisconnect)
    async def cut_short(_: Request, error: ClientDisconnect) -> Response:
        return refusal(400, "the body was cut short")

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        errors = [{**one, "loc": one["loc"][1:]} for one in error.errors()]
        if errors[0]["type"] == "json_invalid" or (
            not errors[0]["loc"] and errors[0]["type"] != "value_error"
        ):
            return refusal(422, "the body must be a JSON object, sent as application/json")
        body = getattr(request.scope["route"].body_field, "field_info", None)
        return refusal(422, str(explained(errors, body.annotation if body else Refusal)))
