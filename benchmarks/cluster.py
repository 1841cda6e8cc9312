"""What a large cluster costs its controller, its Redis and a subscriber.

python -m benchmarks.cluster
"""

import gc
import multiprocessing
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import cycle, islice
from statistics import median

import numpy as np

from benchmarks.processes import cpu_name
from tests.simulation import storm
from tinywatch.model.decoding import Detections, Query
from tinywatch.model.layout import Size
from tinywatch.pipeline import Client, keys
from tinywatch.pipeline.cluster.agent import Agent
from tinywatch.pipeline.cluster.controller import Controller
from tinywatch.pipeline.cluster.member import beat
from tinywatch.pipeline.cluster.records import Node, Pulse
from tinywatch.pipeline.embedded_redis import RedisServer, free_port
from tinywatch.pipeline.events import ONLINE
from tinywatch.pipeline.health import Cost
from tinywatch.pipeline.publisher import Publisher
from tinywatch.pipeline.queues import NO_PICTURE, Ready
from tinywatch.pipeline.scratch import scratch_folder
from tinywatch.pipeline.service.budget import keep_within
from tinywatch.pipeline.service.catalog import Catalog
from tinywatch.pipeline.service.folder import PERSISTENT
from tinywatch.pipeline.service.models import ModelFile, Revision
from tinywatch.pipeline.service.spec import Spec
from tinywatch.pipeline.store import Position, Store
from tinywatch.pipeline.stream import Settings, Shot, Stream, StreamModel
from tinywatch.pipeline.worker import WorkerStatus

STREAMS, STREAMS_PER_NODE = 10_000, 50
EVENTS_PER_COMMIT = 10
SETTINGS = Settings(StreamModel("gate@1", "", ("person",), Size(352, 256)), Query())
CORNERS = np.random.default_rng(0).random((6, 4), np.float32)
FOUND = Detections(CORNERS, CORNERS[:, 0], np.zeros(6, np.int64))


@contextmanager
def persistent_redis():
    with scratch_folder() as folder, RedisServer(folder, PERSISTENT, "x", [free_port()]) as server:
        yield server.url


def redis_cpu_s(store):
    info = store.redis.info("cpu")
    return info["used_cpu_sys"] + info["used_cpu_user"]


