"""The client for asyncio. Each call runs the blocking client's in a thread."""

import asyncio
import math
import time
from collections.abc import Callable, Collection, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from tinywatch.pipeline.client import WAIT_POLL_S, Client
from tinywatch.pipeline.events import DETECTIONS, Event
from tinywatch.pipeline.inbox import POLL_S, Inbox
from tinywatch.pipeline.service.status import StreamInfo
from tinywatch.pipeline.subscription import Start

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def _in_thread(
    method: Callable[Concatenate[Client, Parameters], Result],
) -> Callable[Concatenate["AsyncClient", Parameters], Coroutine[Any, Any, Result]]:
    @wraps(method)
    async def call(
        self: "AsyncClient", /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Result:
        return await asyncio.to_thread(method, self.blocking, *args, **kwargs)

    return call


class AsyncClient:
    """As `Client`, with `await`, `async with` and `async for`."""

    def __init__(self, url: str | None = None) -> None:
        self.blocking = Client(url)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    close = _in_thread(Client.close)
    add_stream = _in_thread(Client.add_stream)
    update_stream = _in_thread(Client.update_stream)
    remove_stream = _in_thread(Client.remove_stream)
    import_streams = _in_thread(Client.import_streams)
    arm = _in_thread(Client.arm)
    disarm = _in_thread(Client.disarm)
    counts = _in_thread(Client.counts)
    counts_over_time = _in_thread(Client.counts_over_time)
    history = _in_thread(Client.history)
    preview = _in_thread(Client.preview)
    evidence = _in_thread(Client.evidence)
    stream = _in_thread(Client.stream)
    streams = _in_thread(Client.streams)
    find_streams = _in_thread(Client.find_streams)
    status = _in_thread(Client.status)
    scale = _in_thread(Client.scale)
    drain = _in_thread(Client.drain)
    add_model = _in_thread(Client.add_model)
    rollback = _in_thread(Client.rollback)
    mark_false = _in_thread(Client.mark_false)
    mark_event = _in_thread(Client.mark_event)
    forget_marks = _in_thread(Client.forget_marks)
    models = _in_thread(Client.models)
    model = _in_thread(Client.model)
    forget_group = _in_thread(Client.forget_group)
    add_sink = _in_thread(Client.add_sink)
    remove_sink = _in_thread(Client.remove_sink)
    sinks = _in_thread(Client.sinks)
    test_sink = _in_thread(Client.test_sink)

    async def wait(self, name: str, timeout_s: float | None = None) -> StreamInfo:
        """As `Client.wait`. It holds no thread in between, so it can be cancelled."""
        deadline_s = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
        while True:
            try:
                return await asyncio.to_thread(self.blocking.wait, name, 0)
            except TimeoutError:
                if time.monotonic() >= deadline_s:
                    raise
            await asyncio.sleep(WAIT_POLL_S)

    def subscribe(
        self,
        *streams: str,
        types: Collection[str] = (DETECTIONS,),
        group: str | None = None,
        start: Start = "now",
    ) -> "AsyncInbox":
        """As `Client.subscribe`. It subscribes in the background; `async with` waits for that."""
        return AsyncInbox(
            lambda: self.blocking.subscribe(*streams, types=types, group=group, start=start)
        )


class AsyncInbox:
    """For one task. Cancelling a wait for the next event loses none."""

    def __init__(self, open_inbox: Callable[[], Inbox]) -> None:
        # A thread of its own: a few waiting subscribers would use up the loop's shared ones.
        self._thread = ThreadPoolExecutor(1, "tinywatch-subscriber")
        self._opening = self._thread.submit(open_inbox)
        self._polling: asyncio.Future[Event | None] | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        inbox = await self._inbox()
        while not inbox.closed:
            if not self._polling:
                if event := inbox.at_hand():
                    return event
                self._polling = asyncio.wrap_future(self._thread.submit(inbox.poll, POLL_S))
            await asyncio.wait([self._polling])
            polled, self._polling = self._polling, None
            if event := polled.result():
                return event
        raise StopAsyncIteration

    async def __aenter__(self) -> Self:
        await self._inbox()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def acknowledge(self) -> None:
        if not self._polling:  # else the latest event is handled, and the next not yet seen
            await asyncio.wrap_future(self._thread.submit((await self._inbox()).acknowledge))

    async def close(self) -> None:
        await asyncio.to_thread((await self._inbox()).close)
        self._thread.shutdown(wait=False)

    async def _inbox(self) -> Inbox:
        if not self._opening.done():
            await asyncio.shield(asyncio.wrap_future(self._opening))
        return self._opening.result()
