"""`/metrics`, in Prometheus's text format. `docs/monitoring.md` lists them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

from fastapi import APIRouter, Response
from prometheus_client import Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.metrics_core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
)

from tinywatch.app.api.backend import Backend, Shared
from tinywatch.model.errors import TinywatchError
from tinywatch.pipeline.service.status import Activities, Activity, Status
from tinywatch.pipeline.service.survey import Survey
from tinywatch.pipeline.sinks.book import SinkInfo
from tinywatch.pipeline.stages import Histogram

router = APIRouter(tags=["service"])

Rows = Iterable[tuple[Sequence[str], float | None]]

OF_STREAMS: dict[str, tuple[str, Callable[[Activity], float | None]]] = {
    "received_frames_total": ("Frames from the source", lambda one: one.received),
    "published_frames_total": ("Frames detected on and published", lambda one: one.published),
    "carried_frames_total": ("Of those, with boxes carried over", lambda one: one.carried),
    "reconnects_total": ("Connections after the first", lambda one: one.reconnects),
    "decode_seconds_total": ("CPU time of reading and scaling", lambda one: one.reading_s),
    "detect_seconds_total": ("Detectors' time", lambda one: one.detecting_s),
    "dropped_evidence_total": ("Snapshots and clips not kept", lambda one: one.evidence_dropped),
    "lag_seconds": ("From a camera's latest frame to Redis", lambda one: one.lag_s),
    "agreement_ratio": (
        "F1 of the student against its teacher",
        lambda one: one.learning.agreement if one.learning else None,
    ),
}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def get_metrics(backend: Shared) -> Response:
    return Response(generate_latest(_Collector(backend)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class _Collector:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def collect(self) -> Iterator[Metric]:
        backend = self._backend
        yield _one("subscribers", "Readers of live events over HTTP", backend.hub.subscribers)
        yield _one("viewers", "Readers of previews", backend.viewers)
        try:
            with backend.catalog.lock:
                survey = Survey(backend.catalog)
            sinks = backend.reader.sinks()
        except TinywatchError:
            survey = None
        yield _one("redis_up", "Whether Redis answers", survey is not None)
        if survey:
            yield from _of_service(survey.status(streams=False))
            yield from _of_streams(survey.activities, survey.files)
            yield from _of_workers(survey.workers)
            yield from _of_sinks(sinks)


def _of_service(status: Status) -> Iterator[Metric]:
    used_mb, limit_mb, nodes = status.redis_used_mb, status.redis_limit_mb, status.nodes
    yield _one("controller_up", "Whether a controller leads", status.running)
    yield _one("detectors_ready", "Detectors that serve", status.detectors_ready)
    yield _one("detectors_wanted", "Detectors that the scale asks for", status.detectors_wanted)
    yield _one(
        "detectors_busy", "Detectors that the streams would keep busy", status.detectors_busy
    )
    yield _one("redis_used_bytes", "Redis's memory", used_mb and used_mb * 2**20)
    yield _one("redis_limit_bytes", "Its budget", limit_mb and limit_mb * 2**20)
    states = (((one.name, one.state), 1) for one in nodes)
    yield _family("node_state", "1 for a node's present state", ["node", "state"], states)
    for field in "cpus", "gpus", "detectors", "streams", "decoding_cores":
        rows = (((one.name,), getattr(one, field)) for one in nodes)
        yield _family(f"node_{field}", f"A node's {field.replace('_', ' ')}", ["node"], rows)


def _of_streams(activities: Mapping[str, Activity], files: set[str]) -> Iterator[Metric]:
    streams = activities.items()
    states = (((name, "file" if name in files else "url", one.state), 1) for name, one in streams)
    yield _family(
        "stream_state", "1 for a stream's present state", ["stream", "source", "state"], states
    )
    running = [(name, one) for name, one in streams if one.dropped_by_cause]
    for metric, (about, read) in OF_STREAMS.items():
        rows = (((name,), read(one)) for name, one in running)
        yield _family(f"stream_{metric}", about, ["stream"], rows)
    drops = (((name, why), n) for name, one in running for why, n in one.dropped_by_cause.items())
    about = "Frames that were due and are not published"
    yield _family("stream_dropped_frames_total", about, ["stream", "cause"], drops)


def _of_workers(workers: Mapping[str, Activities]) -> Iterator[Metric]:
    labels = ["node", "worker"]
    about = "The time that cameras' frames spend in each stage"
    latency = HistogramMetricFamily("tinywatch_stage_seconds", about, labels=[*labels, "stage"])
    batches = HistogramMetricFamily("tinywatch_batch_frames", "Frames in a call", labels=labels)
    for name, worker in workers.items():
        if stages := worker.stages:
            batches.add_metric([worker.node, name], *_buckets(stages.chunk_frames))
            for stage, histogram in stages.latency_s.items():
                latency.add_metric([worker.node, name, stage], *_buckets(histogram))
    yield from (latency, batches)


def _of_sinks(sinks: Sequence[SinkInfo]) -> Iterator[Metric]:
    states = (((one.name, one.state), 1) for one in sinks)
    yield _family("sink_state", "1 for a sink's present state", ["sink", "state"], states)
    outcomes = "delivered", "rejected", "expired"
    rows = (((one.name, what), getattr(one, what)) for one in sinks for what in outcomes)
    yield _family("sink_events_total", "Events by what became of them", ["sink", "outcome"], rows)


def _buckets(histogram: Histogram) -> tuple[Any, float]:
    bounds = [*map(str, histogram.bounds), "+Inf"]
    return [*zip(bounds, accumulate(histogram.counts), strict=True)], histogram.total


def _one(name: str, about: str, value: float | None) -> Metric:
    return _family(name, about, [], [((), value)])


def _family(name: str, about: str, labels: Sequence[str], rows: Rows) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"tinywatch_{name}", about, labels=labels)
    for values, value in rows:
        if value is not None:
            family.add_metric(values, value)
    return family
