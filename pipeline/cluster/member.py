"""What every stream worker and detector of a service does: beat, until it is dismissed."""

import time
from collections.abc import Callable
from itertools import count

from tinywatch.model.errors import TinywatchError
from tinywatch.pipeline import keys
from tinywatch.pipeline.cluster.records import Pulse
from tinywatch.pipeline.cluster.roster import BEAT_S
from tinywatch.pipeline.detector import Detector
from tinywatch.pipeline.dispatch import FIRST_ANSWER_S
from tinywatch.pipeline.store import Command, Store, StoreError, redis_errors

BROKEN_AFTER = 3  # CUDA's errors last as long as the process
SOCKET_TIMEOUT_S = 3.0  # a broken connection must not pass for a broken member


def on_roster(name: str) -> Command:
    """A condition for `Store.guarded`."""
    return 1, "HEXISTS", keys.ROSTER, name


def ring(name: str) -> list[Command]:
    """Has a member look at its orders and beat now, and not within a second."""
    return [("DEL", keys.bell(name)), ("RPUSH", keys.bell(name), 1)]


def beat(store: Store, name: str, pulse: Pulse | None, number: int) -> bool:
    """Returns whether it is still on the roster."""
    text = pulse and pulse.model_copy(update={"beat": number}).model_dump_json()
    beating = [("HSET", keys.PULSES, name, text)] if text else []
    return store.guarded([on_roster(name)], beating) is not None


def keep_beating(store: Store, name: str, feel: Callable[[bool], Pulse | None]) -> None:
    """Returns once it is off the roster. `feel` is told whether the controller has rung.

    The first beat comes before any work, so that a crash at work is never taken for one at start.
    """
    pulse: Pulse | None = Pulse()
    rung = True
    for number in count():
        try:
            if not beat(store, name, pulse, number):
                return
            with redis_errors():
                rung = not number or bool(store.redis.blpop(keys.bell(name), BEAT_S))
        except StoreError:
            time.sleep(BEAT_S)
        try:
            pulse = feel(rung)
        except Exception as error:  # only our own messages are known to hold no password
            failure = str(error) if isinstance(error, TinywatchError) else type(error).__name__
            beat(store, name, Pulse(failure=failure), number + 1)
            raise


def detector_pulse(detector: Detector, device: str) -> Pulse | None:
    """None while it is stuck in a chunk. Raises once it is broken. Either has it replaced."""
    if detector.errors_in_a_row >= BROKEN_AFTER and device != "cpu":
        raise TinywatchError("its GPU fails chunk after chunk")
    since_s, limit = detector.working_since_s, detector.batch_limit
    if since_s is not None and time.monotonic() - since_s > FIRST_ANSWER_S:
        return None
    trouble = f"short of GPU memory, so batches are {limit} at most" if limit else None
    return Pulse(engines=frozenset([device]), trouble=trouble)
