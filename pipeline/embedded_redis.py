"""A Redis of our own: on loopback, with a password, and gone when this process is."""

import fcntl
import os
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

import redis

from tinywatch.model.errors import TinywatchError, last_line
from tinywatch.pipeline.aof import close_holes
from tinywatch.pipeline.programs import find_program
from tinywatch.pipeline.store import connect

MAX_MEMORY_BYTES = 256 << 20  # when a slow reader lets it fill, files wait
START_TIMEOUT_S = 15
START_TRIES = 3  # another program may take the port between our choosing and Redis binding it
STOP_TIMEOUT_S = 10

# The subshell waits for our end of a pipe to close, which even `kill -9` brings about. The server
# then has two seconds to write out what it holds.
TETHER = (
    'umask 077; exec 3<&0; (read -r _ <&3; trap "" TERM; kill 0; sleep 2; kill -9 0) >&- 2>&- &'
    ' exec "$@" 3<&- </dev/null'
)


@contextmanager
def tethered(
    command: Sequence[str | Path], log: Path, environment: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a server for as long as the block, or this process, lasts. Ctrl-C does not reach it."""
    log.touch(mode=0o600)
    with log.open("ab") as output:
        # The server inherits the lock, so this waits for one that a killed command left behind.
        fcntl.flock(output, fcntl.LOCK_EX)
        with subprocess.Popen(
            ["/bin/sh", "-c", TETHER, "sh", *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=log.parent,
            env=environment,
            start_new_session=True,
        ) as process:
            try:
                yield process
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _check_loopback() -> None:
    try:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            socket.create_connection(probe.getsockname(), START_TIMEOUT_S).close()
    except OSError as error:
        raise TinywatchError(f"the loopback interface does not work: {error.strerror}") from None


def write_private(path: Path, text: str) -> None:
    """Whole or not at all, and for its owner alone."""
    partial = path.with_suffix(".part")
    partial.touch(mode=0o600)
    partial.write_text(text)
    partial.replace(path)


class RedisServer:
    """Runs within its `with` block, on the first of `ports` that is free."""

    def __init__(self, folder: Path, settings: str, password: str, ports: Iterable[int]) -> None:
        self._program = find_program("valkey-server", "valkey-server", "redis-server")
        self._folder = folder
        self._settings = f'requirepass {password}\nsave ""\nmaxmemory-policy noeviction\n{settings}'
        self._password = password
        self._ports = ports
        self._running = ExitStack()
        self.url = ""

    def __enter__(self) -> Self:
        config, log = self._folder / "redis.conf", self._folder / "redis.log"
        _check_loopback()
        for port in self._ports:
            write_private(config, f"bind 127.0.0.1\nport {port}\n{self._settings}")
            self.url = f"redis://:{self._password}@127.0.0.1:{port}"
            if self._start(config, log) or (close_holes(self._folder) and self._start(config, log)):
                self._ports = [port]
                return self
        last_words = last_line(log.read_text(errors="replace"))
        raise TinywatchError(f"{self._program} does not start in {self._folder}: {last_words}")

    def __exit__(self, *_: object) -> None:
        with self._running, suppress(subprocess.TimeoutExpired):
            self._process.terminate()
            self._process.wait(STOP_TIMEOUT_S)

    def revive(self) -> bool:
        """Starts it again if it has died, and returns whether it had."""
        if self._process.poll() is None:
            return False
        self._running.close()
        self.__enter__()
        return True

    def _start(self, config: Path, log: Path) -> bool:
        with ExitStack() as stack:
            self._process = stack.enter_context(tethered([self._program, config], log))
            if started := self._answers():
                self._running = stack.pop_all()
            return started

    def _answers(self) -> bool:
        deadline_s = time.monotonic() + START_TIMEOUT_S
        with connect(self.url) as client:
            while self._process.poll() is None and time.monotonic() < deadline_s:
                try:
                    return bool(client.ping())
                except redis.BusyLoadingError:
                    deadline_s = time.monotonic() + START_TIMEOUT_S
                except redis.RedisError:
                    pass
                time.sleep(0.01)
        return False


@contextmanager
def embedded_redis(folder: Path, model_bytes: int = 0) -> Iterator[str]:
    """Yields the URL of one that keeps nothing on disk."""
    ports = (free_port() for _ in range(START_TRIES))
    limit = f"maxmemory {MAX_MEMORY_BYTES + 3 * model_bytes}\n"  # with copies on their way
    with RedisServer(folder, limit, secrets.token_hex(24), ports) as server:
        yield server.url
