"""Routes of past and live events."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Header, HTTPException, Query
from fastapi.responses import StreamingResponse
from pydantic import AwareDatetime

from tinywatch.app.api.backend import Shared
from tinywatch.app.api.subscriber import Wish
from tinywatch.app.options import split_names
from tinywatch.pipeline.events import CHANGE_TYPES, TYPES
from tinywatch.pipeline.history import MAX_EVENTS, EventPage
from tinywatch.pipeline.inbox import expand_types
from tinywatch.pipeline.sources import check_name
from tinywatch.pipeline.tail import Place, present

router = APIRouter(tags=["events"])

MAX_SUBSCRIBERS = 500
SSE = "text/event-stream"
ENDLESS: dict[str, Any] = {
    "response_class": StreamingResponse,
    "responses": {200: {"content": {SSE: {}}}},
}

Streams = Annotated[
    list[str], Query(alias="stream", default_factory=list, description="Default: all")
]
Types = Annotated[
    list[str], Query(alias="type", default_factory=list, description="Such as `zone.*`")
]


def listed(given: list[str]) -> list[str]:
    """A parameter may be repeated, or hold several values with commas between them."""
    return split_names(",".join(given))


def event_stream(messages: AsyncIterator[bytes]) -> StreamingResponse:
    return StreamingResponse(messages, media_type=SSE, headers={"X-Accel-Buffering": "no"})


@router.get("/events")
def list_events(
    backend: Shared,
    streams: Streams,
    types: Types,
    label: str | None = None,
    rule: str | None = None,
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    before: Annotated[str | None, Query(description="The `next` of the page before")] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_EVENTS)] = 100,
) -> EventPage:
    """Newest first. Detections are listed only if they are the one type, of one stream."""
    patterns = listed(types)
    return backend.reader.history(
        *listed(streams),
        types=CHANGE_TYPES if patterns in ([], ["*"]) else patterns,
        label=label,
        rule=rule,
        since=since,
        until=until,
        before=before,
        limit=limit,
    )


@router.get("/events/live", **ENDLESS)
async def follow_events(
    backend: Shared,
    streams: Streams,
    types: Types,
    last_event_id: Annotated[str | None, Header(description="Go on after it; 0 for all")] = None,
) -> StreamingResponse:
    """Server-Sent Events, each with one event's JSON as its data. By default, of all types."""
    names = frozenset(map(check_name, listed(streams)))
    wish = Wish(names, frozenset(expand_types(listed(types) or TYPES)))
    if backend.hub.subscribers >= MAX_SUBSCRIBERS:
        raise HTTPException(429, f"there are {MAX_SUBSCRIBERS} subscribers, which is the limit")
    now = await asyncio.to_thread(present, backend.store.redis)
    place = min(now, Place.parse(last_event_id)) if last_event_id else now
    return event_stream(backend.hub.follow(wish, place, now))
