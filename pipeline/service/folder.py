"""The service's private folder in the tinywatch home: its embedded Redis, and how to find it."""

import logging
import random
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from tinywatch.model.errors import TinywatchError
from tinywatch.pipeline.embedded_redis import RedisServer, write_private
from tinywatch.pipeline.programs import home
from tinywatch.pipeline.scratch import locked
from tinywatch.pipeline.sources import mend_name

log = logging.getLogger(__name__)

PORTS = range(20_000, 30_000)  # below those that the system hands out, so that it stays free
# It has no limit of its own, which would stop the cameras too. The controller keeps the budget.
PERSISTENT = (
    "appendonly yes\nappendfsync everysec\nloglevel warning\n"
    # Plain commands open in any Redis or Valkey. Their snapshot formats have parted ways.
    "aof-use-rdb-preamble no\n"
)


def service_folder() -> Path:
    return home() / "service"


def lessons_folder(redis_url: str) -> Path:
    return _own_folder("lessons", redis_url)


def evidence_folder(redis_url: str) -> Path:
    return _own_folder("evidence", redis_url)


def _own_folder(kind: str, redis_url: str) -> Path:
    """Services on different Redis servers can share one home."""
    server = urlsplit(redis_url)
    place = (
        "embedded"
        if redis_url == stored_url()
        else f"{server.hostname} {server.port} {server.path}"
    )
    return home() / kind / mend_name(place)


def stored_url() -> str | None:
    """Of the embedded Redis, if a service has ever run in this home."""
    try:
        return (service_folder() / "redis.url").read_text().strip() or None
    except FileNotFoundError:
        return None
    except OSError as error:
        raise _unusable(error) from None


@contextmanager
def lasting_redis() -> Iterator[RedisServer]:
    """The home's own Redis, with the data, port and password that it had before."""
    folder = service_folder()
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o700)
            stack.enter_context(locked(folder))
            server = _start(folder, stack)
        except BlockingIOError:
            raise TinywatchError(
                f"a service already runs in {home()}; for a second, set TINYWATCH_HOME"
            ) from None
        except OSError as error:
            raise _unusable(error) from None
        yield server


def _start(folder: Path, stack: ExitStack) -> RedisServer:
    before = urlsplit(stored_url() or "")
    ports = ([before.port] if before.port else []) + random.sample(PORTS, 3)
    password = before.password or secrets.token_hex(24)
    server = stack.enter_context(RedisServer(folder, PERSISTENT, password, ports))
    if before.port and before.port != urlsplit(server.url).port:
        log.warning("Port %s is taken, so Redis has a new one: restart subscribers", before.port)
    write_private(folder / "redis.url", server.url + "\n")
    return server


def _unusable(error: OSError) -> TinywatchError:
    place = error.filename or service_folder()
    return TinywatchError(f"cannot use {place}: {error.strerror}; mend that, or set TINYWATCH_HOME")
