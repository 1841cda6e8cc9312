"""`serve`: the service, with the HTTP server in front of it."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tinywatch.app.api.application import build_app
from tinywatch.app.api.backend import Backend
from tinywatch.app.api.server import address_of, listen, running
from tinywatch.app.api.tokens import Tokens
from tinywatch.pipeline.fence import Fence
from tinywatch.pipeline.service.config import Config, Service
from tinywatch.pipeline.sources import PathLike
from tinywatch.workers.service import Vitals, run_service


def serve(
    config: PathLike | None = None,
    *,
    file_wins: bool = False,
    redis: str | None = None,
    ray: str | None = None,
    device: str | None = None,
    wait: bool = False,
    host: str | None = None,
    port: int | None = None,
    media: Sequence[PathLike] = (),
    on_listening: Callable[[str], None] = lambda _: None,
    stop: threading.Event | None = None,
) -> None:
    """Runs until Ctrl-C, or until `stop` is set.

    The arguments override the configuration file's. With `file_wins`, the file also undoes the
    changes that were made to its streams and sinks since it was last read. With `wait`, a Redis or
    Ray that is not there at the start is waited for, as it always is later. `on_listening` gets
    the dashboard's address, which holds the token unless that was given.
    """
    read = None if config is None else Config.read(Path(config))
    service = read.service if read else Service()
    fence = Fence.around(media or (read.media if read else ()))

    @contextmanager
    def front(vitals: Vitals) -> Iterator[None]:
        tokens = Tokens.read()
        with (
            listen(host or service.host, service.port if port is None else port) as listener,
            running(build_app(Backend(vitals, fence), tokens), listener),
        ):
            on_listening(address_of(listener) + tokens.fragment)
            yield

    where = {"redis": redis, "ray": ray, "device": device}
    run_service(read, front, file_wins=file_wins, wait=wait, stop=stop, **where)
