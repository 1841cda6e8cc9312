"""The viewer's side. To listen on a stream's channel is to ask for its pictures."""

import base64
import time
from collections.abc import Collection
from typing import Any, Literal, Self, TypeAlias

from pydantic import BaseModel

from tinywatch.model.errors import TinywatchError
from tinywatch.pipeline import keys
from tinywatch.pipeline.events import DetectionsEvent
from tinywatch.pipeline.store import FORMAT_VERSION, Store, read_record, redis_errors

PreviewSize: TypeAlias = Literal["small", "large"]
SIDES_PX: dict[PreviewSize, int] = {"small": 640, "large": 1280}


class Preview(BaseModel, frozen=True):
    version: int = FORMAT_VERSION
    stream: str
    event: DetectionsEvent | None = None
    """That of this very frame. None while no model answers for the stream."""
    jpeg_base64: str

    @property
    def jpeg(self) -> bytes:
        return base64.b64decode(self.jpeg_base64)


class Viewing:
    """For one thread at a time. Pictures are made for as long as it is open."""

    @redis_errors()
    def __init__(self, store: Store, streams: Collection[str], size: PreviewSize) -> None:
        self._messages: Any = store.redis.pubsub()
        self._messages.subscribe(*(keys.previews(store.database, size, one) for one in streams))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._messages.close()

    @redis_errors()
    def take(self, timeout_s: float = 0.0) -> list[bytes]:
        """The JSON of each stream's newest `Preview` since the last call."""
        newest: dict[bytes, bytes] = {}
        deadline_s = time.monotonic() + timeout_s
        while message := self._messages.get_message(
            timeout=0 if newest else max(0, deadline_s - time.monotonic())
        ):
            if message["type"] == "message":
                newest[message["channel"]] = message["data"]
        return [*newest.values()]


def next_preview(store: Store, stream: str, size: PreviewSize, timeout_s: float) -> Preview:
    with Viewing(store, [stream], size) as viewing:
        for text in viewing.take(timeout_s):
            return read_record(Preview, text)
    raise TinywatchError(f"{stream} has given no picture in {timeout_s:g} s")
