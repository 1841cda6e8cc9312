"""Where a training job's workers go, and whether those nodes have what they need."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import ray

from tinywatch.model.errors import TinywatchError, UsageError, show_path
from tinywatch.workers.cluster import Room, room
from tinywatch.workers.storage import RunFolder

log = logging.getLogger(__name__)

MAX_CPUS = 8  # for one worker: its batches are too small to keep more busy
UNRESERVED: dict[str, float] = {"CPU": 0, "memory": 1 << 20}  # Ray Train has to reserve something
TEACHERS_GPU_SHARE = 0.5
CHECK_TIMEOUT_S = 60
CHECK_S_PER_FILE = 0.01


@dataclass(frozen=True)
class Places:
    workers: int
    cpus: int
    """For each worker."""
    device: str
    """With "auto", a worker whose GPU turns out to be unusable trains on its CPU."""
    selector: dict[str, str]
    """Ray's label selector for the nodes that may take a worker."""
    reserved: dict[str, float]
    """What Ray sets aside for each."""
    share: float | None = None
    """Beside live streams, a worker has a low priority, and works this share of the time."""

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"


class Node(NamedTuple):
    id: str
    address: str
    cpus: int
    gpus: int


def place_workers(workers: int, device: str, *, shared: bool, joined: bool) -> Places:
    """Without `shared` storage, all workers stay on this node. Raises UsageError.

    A cluster that was `joined` may yet grow, so there a lack of room is waited out.
    """
    anywhere = shared and (joined or len(_nodes(on_gpu=False)) > 1)
    free = room(this_node_only=not anywhere)
    on_gpu = free.wants_gpu(device)
    have, unit = (min(free.gpus, free.cpus), "GPUs") if on_gpu else (free.cpus, "cores")
    if workers > have and not anywhere:
        raise UsageError(
            f"--workers {workers} needs as many free {unit}, and this machine has {have}."
            " To use a cluster's other nodes, give --ray and --storage"
        )
    if workers > have:
        log.warning("Waiting for room: %d workers, and %d free %s", workers, have, unit)
    cores = [node.cpus for node in _nodes(on_gpu)] if anywhere else [free.cpus]
    fitting = (n for n in range(MAX_CPUS, 1, -1) if sum(one // n for one in cores) >= workers)
    cpus = next((n for n in fitting if n * workers <= free.cpus), 1)
    return Places(workers, cpus, device if on_gpu else "cpu", free.selector, {"CPU": cpus})


def place_beside_teachers(workers: int, device: str, free: Room) -> Places:
    """On up to half of the cores: more threads win little, and the teacher can use the rest."""
    on_gpu = free.wants_gpu(device)
    have, unit = (free.gpus, "GPUs") if on_gpu else (free.cpus, "cores")
    if workers > have:
        raise UsageError(f"--workers {workers} needs as many free {unit}, and there are {have}")
    largest = max((node.cpus for node in _nodes(on_gpu)), default=1)
    cpus = max(1, min(MAX_CPUS, largest, free.cpus // workers) // 2)
    reserved = UNRESERVED | ({"GPU": 1 - TEACHERS_GPU_SHARE} if on_gpu else {})
    return Places(workers, cpus, device if on_gpu else "cpu", free.selector, reserved)


def place_beside_streams(share: float, device: str, free: Room) -> Places:
    """Detectors hold the cores, and the GPUs unless some are to spare."""
    on_gpu = device != "cpu" and free.gpus > 0
    return Places(1, 1, "auto" if on_gpu else "cpu", free.selector, UNRESERVED, share)


def check_nodes(places: Places, files: Sequence[Path], folder: RunFolder) -> None:
    """Raises UsageError unless every node that may take a worker sees the data and the run."""
    sizes = ray.put({path: path.stat().st_size for path in files})
    record = folder.record()
    check = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(_check)
    calls = {
        node: check.options(label_selector={"ray.io/node-id": node.id}).remote(
            sizes, folder, record
        )
        for node in _nodes(places.on_gpu)
    }
    timeout_s = CHECK_TIMEOUT_S + CHECK_S_PER_FILE * len(files)
    ready, _ = ray.wait([*calls.values()], num_returns=len(calls), timeout=timeout_s)
    for node, call in calls.items():
        if problem := ray.get(call) if call in ready else "it does not answer":
            raise UsageError(f"the node {node.address} cannot train: {problem}")


def _nodes(on_gpu: bool) -> list[Node]:
    nodes = (
        Node(
            one["NodeID"], one["NodeManagerAddress"], *(int(own.get(k, 0)) for k in ("CPU", "GPU"))
        )
        for one in ray.nodes()  # type: ignore[no-untyped-call]
        if one["Alive"] and (own := one["Resources"])
    )
    return [node for node in nodes if node.cpus and (node.gpus or not on_gpu)]


def _check(sizes: dict[Path, int], folder: RunFolder, record: object) -> str | None:
    for path, size in sizes.items():
        try:
            with path.open("rb") as file:
                if file.seek(0, 2) != size:
                    return f"its {show_path(path)} is another file than this machine's"
        except OSError as error:
            return f"{show_path(path)}: {error.strerror}. Every node needs the data at that path"
    try:
        if folder.record() != record:
            return f"it does not see {folder}. --storage must be shared by every node"
        folder.check_writing()
    except TinywatchError as error:
        return str(error)
    return None
