"""What the routes share."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, TypeVar

from fastapi import Depends, HTTPException, Request

from tinywatch.app.api.hub import Hub
from tinywatch.pipeline.client import Client
from tinywatch.pipeline.fence import Fence
from tinywatch.pipeline.store import Store
from tinywatch.workers.service import Vitals

if TYPE_CHECKING:
    from tinywatch.pipeline.service.single import SingleDetector

REDIS_TIMEOUT_S = 2.0  # for reads, which queue behind each other when it hangs

Result = TypeVar("Result")


class Lane:
    """Threads for one kind of slow call, so that it cannot take those of the other routes."""

    def __init__(self, what: str, threads: int, most_calls: int) -> None:
        self._threads = ThreadPoolExecutor(threads, f"tinywatch-{what}")
        self._busy = f"{most_calls} requests for {what} are waiting, which is the limit"
        self._room = most_calls

    async def run(self, call: Callable[[], Result]) -> Result:
        if not self._room:
            raise HTTPException(429, self._busy, {"Retry-After": "1"})
        self._room -= 1
        try:
            return await asyncio.wrap_future(self._threads.submit(call))
        finally:
            self._room += 1


class Backend:
    def __init__(self, vitals: Vitals, fence: Fence) -> None:
        url = vitals.redis_url
        self.vitals = vitals
        self.fence = fence
        self.store = Store(url, REDIS_TIMEOUT_S)
        self.reader = Client(url, timeout_s=REDIS_TIMEOUT_S)
        self.catalog = self.reader.catalog
        self.writer = Client(url, fence=fence)
        """Apart from the reader, which would else wait while it fetches the general detector."""
        self.hub = Hub(self.store.redis)
        self.viewers = 0
        self.probes = Lane("probes", 2, 64)
        self.pictures = Lane("pictures", 16, 128)
        self.files = Lane("files", 2, 64)
        self.detection = Lane("detection", 1, 32)

    @cached_property
    def single(self) -> "SingleDetector":
        from tinywatch.pipeline.service.single import SingleDetector  # it imports FFmpeg

        return SingleDetector(self.vitals.redis_url)


async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


Shared = Annotated[Backend, Depends(_backend)]
