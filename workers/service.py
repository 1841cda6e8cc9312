"""`serve`: starts the pipeline, and keeps it doing what Redis says is wanted."""

import logging
import os
import threading
from contextlib import ExitStack
from pathlib import Path

from tinywatch.pipeline import keys
from tinywatch.pipeline.scratch import scratch_folder
from tinywatch.pipeline.service.catalog import Catalog
from tinywatch.pipeline.service.config import Config, Service
from tinywatch.pipeline.service.controller import Controller
from tinywatch.pipeline.service.folder import lasting_redis
from tinywatch.pipeline.service.merge import apply
from tinywatch.pipeline.sources import PathLike
from tinywatch.pipeline.store import Store
from tinywatch.workers.launch import start_pipeline
from tinywatch.workers.options import check_device

log = logging.getLogger(__name__)

TICK_S = 0.05


def serve(
    config: PathLike | None = None,
    *,
    file_wins: bool = False,
    redis: str | None = None,
    ray: str | None = None,
    device: str | None = None,
    stop: threading.Event | None = None,
) -> None:
    """Runs until Ctrl-C, or until `stop` is set. Call it from the main thread.

    The arguments override the configuration file's. With `file_wins`, the file also undoes the
    changes that were made to its streams since it was last read.
    """
    read = None if config is None else Config.read(Path(config))
    service = read.service if read else Service()
    redis, ray, device = redis or service.redis, ray or service.ray, device or service.device
    check_device(device)
    stop = stop or threading.Event()
    with ExitStack() as stack:
        server = None if redis else stack.enter_context(lasting_redis())
        url = server.url if server else str(redis)
        store = Store(url)
        stack.callback(store.redis.close)
        store.check()
        if server:  # we hold its folder, so whoever had the lease is gone
            store.guarded([], [("DEL", keys.LEASE, keys.STATUS)])
        for risk in store.risks():
            log.warning("Redis: %s; %s", *risk)
        if read:
            apply(read, Catalog(store), file_wins=file_wins, only_check=True)

        def configure() -> None:
            for note in apply(read, Catalog(store), file_wins=file_wins) if read else ():
                log.warning("%s: %s", os.fspath(config or ""), note)

        resigning = stack.enter_context(ExitStack())  # only once the workers have stopped
        scratch = stack.enter_context(scratch_folder())
        workers, detectors = stack.enter_context(start_pipeline(url, ray, scratch, device, None))
        controller = Controller(store, workers, detectors, configure)
        resigning.callback(controller.resign)
        controller.tick()
        log.info("Serving, with detectors: %s", detectors)
        while not stop.wait(TICK_S):
            if server and server.revive():
                log.warning("Redis died, and was started again")
            controller.tick()
