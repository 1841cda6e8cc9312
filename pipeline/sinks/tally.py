"""A running sink's account of itself, in Redis and in the log."""

import logging
from datetime import UTC, datetime

from tinywatch.pipeline import keys
from tinywatch.pipeline.events import to_millisecond
from tinywatch.pipeline.store import FORMAT_VERSION, Command, Store

log = logging.getLogger(__name__)


class Tally:
    """It keeps what Redis could not take, so that an outage repeats no event and drops no count."""

    def __init__(self, store: Store, name: str, sink_id: str, lease: str) -> None:
        self._store = store
        self._name = name
        self._key = keys.sink(sink_id)
        self._unwritten: list[Command] = []
        self._state = self._told = ""
        self._set("version", FORMAT_VERSION, "lease", lease, "state", "starting")

    @property
    def is_written(self) -> bool:
        return not self._unwritten

    def count(self, what: str) -> None:
        self._unwritten.append(("HINCRBY", self._key, what, 1))
        if what == "delivered":
            self._set("last_delivered_at", to_millisecond(datetime.now(UTC)))

    def acknowledge(self, command: Command) -> None:
        """It is written in one step with the counts."""
        self._unwritten.append(command)

    def error(self, cause: str) -> None:
        self._set("last_error", cause, "last_error_at", to_millisecond(datetime.now(UTC)))
        if cause != self._told:
            log.warning("Sink %s: %s", self._name, cause)
        self._told = cause

    def state(self, state: str) -> None:
        if state != self._state:
            if state == "ok" and self._state:
                log.info("Sink %s works again", self._name)
                self._told = ""
            self._set("state", state)
            self._state = state

    def write(self) -> None:
        """Raises StoreError."""
        if self._unwritten:
            self._store.guarded([], self._unwritten)
            self._unwritten = []

    def _set(self, *fields: str | int) -> None:
        self._unwritten.append(("HSET", self._key, *fields))
