"""A Redis of our own: on loopback, with a password, and gone when this process is."""

import os
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import redis

from tinywatch.model.errors import TinywatchError
from tinywatch.pipeline.programs import find_program
from tinywatch.pipeline.store import connect

MAX_MEMORY = "256mb"  # when a slow reader lets it fill, files wait
START_TIMEOUT_S = 15
START_TRIES = 3  # another program may take the port between our choosing and Redis binding it

# The subshell waits for our end of a pipe to close, which even `kill -9` brings about.
TETHER = 'exec 3<&0; (read -r _ <&3; kill -9 0) & exec "$@" 3<&- </dev/null'


@contextmanager
def tethered(command: Sequence[str | Path], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a server for as long as the block, or this process, lasts. Ctrl-C does not reach it."""
    with (
        log.open("ab") as output,
        subprocess.Popen(
            ["/bin/sh", "-c", TETHER, "sh", *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=log.parent,
            start_new_session=True,
        ) as process,
    ):
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def embedded_redis(folder: Path) -> Iterator[str]:
    """Yields its URL. `folder` must be private: the password is written there."""
    program = find_program("valkey-server", "valkey-server", "redis-server")
    config, log = folder / "redis.conf", folder / "redis.log"
    password = secrets.token_hex(24)
    config.touch(mode=0o600)
    for _ in range(START_TRIES):
        port = free_port()
        config.write_text(
            f'bind 127.0.0.1\nport {port}\nrequirepass {password}\nsave ""\n'
            f"maxmemory {MAX_MEMORY}\nmaxmemory-policy noeviction\n"
        )
        url = f"redis://:{password}@127.0.0.1:{port}"
        with tethered([program, config], log) as server:
            if _answers(url, server):
                yield url
                return
    last_words = log.read_text(errors="replace").strip().rpartition("\n")[2]
    raise TinywatchError(f"{program} does not start: {last_words}")


def _answers(url: str, server: subprocess.Popen[bytes]) -> bool:
    deadline_s = time.monotonic() + START_TIMEOUT_S
    with connect(url) as client:
        while server.poll() is None and time.monotonic() < deadline_s:
            with suppress(redis.RedisError):
                return bool(client.ping())
            time.sleep(0.01)
    return False
