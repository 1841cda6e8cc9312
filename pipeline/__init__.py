"""Streams in, events out. Exports are lazy, so that the video code imports without Redis."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tinywatch.pipeline.client import Client, GapError
    from tinywatch.pipeline.events import Detection, DetectionsEvent, StreamEvent

__all__ = ["Client", "Detection", "DetectionsEvent", "GapError", "StreamEvent"]
_HOMES = {"Client": "client", "GapError": "client"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'events')}"), name)
