"""The training workers' process group, which listens only on each node's address in Ray."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import psutil
import ray
from torch import distributed

from tinywatch.model.team import Team

POLL_S = 0.05
PATIENCE = timedelta(hours=1)  # for a worker that still decodes its share of a long video


class _Store(distributed.Store):  # type: ignore[misc, name-defined]
    """Workers swap addresses through an actor, so no other port is opened and no file shared."""

    def __init__(self, board: Any, attempt: int) -> None:
        super().__init__()
        self._board = board
        self._attempt = attempt

    def set(self, key: str, value: Any) -> None:
        ray.get(self._board.set.remote(f"{self._attempt}/{key}", value))

    def get(self, key: str) -> bytes:
        while (value := ray.get(self._board.get.remote(f"{self._attempt}/{key}"))) is None:
            time.sleep(POLL_S)  # if a worker dies meanwhile, Ray Train ends the others
        return bytes(value)

    def wait(self, keys: list[str], *_: Any) -> None:
        for key in keys:
            self.get(key)


@contextmanager
def joined(board: Any, attempt: int, rank: int, size: int) -> Iterator[Team]:
    """Gloo carries GPUs' gradients too: at a megabyte or two a step, NCCL has little to win."""
    if size == 1:
        yield Team()
        return
    address = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
    for name, own in psutil.net_if_addrs().items():
        if any(one.address == address for one in own):
            os.environ["GLOO_SOCKET_IFNAME"] = name
    store = _Store(board, attempt)
    distributed.init_process_group(
        "gloo", timeout=PATIENCE, world_size=size, rank=rank, store=store
    )
    try:
        yield Team(rank, size, distributed.all_reduce)
    finally:
        distributed.destroy_process_group()
