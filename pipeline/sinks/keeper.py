"""Runs a thread for each sink, in the one `serve` that holds the sinks' lease."""

import logging
import secrets
import threading
import time
from contextlib import suppress

from tinywatch.model.errors import TinywatchError
from tinywatch.pipeline import keys
from tinywatch.pipeline.sinks.courier import Courier
from tinywatch.pipeline.store import Store, StoreError

log = logging.getLogger(__name__)

LEASE_S = 5
POLL_S = 0.25
GRACE_S = 4.0  # for a request that is under way at a stop, and would otherwise be sent again


def keep_sinks(store: Store, stop: threading.Event) -> None:
    """Until `stop` is set, through restarts of Redis."""
    couriers: dict[str, threading.Thread] = {}
    unreadable: set[bytes] = set()
    lease = ""
    while not stop.is_set():
        with suppress(StoreError):  # the controller tells of Redis
            lease = _hold(store, lease)
            (flat,) = store.guarded([], [("HGETALL", keys.SINKS)]) if lease else [[]]
            couriers = {name: thread for name, thread in couriers.items() if thread.is_alive()}
            for name, record in zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True):
                if name not in couriers and record not in unreadable:
                    try:
                        couriers[name] = _start(store, name, record, lease, stop)
                    except TinywatchError as error:
                        log.warning("Sink %s: %s", name, error)
                        unreadable.add(record)
        stop.wait(POLL_S)
    deadline_s = time.monotonic() + GRACE_S
    for thread in couriers.values():
        thread.join(max(0, deadline_s - time.monotonic()))
    with suppress(StoreError):
        store.guarded([(lease, "GET", keys.SINKS_LEASE)], [("DEL", keys.SINKS_LEASE)])


def _hold(store: Store, lease: str) -> str:
    """Empty if another has it. After a lapse it is a new one, as another may have had it."""
    renewal = "EXPIRE", keys.SINKS_LEASE, LEASE_S
    if lease and store.guarded([(lease, "GET", keys.SINKS_LEASE)], [renewal]):
        return lease
    lease = secrets.token_hex(8)
    taking = "SET", keys.SINKS_LEASE, lease, "EX", LEASE_S
    return lease if store.guarded([("", "GET", keys.SINKS_LEASE)], [taking]) else ""


def _start(
    store: Store, name: str, record: bytes, lease: str, stop: threading.Event
) -> threading.Thread:
    run = Courier(store, name, record, lease).run
    thread = threading.Thread(target=run, args=(stop,), name=f"sink {name}", daemon=True)
    thread.start()
    return thread
