"""The Python client."""

import os
from collections.abc import Collection, Iterator
from typing import Self, get_args

from tinywatch.model.errors import TinywatchError, UsageError
from tinywatch.pipeline.events import DETECTIONS, GAP, Event, StreamEvent
from tinywatch.pipeline.store import connect
from tinywatch.pipeline.subscription import Start, Subscription

POLL_S = 1.0


class GapError(TinywatchError):
    """Events were trimmed away before this subscriber read them."""


class Client:
    """Connects to the Redis at `url`, or at TINYWATCH_REDIS."""

    def __init__(self, url: str | None = None) -> None:
        url = url or os.environ.get("TINYWATCH_REDIS")
        if not url:
            raise UsageError("give the client a Redis URL, or set TINYWATCH_REDIS")
        self._redis = connect(url)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._redis.close()

    def subscribe(
        self, stream: str, *more: str, types: Collection[str] = (DETECTIONS,), start: Start = "now"
    ) -> Iterator[Event]:
        """Yields the streams' events without end. "now" is the moment of this call.

        Raises GapError where events are missing, unless `types` includes "gap".
        """
        if start not in get_args(Start):
            raise UsageError(f'start is "now" or "beginning", not {start!r}')
        subscription = Subscription(self._redis, start)
        for name in (stream, *more):
            subscription.follow(name, from_seq=0 if start == "beginning" else None)
        return _events(subscription, {types} if isinstance(types, str) else set(types))


def _events(subscription: Subscription, types: set[str]) -> Iterator[Event]:
    while True:
        for event in subscription.read(POLL_S):
            if event.type in types:
                yield event
            elif isinstance(event, StreamEvent) and event.type == GAP and DETECTIONS in types:
                raise GapError(f"{event.stream}: {event.cause}")
