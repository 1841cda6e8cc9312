"""`serve`: keeps a controller running, and the embedded Redis if there is no other."""

import logging
import os
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from multiprocessing import Pipe
from typing import Self

from tinywatch.model.errors import TinywatchError, UsageError, last_line
from tinywatch.pipeline import keys
from tinywatch.pipeline.evidence.archive import keep_archive
from tinywatch.pipeline.service.config import Config, Service
from tinywatch.pipeline.service.folder import evidence_folder, lasting_redis
from tinywatch.pipeline.sinks.keeper import keep_sinks
from tinywatch.pipeline.store import CURE, FORGETS, RedisAwayError, Store
from tinywatch.workers.control import CONFIGURING_S, Alive, Assignment
from tinywatch.workers.options import check_device

log = logging.getLogger(__name__)

POLL_S = 0.2
RETRY_S = 1.0
JOINING_S = 120.0
STOPPING_S = 30.0
CHILD = (
    "import os, sys; from multiprocessing.connection import Connection;"
    " from tinywatch.workers.control import main;"
    " os.set_inheritable(fd := int(sys.argv[1]), False); main(Connection(fd))"
)


@dataclass
class Vitals:
    """What `serve` knows of itself, for its probes. Any thread may read it."""

    redis_url: str = field(repr=False)
    threads: list[threading.Thread] = field(default_factory=list)
    turned_s: float = field(default_factory=time.monotonic)
    """When it last looked after its children."""
    has_controller: bool = False

    @property
    def trouble(self) -> str | None:
        """What only a restart mends."""
        if time.monotonic() - self.turned_s > STOPPING_S + JOINING_S:
            return "the service hangs"
        return None if all(one.is_alive() for one in self.threads) else "a part of it has crashed"


def run_service(
    config: Config | None,
    front: Callable[[Vitals], AbstractContextManager[object]],
    *,
    file_wins: bool = False,
    redis: str | None = None,
    ray: str | None = None,
    device: str | None = None,
    wait: bool = False,
    stop: threading.Event | None = None,
) -> None:
    """All of `tinywatch.app.serve` but HTTP, which is the `front`."""
    service = config.service if config else Service()
    redis, ray, device = redis or service.redis, ray or service.ray, device or service.device
    check_device(device)
    stop = stop or threading.Event()
    with ExitStack() as stack:
        server = None if redis else stack.enter_context(lasting_redis())
        url = server.url if server else str(redis)
        stack.enter_context(front(vitals := Vitals(url)))
        _check_redis(vitals, stop, wait=wait, is_ours=bool(server))
        vitals.threads = [
            stack.enter_context(_beside(keep_archive, Store(url), evidence_folder(url))),
            stack.enter_context(_beside(keep_sinks, Store(url))),
        ]

        def look_after_redis(has_controller: bool = False) -> None:
            vitals.turned_s, vitals.has_controller = time.monotonic(), has_controller
            if server and server.revive():
                log.warning("Redis died, and was started again")

        assignment = Assignment(url, ray, device, secrets.token_hex(16), config, file_wins)
        told = None
        while not stop.is_set():
            with _Child(assignment) as child:
                error = child.watch(stop, look_after_redis)
                vitals.has_controller = False
            if error is None:
                return
            wait |= child.has_run
            if isinstance(error, UsageError) or not wait:
                raise error
            if child.has_run or str(error) != told:
                log.warning("Starting the controller again: %s", told := str(error))
            assignment = replace(assignment, config=None) if child.configured else assignment
            look_after_redis()
            stop.wait(0 if child.has_run else RETRY_S)


@contextmanager
def _beside(loop: Callable[..., None], *args: object) -> Iterator[threading.Thread]:
    """Runs it in a thread. Its last argument is an event, which is set when the block ends."""
    over = threading.Event()
    thread = threading.Thread(target=loop, args=(*args, over), daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        over.set()
        thread.join(STOPPING_S)


def _check_redis(vitals: Vitals, stop: threading.Event, *, wait: bool, is_ours: bool) -> None:
    store, told = Store(vitals.redis_url), False
    with store.redis:
        while not stop.is_set():
            try:
                store.check()
                break
            except RedisAwayError as error:
                if not wait:
                    raise
                if not told:
                    log.warning("Waiting: %s", error)
                told, vitals.turned_s = True, time.monotonic()
                stop.wait(RETRY_S)
        if is_ours:  # we hold its folder, so whoever had the lease is gone
            store.guarded([], [("DEL", keys.LEASE, keys.STATUS, keys.SINKS_LEASE)])
        if not (stop.is_set() or store.persists()):
            log.warning("Redis: %s; %s", FORGETS, CURE)


class _Child:
    """One run of the controller's process, which ends with the `with` block."""

    def __init__(self, assignment: Assignment) -> None:
        self.has_run = self.configured = False
        self._patience_s = CONFIGURING_S if assignment.config else JOINING_S
        self._silent_s = 0.0
        self._error: Exception | None = None
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._channel, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", CHILD, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for us, and we ask it to stop
            )
        self._channel.send(assignment)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._output, self._channel, self._process:
            try:
                with suppress(OSError):
                    self._channel.send("stop")
                deadline_s = time.monotonic() + STOPPING_S
                while self._silent_s < self._patience_s and time.monotonic() < deadline_s:
                    if not self._listen():
                        break
            finally:
                self._process.kill()

    def watch(self, stop: threading.Event, meanwhile: Callable[[bool], None]) -> Exception | None:
        """Returns why it has ended, or None once `stop` is set."""
        while not stop.is_set():
            meanwhile(self.has_run)
            if not self._listen():
                return self._error or TinywatchError(self._last_words())
            if self._silent_s >= self._patience_s:
                return TinywatchError("it hangs")
        return None

    def _listen(self) -> bool:
        """Returns whether it still runs."""
        try:
            if not self._channel.poll(POLL_S):
                self._silent_s += POLL_S
                return True
            message = self._channel.recv()
        except (EOFError, OSError):
            return False
        if isinstance(message, Alive):
            self._silent_s, self._patience_s = 0.0, message.patience_s
            self.has_run |= message.patience_s != CONFIGURING_S
            self.configured |= message.configured
        elif isinstance(message, logging.LogRecord):
            if (logger := logging.getLogger(message.name)).isEnabledFor(message.levelno):
                logger.handle(message)
        else:
            self._error = message
        return True

    def _last_words(self) -> str:
        code = self._process.wait()
        if code < 0:
            return f"it was ended by signal {-code}"
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - 2000))
        said = self._output.read().decode(errors="replace")
        return f"it ended with status {code}: {last_line(said)}"
