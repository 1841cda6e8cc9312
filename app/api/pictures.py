"""Routes of pictures: previews, files, evidence, and detection on one that is posted."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import StreamingResponse

from tinywatch.app.api.backend import Backend, Shared
from tinywatch.app.api.events import ENDLESS, event_stream, listed
from tinywatch.app.api.hub import KEEP_ALIVE_S
from tinywatch.model.errors import UsageError
from tinywatch.pipeline.events import PictureDetections
from tinywatch.pipeline.preview.still import file_picture
from tinywatch.pipeline.preview.viewing import PreviewSize, Viewing
from tinywatch.pipeline.service.spec import Options, parse
from tinywatch.pipeline.sources import Source, check_name
from tinywatch.pipeline.store import StoreError

router = APIRouter(tags=["pictures"])

MAX_VIEWERS = 64
MAX_VIEWED = 64
POLL_S = 0.04
JPEG, MP4 = "image/jpeg", "video/mp4"
POSTED = {
    "content": {"image/*": {"schema": {"type": "string", "format": "binary"}}},
    "required": True,
}

At = Annotated[float, Query(ge=0, le=1, description="For a file: where, as a share of its length")]


def _binary(*kinds: str) -> dict[str, Any]:
    return {"response_class": Response, "responses": {200: {"content": {one: {} for one in kinds}}}}


@router.get("/previews", **ENDLESS)
async def follow_previews(
    backend: Shared,
    streams: Annotated[list[str], Query(alias="stream")],
    size: PreviewSize = "small",
) -> StreamingResponse:
    """Server-Sent Events, each with a `stream`, a picture as `jpeg_base64`, and its `event`."""
    if not 1 <= len(names := {*map(check_name, listed(streams))}) <= MAX_VIEWED:
        raise UsageError(f"name 1 to {MAX_VIEWED} streams")
    if backend.viewers >= MAX_VIEWERS:
        raise HTTPException(429, f"there are {MAX_VIEWERS} viewers, which is the limit")
    return event_stream(_previews(backend, names, size))


async def _previews(backend: Backend, names: set[str], size: PreviewSize) -> AsyncIterator[bytes]:
    backend.viewers += 1
    try:
        with (
            suppress(StoreError),
            await asyncio.to_thread(Viewing, backend.store, names, size) as viewing,
        ):
            due_s = 0.0
            while True:
                texts = await asyncio.to_thread(viewing.take)
                if texts or time.monotonic() > due_s:
                    yield b"".join(b"data: %b\n\n" % one for one in texts) or b": open\n\n"
                    due_s = time.monotonic() + KEEP_ALIVE_S
                await asyncio.sleep(POLL_S)
    finally:
        backend.viewers -= 1


@router.get("/streams/{name}/picture", **_binary(JPEG))
async def get_picture(
    backend: Shared, name: str, size: PreviewSize = "large", at: At = 0
) -> Response:
    """A camera's next picture, or one of a file's."""

    def source() -> Source:
        with backend.catalog.lock:
            backend.catalog.refresh()
            wanted = backend.catalog.named(name)
        return Source.parse(wanted.spec.source, confined="source" in wanted.confined)

    if (file := await backend.pictures.run(source)).is_url:
        jpeg = (await backend.pictures.run(lambda: backend.reader.preview(name, size))).jpeg
    else:
        jpeg = await backend.files.run(lambda: file_picture(file, at, size))
    return Response(jpeg, media_type=JPEG)


@router.get("/files")
async def list_files(backend: Shared) -> dict[str, list[str]]:
    """The `folders` for media, and the `videos` in them."""
    videos = await backend.files.run(backend.fence.videos)
    return {"folders": [*map(str, backend.fence.folders)], "videos": videos}


@router.get("/files/picture", **_binary(JPEG))
async def get_file_picture(
    backend: Shared,
    path: Annotated[str, Query(pattern="^[^\\x00]+$")],
    size: PreviewSize = "large",
    at: At = 0,
) -> Response:
    def picture() -> bytes:
        if (file := Source.parse(backend.fence.admit(path), confined=True)).is_url:
            raise UsageError("a camera gives pictures once it is added as a stream")
        return file_picture(file, at, size)

    return Response(await backend.files.run(picture), media_type=JPEG)


@router.get("/evidence/{name}", **_binary(JPEG, MP4))
async def get_evidence(
    backend: Shared, name: str, wait_s: Annotated[float, Query(ge=0, le=30)] = 0
) -> Response:
    """An event's `snapshot` or `clip`. It is made after its event, so you may have to wait."""
    content = await backend.pictures.run(lambda: backend.reader.evidence(name, wait_s))
    return Response(content, media_type=JPEG if name.endswith(".jpg") else MP4)


@router.post("/detect", openapi_extra={"requestBody": POSTED})
async def detect(
    backend: Shared,
    request: Request,
    model: Annotated[str | None, Query(description="Default: that of a new stream")] = None,
    classes: str | None = None,
    min_score: float | None = None,
    iou: float | None = None,
    region: str | None = None,
    tiles: str | None = None,
) -> PictureDetections:
    """The body is the picture's file itself, not a form."""
    given = {"model": model, "classes": classes, "min_score": min_score, "iou": iou}
    options = parse(Options, given | {"region": region, "tiles": tiles, "learn": False})
    content = await request.body()
    return await backend.detection.run(lambda: backend.single.detect(content, options))
