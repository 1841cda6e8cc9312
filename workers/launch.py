"""Starting the parts that `detect` and `serve` share: Ray, the detectors and the stream workers."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tinywatch.pipeline.store import is_local
from tinywatch.pipeline.worker import Worker
from tinywatch.workers.cluster import ray_cluster, room

OBJECT_STORE_BYTES_PER_CPU = 64 << 20  # twice the chunks that can be in flight
CPU_DETECTORS_PER_STREAM = 4  # more than one decoder can feed


class Workload(NamedTuple):
    """A job's, which needs no more actors than it can keep busy."""

    model_digest: str
    streams: int


@contextmanager
def start_pipeline(
    redis_url: str, ray: str | None, scratch: Path, device: str, job: Workload | None
) -> Iterator[tuple[Sequence[Worker], str]]:
    """Yields the stream workers, and a line on the detectors. A service's get all that is free."""
    cpus = os.cpu_count() or 1
    detectors = min(cpus, CPU_DETECTORS_PER_STREAM * job.streams) if job else cpus
    with ray_cluster(ray, scratch, OBJECT_STORE_BYTES_PER_CPU * max(2, detectors)):
        from tinywatch.workers.actors import start_actors  # imports Ray, so only after its settings

        rooms = room(this_node_only=True), room(this_node_only=is_local(redis_url) or not ray)
        with start_actors(redis_url, device, job, *rooms) as started:
            yield started
