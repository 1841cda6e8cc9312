"""The service and its Redis are killed, cut short and filled, and nothing is lost."""

import json
import signal
import time

import pytest

from tests.command import run, wait_until
from tests.media import repeat, write_video
from tests.rig.clip import encode
from tests.servers import own_redis, publish
from tests.service import Service, assert_none_missed, recording
from tests.test_processes import assert_gone
from tests.toy import rectangles
from tinywatch.pipeline.embedded_redis import free_port
from tinywatch.pipeline.store import Store

FRAMES = 5000


@pytest.fixture(scope="module")
def pictures():
    return rectangles(50, seed=3).pictures


@pytest.fixture(scope="module")
def long(pictures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    return repeat(write_video(folder / "once.mp4", pictures), folder / "long.mp4", FRAMES // 50)


@pytest.fixture(scope="module")
def camera(rtsp, pictures):
    with rtsp.publish("restarts", encode(pictures, gop=5)):
        yield rtsp.url("restarts")


def stored(url, name):
    entries = Store(url).redis.xrange(f"tinywatch:detections:{name}")
    return [json.loads(fields[b"json"]) for _, fields in entries]


def assert_whole(url, name):
    """Every frame once, in order, with the boxes of its own picture."""
    events = stored(url, name)
    assert [(one["seq"], one["frame"]) for one in events] == [(n, n) for n in range(FRAMES)]
    boxes = [[box | {"track": None} for box in one["detections"]] for one in events]
    assert boxes == boxes[:50] * (FRAMES // 50)
    assert any(boxes)


def await_rewrite(url):
    def is_done():
        info = Store(url).redis.info("persistence")
        return info["aof_rewrites"] and not info["aof_rewrite_in_progress"]

    wait_until(is_done)


def advance(client, name):
    """Waits until the file is further on, and not at its end."""
    start = client.stream(name).events
    wait_until(lambda: client.stream(name).events > start + 100)
    assert client.stream(name).state != "finished"


def test_kill_9_of_the_service_or_its_redis_loses_nothing(long, camera, toy_file, tmp_path):
    config = tmp_path / "tinywatch.yaml"
    config.write_text(
        f"redis_memory_mb: 99\ndefaults: {{model: {toy_file}}}\nstreams:\n  gate: ${{GATE}}\n"
    )
    with Service(tmp_path, "--config", config, env={"GATE": camera}) as service:
        with (
            service.client() as client,
            client.subscribe("gate", group="alerts", start="beginning") as inbox,
        ):
            client.update_stream("gate", fps=10)
            assert inbox.poll(30).seq == 0
            client.add_stream("long", long)
            advance(client, "long")
            family = service.family()
            service.kill()
            assert_gone(family)
            assert "no service runs" in service.run("status").stderr
            service.start()
            advance(client, "long")

            family = service.family()
            service.kill()
            assert_gone(family)
            journal = max(service.home.glob("service/appendonlydir/*.incr.aof"))
            with journal.open("r+b") as file:
                file.truncate(journal.stat().st_size - 10_001)
            service.options = ()
            service.start()
            advance(client, "long")
            assert client.status().redis_limit_mb == 99

            await_rewrite(service.url)
            service.named("-server")[0].kill()
            assert client.wait("long", 120).events == FRAMES
            assert_whole(service.url, "long")
            wait_until(lambda: client.stream("gate").state == "online")
            seqs = [inbox.poll(30).seq for _ in range(client.stream("gate").events + 3)]
            assert sorted(set(seqs) | {0}) == [*range(max(seqs) + 1)]
            assert client.stream("gate").fps == 10
        assert "gate: fps stays 10; the file has the default" in service.said()
        assert "Redis died, and was started again" in service.said()
        family = service.family()
    assert_gone(family)


# The server with TLS is Valkey.
@pytest.mark.parametrize("any_redis", ["redis-7.0", "tls"], indirect=True)
def test_a_restart_of_redis_loses_nothing_even_from_a_cut_journal(
    any_redis, long, camera, toy_file, tmp_path
):
    with Service(tmp_path, env={"TINYWATCH_REDIS": any_redis.url}) as service:
        with service.client() as client, recording(client) as got:
            client.add_stream("gate", camera, model=toy_file)
            got.next_detections("gate")
            client.add_stream("long", long, model=toy_file)
            advance(client, "long")
            any_redis.stop()
            time.sleep(2)
            any_redis.start()
            got.next_detections("gate", 12)
            assert_none_missed(got.detections["gate"])
            await_rewrite(any_redis.url)

            client.remove_stream("long")
            client.add_stream("long", long, model=toy_file)
            advance(client, "long")
            size = any_redis.journal.stat().st_size
            advance(client, "long")
            any_redis.stop(signal.SIGKILL)
            any_redis.truncate(size + 123)
            any_redis.start()
            assert client.wait("long", 120).events == FRAMES
            await_rewrite(any_redis.url)
            any_redis.stop()
            any_redis.start()
            assert_whole(any_redis.url, "long")
            assert "Redis lost events" in got.next_change("long", "gap", 0).cause
            got.next_detections("gate")
        assert "hunter2" not in service.said()


def test_in_a_full_redis_history_shrinks_and_a_file_waits_until_it_may_trim(
    long, camera, toy_file, tmp_path
):
    with (
        own_redis(tmp_path) as server,
        Service(tmp_path, env={"TINYWATCH_REDIS": server.url}) as service,
    ):
        redis = server.store.redis
        with service.client() as client, recording(client) as got:
            client.add_stream("gate", camera, model=toy_file)
            client.add_stream("old", "rtsp://127.0.0.1:9/", model=toy_file)
            got.next_detections("gate")
            publish(server.store, "old", 3000, live=True)
            used = redis.info("memory")["used_memory"]
            redis.config_set("maxmemory", int(used / 0.8))
            inbox = client.subscribe("long", group="reader")
            client.add_stream("long", long, model="toy", trim=True)
            wait_until(lambda: "no room" in (client.stream("long").cause or ""))
            assert redis.xlen("tinywatch:detections:old") == 100
            got.next_detections("gate", 5)
            assert client.stream("long").state == "waiting"
            assert [inbox.poll(30).frame for _ in range(FRAMES)] == [*range(FRAMES)]
            assert client.wait("long", 30).events == FRAMES
            assert client.stream("gate").dropped_by_cause["redis"] == 0


def test_a_start_that_fails_applies_nothing(redis_url, toy_file, tmp_path):
    (config := tmp_path / "c.yaml").write_text(f"defaults: {{model: {toy_file}}}")
    result = run(
        "serve", "--config", config, "--redis", redis_url, "--ray", f"127.0.0.1:{free_port()}"
    )
    assert (result.returncode, "cannot join Ray" in result.stderr) == (1, True)
    assert Store(redis_url).redis.dbsize() == 0


def test_a_second_service_on_one_redis_stands_by_and_takes_over(
    redis_url, camera, toy_file, tmp_path
):
    (tmp_path / "second").mkdir()
    env = {"TINYWATCH_REDIS": redis_url}
    first, second = Service(tmp_path, env=env), Service(tmp_path / "second", env=env)
    with first, second, second.client() as client, recording(client) as got:
        client.add_stream("gate", camera, model=toy_file)
        got.next_detections("gate", 8)
        assert "stands by" in second.said()
        assert len(got.states("gate")) == 1
        first.stop()
        got.next_detections("gate", 3)
        assert [one.seq for one in got.detections["gate"]] == [*range(len(got.detections["gate"]))]
