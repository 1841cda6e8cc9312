"""Starting what a job needs: Ray, the detectors and the stream workers."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tinywatch.pipeline.store import is_local
from tinywatch.pipeline.worker import Worker
from tinywatch.workers.cluster import object_store_bytes, ray_cluster, room

CPU_DETECTORS_PER_STREAM = 4  # more than one decoder can feed
SLOW_DETECTORS_PER_STREAM = 16


class Workload(NamedTuple):
    """A job's, which needs no more actors than it can keep busy."""

    model_digest: str
    streams: int
    slow: bool

    def most_detectors(self, *, on_gpu: bool) -> int:
        if self.slow:
            return self.streams * SLOW_DETECTORS_PER_STREAM
        return self.streams * (1 if on_gpu else CPU_DETECTORS_PER_STREAM)


@contextmanager
def start_pipeline(
    redis_url: str, ray: str | None, scratch: Path, device: str, job: Workload
) -> Iterator[tuple[Sequence[Worker], str]]:
    """Yields the stream workers, and a line on the detectors."""
    detectors = min(os.cpu_count() or 1, job.most_detectors(on_gpu=False))
    with ray_cluster(ray, scratch, object_store_bytes(detectors), trains=False):
        from tinywatch.workers.crew import start_crew  # imports Ray, so only after its settings

        rooms = room(this_node_only=True), room(this_node_only=is_local(redis_url) or not ray)
        with start_crew(redis_url, device, job, *rooms) as started:
            yield started
