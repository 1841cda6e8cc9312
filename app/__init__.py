"""The command line, the HTTP API and the dashboard. The export is lazy, so that help is quick."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tinywatch.app.serving import serve

__all__ = ["serve"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    from tinywatch.app.serving import serve

    return serve
