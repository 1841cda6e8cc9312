"""Uvicorn, in a thread of `serve`."""

import asyncio
import errno
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from tinywatch.model.errors import TinywatchError, UsageError, printable

log = logging.getLogger(__name__)

USUAL_PORT = 8470
STOPPING_S = 5.0
ANYWHERE = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def listen(host: str, port: int | None) -> socket.socket:
    """Without a port, on the usual one, or on a free one if that is taken."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    wanted = USUAL_PORT if port is None else port
    try:
        return socket.create_server((host.strip("[]"), wanted), family=family, backlog=1024)
    except TypeError:  # Python's answer to a name that IDNA cannot spell
        raise UsageError(f"{printable(host)} is no host's name") from None
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            log.warning("Port %s is taken, so the dashboard has another", USUAL_PORT)
            return listen(host, 0)
        cause = str(error.strerror).partition(" (while")[0]
        raise TinywatchError(
            f"cannot listen on {printable(host)}, port {wanted}: {cause}"
        ) from None


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = ANYWHERE.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/"


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Streams of events have no end, and a stalled reader would be waited on for ever."""
        for connection in [*self.server_state.connections]:
            connection.transport.abort()
        await asyncio.sleep(0)
        await super().shutdown(sockets)


@contextmanager
def running(app: ASGIApp, listener: socket.socket) -> Iterator[None]:
    logging.getLogger("uvicorn").addHandler(logging.NullHandler())  # it tells of each bad request
    config = uvicorn.Config(
        app, lifespan="off", ws="none", log_config=None, access_log=False, server_header=False
    )
    server = _Server(config)
    # Python leaves Nagle's algorithm on for this kind of socket, which holds each answer for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join(STOPPING_S)
