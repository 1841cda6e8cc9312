"""Streams in, events out. Exports are lazy, so that the video code imports without Redis."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tinywatch.pipeline.async_client import AsyncClient
    from tinywatch.pipeline.client import Client
    from tinywatch.pipeline.events import Detection, DetectionsEvent, ObjectEvent, StreamEvent
    from tinywatch.pipeline.inbox import GapError

__all__ = [
    "AsyncClient",
    "Client",
    "Detection",
    "DetectionsEvent",
    "GapError",
    "ObjectEvent",
    "StreamEvent",
]
_HOMES = {"AsyncClient": "async_client", "Client": "client", "GapError": "inbox"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'events')}"), name)
