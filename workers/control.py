"""The controller's own process. Ray ends a driver that loses the head, and `serve` has to go on."""

import logging
import os
import threading
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import NamedTuple

from tinywatch.model.errors import TinywatchError
from tinywatch.pipeline.scratch import scratch_folder
from tinywatch.pipeline.service.catalog import Catalog
from tinywatch.pipeline.service.config import Config
from tinywatch.pipeline.service.merge import apply
from tinywatch.pipeline.store import Store, is_local
from tinywatch.workers.cluster import object_store_bytes, ray_cluster, room

log = logging.getLogger("tinywatch")

TICK_S = 0.05
TICKS_PER_SIGN = 10
HUNG_AFTER_S = 30.0
CONFIGURING_S = 900.0  # it loads every model that the file names


@dataclass(frozen=True)
class Assignment:
    redis_url: str = field(repr=False)
    ray: str | None
    device: str
    token: str
    config: Config | None
    """None once it is applied."""
    file_wins: bool


class Alive(NamedTuple):
    """To `serve`, as are log records and the error that ends the process."""

    patience_s: float = HUNG_AFTER_S
    configured: bool = False


def main(channel: Connection) -> None:
    assignment: Assignment = channel.recv()
    log.addHandler(QueueHandler(SimpleNamespace(put_nowait=channel.send)))
    log.setLevel(logging.INFO)
    stop = threading.Event()
    threading.Thread(target=_listen, args=(channel, stop), daemon=True).start()
    try:
        _control(assignment, channel, stop)
    except (TinywatchError, OSError) as error:
        channel.send(error)


def _listen(channel: Connection, stop: threading.Event) -> None:
    """If `serve` is killed, this process goes too, and a cluster's workers run on."""
    try:
        while True:
            channel.recv()
            stop.set()
    finally:
        os._exit(1)


def _control(assignment: Assignment, channel: Connection, stop: threading.Event) -> None:
    url, ray, config = assignment.redis_url, assignment.ray, assignment.config
    store = Store(url)

    def configure() -> None:
        nonlocal config
        if config:
            channel.send(Alive(CONFIGURING_S))
            for note in apply(config, Catalog(store), file_wins=assignment.file_wins):
                log.warning("%s: %s", config.path, note)
            config = None
            channel.send(Alive(configured=True))

    if config:
        apply(config, Catalog(store), file_wins=assignment.file_wins, only_check=True)
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        stack.enter_context(
            ray_cluster(ray, scratch, 2 * object_store_bytes(os.cpu_count() or 1))
        )  # with lessons
        from tinywatch.pipeline.cluster.controller import Controller
        from tinywatch.workers.fleet import RayFleet  # imports Ray, so only after its settings
        from tinywatch.workers.learner import start_learner

        if not ray:  # no node can join, so there is nothing to wait for
            room(this_node_only=True).wants_gpu(assignment.device)
        elif is_local(url):
            log.warning("Redis is on loopback, so only this machine's nodes are used")
        fleet = RayFleet(url, assignment.device, this_machine_only=is_local(url))
        controller = Controller(store, fleet, assignment.device, assignment.token, configure)
        start_learner(url, assignment.device, controller.leads, stop)
        for number in count():
            controller.tick()
            if not number % TICKS_PER_SIGN:
                channel.send(Alive())
            if stop.wait(TICK_S):
                break
        controller.resign(alone=not ray)
