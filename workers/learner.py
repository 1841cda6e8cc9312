"""The service's learner, as a thread beside the controller. Each round is a Ray task."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

import ray

from tinywatch.pipeline.learning.principal import Principal
from tinywatch.pipeline.learning.study import Examined, Round
from tinywatch.pipeline.service.folder import lessons_folder
from tinywatch.pipeline.store import Store, StoreError, is_local
from tinywatch.workers.cluster import explain, room
from tinywatch.workers.learn_round import run_beside_streams
from tinywatch.workers.train_nodes import place_beside_streams

log = logging.getLogger(__name__)

STEP_S = 1.0
PAUSE_S = 30.0


def start_learner(
    redis_url: str, device: str, leads: Callable[[], bool], stop: threading.Event
) -> None:
    def start_round(round_: Round, share: float) -> Future[Examined]:
        free = room(this_node_only=is_local(redis_url))
        task: Any = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(run_beside_streams)
        call = task.options(label_selector=free.selector, scheduling_strategy="SPREAD").remote(
            round_, place_beside_streams(share, device, free)
        )
        outcome: Future[Examined] = Future()

        def hand_over(done: Future[Examined]) -> None:
            with suppress(InvalidStateError):  # it was cancelled
                if error := done.exception():
                    outcome.set_exception(explain(error))
                else:
                    outcome.set_result(done.result())

        outcome.add_done_callback(lambda _: outcome.cancelled() and ray.cancel(call, force=True))
        call.future().add_done_callback(hand_over)
        return outcome

    def run() -> None:
        principal = Principal(Store(redis_url), lessons_folder(redis_url), start_round)
        while not stop.wait(STEP_S):
            try:
                with suppress(StoreError):  # the controller tells of that
                    if leads():
                        principal.step()
            except Exception as error:  # streams have to run on, whatever becomes of learning
                log.warning("Learning pauses: %s", explain(error))
                stop.wait(PAUSE_S)

    threading.Thread(target=run, daemon=True).start()