def reconciling():
    simulation, longest_s = storm(0, STREAMS // STREAMS_PER_NODE, STREAMS, 120)
    steps_ms = np.array(simulation.steps_s) * 1000
    print(
        f"A reconcile step, 10,000 streams on 200 nodes, a failure a second: median"
        f" {median(steps_ms):.0f} ms, worst {steps_ms.max():.0f} (target < 100);"
        f" a stream had no owner for {longest_s:g} s at most"
    )


class IdleWorker:
    """Holds its streams, and decodes nothing."""

    def __init__(self):
        self.streams = {}

    def add(self, source, settings, claim):
        self.streams[claim.stream] = stream = Stream(source, settings, claim, True, state=ONLINE)
        stream.health.cost, stream.health.fps_out = Cost(0.02, 0.01), 5.0

    def set_team(self, team):
        pass

    def status(self):
        return WorkerStatus({n: one.status() for n, one in self.streams.items()}, None, frozenset())


class PaperFleet:
    """Nodes of four cores, each with a stream worker and four detectors, that are not on Ray."""

    id = ""

    def __init__(self, store, nodes):
        self._store = store
        self._nodes = [Node(f"{n}", f"node{n}", 4, 0, 4, 0) for n in range(nodes)]
        self.members = {}

    def nodes(self):
        return self._nodes

    def start(self, name, post):
        is_worker = post.role == "worker"
        self.members[name] = is_worker and Agent(self._store, name, post.node, IdleWorker())

    def deaths(self, names):
        return {}

    def request(self, resources):
        pass

    def beat(self, number):
        for name, agent in self.members.items():
            self._store.redis.lpop(keys.bell(name))
            if agent:
                agent._due_s = float("inf")
            beat(self._store, name, agent.feel(number % 2) if agent else Pulse(), number)


def fill_catalog(store, streams):
    catalog = Catalog(store)
    facts = {"arch": "", "classes": ("person",), "input_size": (352, 256), "origin": ""}
    model = ModelFile(b"", Revision(name="", revision=0, digest="0" * 64, **facts))

    def fill():
        catalog.add_model("gate", model)
        for number in range(streams):
            catalog.put(f"camera-{number}", Spec(source="rtsp://127.0.0.1:9/", model="gate"))

    catalog.change(fill)


def steering(streams):
    """A second of the cluster is four steps and a survey, and two beats of every member."""
    with persistent_redis() as url:
        store = Store(url)
        fill_catalog(store, streams)
        fleet = PaperFleet(store, streams // STREAMS_PER_NODE)
        controller, costs_s = Controller(store, fleet, "cpu", "token", lambda: None), []
        for second in range(9):
            before_s, own_s = redis_cpu_s(store), 0.0
            for step in range(4):
                controller._step_due_s = 0.0
                controller._survey_due_s = float("inf") if step else 0.0
                started_s = time.process_time()
                controller.tick()
                own_s += time.process_time() - started_s
                if step % 2:
                    fleet.beat(2 * second + step // 2)
            costs_s.append((own_s, redis_cpu_s(store) - before_s))
        with Client(url) as client:
            started_s = time.perf_counter()
            assert sum(one.state == "online" for one in client.streams()) == streams
            listing_s = time.perf_counter() - started_s
        own_us, redis_us = np.median(costs_s[4:], axis=0) / streams * 1e6
        memory = store.redis.info("memory")["used_memory"] / streams
        print(
            f"  {streams:6} streams: controller {own_us:.0f}, Redis {redis_us:.0f};"
            f" {memory:.0f} bytes a stream; `streams()` takes {listing_s:.2f} s"
        )


def subscribe(url, count, results):
    with Client(url) as client:
        inbox = client.subscribe()
        results.put(None)
        next(inbox)
        started_s = time.process_time()
        assert sum(1 for _ in islice(inbox, count - 1)) == count - 1
        results.put((time.process_time() - started_s, time.time()))


def publish(url, streams, count, rate):
    """As stream workers do, from boxes to Redis. Returns the CPU time that it took."""
    publisher, started_s, cpu_s = Publisher(Store(url), None), time.time(), time.process_time()
    turns = cycle(streams)
    for done in range(0, count, EVENTS_PER_COMMIT):
        time.sleep(max(0, started_s + done / rate - time.time()))
        shot = Shot(done, done / 25, Size(640, 360), datetime.now(UTC), SETTINGS, NO_PICTURE)
        shot.found = FOUND
        publisher._publish([Ready(one, [shot], False) for one in islice(turns, EVENTS_PER_COMMIT)])
    return time.process_time() - cpu_s


def publishing(count=200_000):
    context = multiprocessing.get_context("spawn")
    with persistent_redis() as url:
        store, results = Store(url), context.Queue()
        claims = [store.claim(f"camera-{number}", "", Position()) for number in range(STREAMS)]
        streams = [Stream(None, SETTINGS, claim, live=True) for claim in claims]
        (subscriber := context.Process(target=subscribe, args=(url, count, results))).start()
        results.get()
        before = redis_cpu_s(store), store.redis.info("memory")["used_memory"], time.time()
        publishing_s = publish(url, streams, count, float("inf"))
        published_s = time.time()
        reading_s, read_s = results.get()
        subscriber.join()
        redis_s = redis_cpu_s(store) - before[0]
        size = (store.redis.info("memory")["used_memory"] - before[1]) / count
        print(
            "10,000 streams and one subscriber, all on this machine:"
            f" {count / (read_s - before[2]):.0f} events a second,"
            f" the last read {read_s - published_s:.2f} s after it was published\n"
            f"  CPU µs an event: publishers {publishing_s / count * 1e6:.0f},"
            f" Redis {redis_s / count * 1e6:.0f}, subscriber {reading_s / count * 1e6:.0f};"
            f" {size:.0f} bytes an event"
        )

        with Client(url) as client:
            inbox, before_s = client.subscribe(start="beginning"), redis_cpu_s(store)
            started_s = time.perf_counter()
            assert sum(1 for _ in islice(inbox, count)) == count
            took_s, serving_s = time.perf_counter() - started_s, redis_cpu_s(store) - before_s
        print(f"  The subscriber at full speed: {count / took_s:.0f} events a second")

        started_s = time.perf_counter()
        keep_within(store, int(size * count), [one.stream for one in claims])
        print(
            f"  A look at the budget, once it is used up: {time.perf_counter() - started_s:.2f} s"
        )

        claims = [store.claim(one.stream, "", Position()) for one in claims]
        streams = [Stream(None, SETTINGS, claim, live=True) for claim in claims]
        before_s = redis_cpu_s(store)
        publish(url, streams, count // 2, float("inf"))
        each_s = (redis_cpu_s(store) - before_s) / (count // 2), serving_s / count
        print(
            f"  Redis takes {each_s[0] * 1e6:.0f} µs to store an event and {each_s[1] * 1e6:.0f} to"
            f" serve it at that speed: {1 / sum(each_s):.0f} a second on its one core"
        )


def main():
    print(cpu_name())
    gc.freeze()
    reconciling()
    print("CPU µs for each stream and second, without its events")
    for streams in 500, 2500, STREAMS:
        steering(streams)
    publishing()


if __name__ == "__main__":
    main()
