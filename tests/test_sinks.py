"""Sinks at work, on a real Redis, against Mosquitto and an HTTP server that fails and hangs."""

import asyncio
import io
import json
import logging
import re
import signal
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import pytest
from PIL import Image

from tests.command import run, wait_until
from tests.receivers import CUT, ENDLESS, HANG, TRICKLE, Broker, Receiver, certificate
from tests.servers import own_redis, publish
from tinywatch.model.errors import UsageError
from tinywatch.pipeline import AsyncClient, Client, ObjectEvent, StreamEvent, keys
from tinywatch.pipeline.embedded_redis import free_port
from tinywatch.pipeline.evidence import archive, link
from tinywatch.pipeline.service.budget import _trim_changes
from tinywatch.pipeline.service.catalog import Catalog
from tinywatch.pipeline.service.config import Config
from tinywatch.pipeline.service.merge import apply
from tinywatch.pipeline.sinks import courier, keeper, line, snapshots
from tinywatch.pipeline.store import Store
from tinywatch.workers.service import _beside

MANUAL = (Path(__file__).parent.parent / "docs" / "sinks.md").read_text()


@pytest.fixture(autouse=True)
def _brisk(monkeypatch):
    for module in courier, keeper, archive:
        monkeypatch.setattr(module, "POLL_S", 0.03)
    monkeypatch.setattr(line, "FIRST_WAIT_S", 0.02)


@pytest.fixture
def store(redis_url):
    return Store(redis_url)


@pytest.fixture
def client(redis_url):
    with Client(redis_url) as client:
        yield client


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path) as broker:
        yield broker


def serving(store):
    return _beside(keeper.keep_sinks, store)


@contextmanager
def archiving(store, folder):
    with _beside(archive.keep_archive, store, folder), link.Link(store) as way:
        wait_until(lambda: store.redis.pubsub_numsub(link.channel(store))[0][1])
        yield way


def entered(track, **changes):
    fields = {"type": "zone.entered", "stream": "gate", "rule": "door", "label": "person"}
    place = {"box": (1, 2, 3, 4), "width": 8, "height": 8, "seq": 0, "frame": 0, "pts_s": 0}
    return ObjectEvent(track=track, score=0.9, **place, **fields | changes)


def happen(store, *tracks, **changes):
    publish(store, changes.get("stream", "gate"), 1, *(entered(one, **changes) for one in tracks))


def reaches(client, name, **wanted):
    def found():
        return [
            one
            for one in client.sinks()
            if one.name == name and wanted.items() <= dict(one).items()
        ]

    return wait_until(found, 20)[0]


def test_a_sink_starts_when_added_and_loses_nothing_to_outages_edits_and_restarts(client, store):
    happen(store, 0)
    port = free_port()
    client.add_sink("hook", f"http://127.0.0.1:{port}", classes="person")
    happen(store, 1, 2)
    assert client.sinks()[0].state == "stopped"
    with serving(store):
        assert "refused" in reaches(client, "hook", state="retrying").last_error
    happen(store, *range(3, 130))
    happen(store, -1, stream="yard")
    client.add_sink(
        "hook", f"http://127.0.0.1:{port}", streams="gate", types="zone.*", replace=True
    )
    with Receiver(port) as receiver:
        with serving(store):
            receiver.tracks(20)
        with serving(store):
            reaches(client, "hook", state="ok", delivered=129)
        assert receiver.tracks(129) == [*range(1, 130)]


def test_a_hung_sink_holds_up_no_other_and_a_bad_event_no_later_one(
    client, store, receiver, caplog
):
    caplog.set_level(logging.INFO)
    answers = {1: 400, 2: 500, 3: 500, 5: 422, 6: CUT}
    by_path = {"/s3cret": HANG, "/moved": (302, {"Location": "/elsewhere"})}
    receiver.answer = lambda one: by_path.get(one.path) or answers.get(one.json["track"], 200)
    client.add_sink("moved", f"{receiver.url}/moved")
    client.add_sink("hung", f"{receiver.url}/s3cret", timeout=0.3, headers={"X-Key": "s3cret"})
    client.add_sink("picky", receiver.url.replace("//", "//me:s3cret@"), secret="s3cret")
    with serving(store):
        happen(store, *range(9))
        assert receiver.tracks(4) == [0, 4, 7, 8]
        reaches(client, "picky", delivered=4, rejected=2, expired=0)
        reaches(client, "hung", state="retrying", last_error="no answer within 0.3 s")
        reaches(client, "moved", state="retrying", rejected=0)
        answers.clear()
        assert sorted(receiver.tracks(7)[4:]) == [2, 3, 6]
        client.add_sink("hung", f"{receiver.url}/s3cret", timeout=0.1, max_age=1, replace=True)
        reaches(client, "hung", expired=9, delivered=0)
        del by_path["/moved"]
        assert receiver.tracks(9, "/moved") == [*range(9)]
        reaches(client, "moved", delivered=9)
    assert not [one for one in receiver.requests if one.path == "/elsewhere"]
    assert "HTTP 400" in caplog.text
    assert not re.search(r"s3cret|127\.0", caplog.text + repr(client.sinks()))
    assert not any(one["pending"] for one in store.redis.xinfo_groups(keys.EVENTS))


def test_an_event_just_after_an_edit_meets_the_new_filter(client, store, receiver, monkeypatch):
    monkeypatch.setattr(courier, "POLL_S", 0.4)  # so that the old settings' read gets it
    client.add_sink("hook", receiver.url, streams="yard")
    with serving(store):
        reaches(client, "hook", state="ok")
        client.add_sink("hook", receiver.url, replace=True)
        happen(store, 1, 2)
        assert receiver.tracks(1)[0] == 1


def test_retry_after_is_kept_and_the_id_stays(client, store, receiver):
    answers = iter([(429, {"Retry-After": "0.4"}), 503])
    receiver.answer = lambda _: next(answers, 200)
    client.add_sink("hook", receiver.url)
    happen(store, 1, 2)
    with serving(store):
        assert receiver.tracks(2) == [1, 2]
    first, second, third, _ = receiver.requests
    assert second.at_s - first.at_s >= 0.4
    assert first.headers["webhook-id"] == third.headers["webhook-id"] == third.json["id"]


def test_the_deadline_covers_the_whole_request_and_certificates_are_checked(
    client, receiver, tmp_path
):
    client.add_sink("hook", receiver.url, timeout=0.4)
    for answer, ok in (TRICKLE, False), (ENDLESS, True):
        receiver.answer = lambda _, answer=answer: answer
        assert client.test_sink("hook").ok == ok
    with Receiver(tls=(pair := certificate(tmp_path))) as secure:
        client.add_sink("trusting", secure.url, ca_file=str(pair[0]))
        client.add_sink("wary", secure.url)
        assert client.test_sink("trusting").ok
        assert "certificate is not trusted" in client.test_sink("wary").detail


def test_two_services_deliver_once_and_in_order(client, store, receiver):
    release = threading.Event()
    receiver.answer = lambda one: 200 if one.json["track"] < 10 or release.is_set() else 503
    client.add_sink("hook", receiver.url)
    stop = threading.Event()
    first = threading.Thread(target=keeper.keep_sinks, args=(store, stop))
    first.start()
    try:
        reaches(client, "hook", state="ok")
        with serving(Store(client.url)):
            happen(store, *range(30))
            reaches(client, "hook", state="retrying", delivered=10)
            store.redis.delete(keys.SINKS_LEASE)  # as if its holder had stood still
            happen(store, *range(30, 40))
            stop.set()
            first.join()
            release.set()
            reaches(client, "hook", delivered=40)
    finally:
        stop.set()
    assert receiver.tracks(40) == [*range(40)]


def test_a_restart_of_the_server_repeats_nothing(receiver, tmp_path):
    with own_redis(tmp_path) as server, Client(server.url) as client:
        stopped = threading.Event()

        def answer(request):
            if request.json["track"] == 2 and not stopped.is_set():
                server.stop()  # between the delivery and its acknowledgement
                stopped.set()
            return 200

        receiver.answer = answer
        client.add_sink("hook", receiver.url)
        happen(server.store, *range(6))
        with serving(server.store):
            assert stopped.wait(20)
            time.sleep(0.1)
            server.start()
            reaches(client, "hook", delivered=6)
    assert receiver.tracks(6) == [*range(6)]


def test_filters_gaps_and_removal(client, store, receiver):
    happen(store, 0)
    client.add_sink("usual", f"{receiver.url}/usual")
    client.add_sink("door", f"{receiver.url}/door", rules="Door", classes=["person"])
    client.add_sink("frames", f"{receiver.url}/frames", types="detections,gap", streams="yard")
    happen(store, 1)
    _trim_changes(store, 2)
    happen(store, 2, label="car")
    happen(store, 3, rule="lawn", stream="yard")
    publish(store, "yard", 1, StreamEvent(type="stream.offline", stream="yard"))
    happen(store, 4)
    with serving(store):
        for name, count in ("usual", 4), ("door", 1), ("frames", 3):
            reaches(client, name, delivered=count, gaps=1)
        assert [one.json.get("track") for one in receiver.taken("/usual")] == [2, 3, None, 4]
        assert receiver.tracks(1, "/door") == [4]
        assert {one.json.get("seq") for one in receiver.taken("/frames")} == {None, 0, 1}
        client.add_sink("frames", f"{receiver.url}/frames", types="gap", replace=True)
        wait_until(lambda: not store.redis.xinfo_groups(keys.detections("yard")))
        client.remove_sink("door")
        happen(store, 5)
        client.add_sink("door", f"{receiver.url}/door")
        happen(store, 6)
        assert receiver.tracks(2, "/door") == [4, 6]
        for name in "usual", "door", "frames":
            client.remove_sink(name)
    assert not store.redis.xinfo_groups(keys.EVENTS)
    assert not store.redis.keys("tinywatch:sink*")
    assert not store.redis.smembers(keys.GROUPS)


def test_a_late_snapshot_is_waited_for_and_a_missing_one_once(
    client, store, receiver, tmp_path, monkeypatch
):
    client.add_sink("hook", receiver.url, format="multipart")
    with archiving(store, tmp_path) as way:
        with serving(store):
            happen(store, 0, snapshot=(name := f"{uuid4().hex}.jpg"))
            time.sleep(0.3)
            way.put(name, b"late")
            reaches(client, "hook", delivered=1)
        monkeypatch.setattr(snapshots, "WAIT_S", 0.5)
        happen(store, *range(1, 61), snapshot=f"{uuid4().hex}.jpg")  # 30 s, if each waited
        with serving(store):
            reaches(client, "hook", delivered=61, without_snapshot=60)
    happen(store, *range(61, 121), snapshot=name)
    with serving(store):
        reaches(client, "hook", delivered=121, without_snapshot=120)
    parts = [one.parts for one in receiver.requests]
    assert [json.loads(one["event"])["track"] for one in parts] == [*range(121)]
    assert [one.get("snapshot") for one in parts] == [b"late"] + [None] * 120


def test_mqtt_topics_pictures_refusals_and_availability(client, store, broker, tmp_path):
    topics = {"topic": "{{ rule }}/{{ label }}", "snapshot_topic": "pictures/{{ stream }}"}
    client.add_sink("home", broker.tls_url, ca_file=str(broker.ca_file), **topics)
    small, large = f"{uuid4().hex}.jpg", f"{uuid4().hex}.jpg"
    with broker.listening() as messages, archiving(store, tmp_path / "evidence") as way:
        way.put(small, b"small")
        way.put(large, bytes(200_000))
        happen(store, 1, label="a/b+#\n", snapshot=small)
        happen(store, 2, rule="secret")
        happen(store, 3, snapshot=large)
        with serving(store):
            reaches(client, "home", delivered=2, rejected=1, without_snapshot=1)
        wait_until(lambda: len(messages) == 7, 20)
    status = "tinywatch/sinks/home/status"
    seen = [(one.topic, one.payload) for one in messages]
    assert [(t, json.loads(p)["track"] if p[:1] == b"{" else p) for t, p in seen] == [
        (status, b"online"),
        ("pictures/gate", b"small"),
        ("door/a_b___", 1),
        (status, b"offline"),  # the last will, as the broker drops who sends too much
        (status, b"online"),
        ("door/person", 3),
        (status, b"offline"),
    ]
    assert {one.qos for one in messages} == {1}
    client.add_sink("old", broker.url, mqtt_version="3.1.1", retain=True, snapshot_topic="sample")
    client.add_sink("wrong", broker.url.replace("cam:", "cam:x"))
    client.add_sink("wary", broker.tls_url)
    assert client.test_sink("old").ok
    assert "Not authorized" in client.test_sink("wrong").detail
    assert "certificate is not trusted" in client.test_sink("wary").detail
    with broker.listening() as retained:
        client.test_sink("old", "line.*")
        wait_until(lambda: len(retained) == 4, 20)
    assert {one.topic for one in retained if one.retain} == {status, "pictures/gate"}


def test_mqtt_acknowledges_only_what_the_broker_has(client, store, broker):
    client.add_sink("home", broker.url, timeout=0.5, availability_topic="")
    with broker.listening("lasting"):
        pass
    broker.stop()  # which saves the session
    broker.start()
    with serving(store):
        reaches(client, "home", state="ok")
        broker.process.send_signal(signal.SIGSTOP)
        happen(store, 1, 2, 3)
        reaches(client, "home", state="retrying", delivered=0)
        broker.stop(signal.SIGKILL)
        broker.start()
        reaches(client, "home", state="ok", delivered=3)
    with broker.listening("lasting") as messages:
        wait_until(lambda: len(messages) >= 3, 20)
    assert [json.loads(one.payload)["track"] for one in messages] == [1, 2, 3]
    assert messages[0].topic == "tinywatch/gate/zone.entered"


def test_the_file_and_commands_keep_the_later_change(client, store, receiver, tmp_path):
    def start(*names, **options):
        lines = [f"  {name[0]}: {receiver.url}/{name}\n" for name in names]
        (tmp_path / "c.yaml").write_text("".join(["sinks:\n", *lines]))
        apply(Config.read(tmp_path / "c.yaml"), Catalog(store), **options)
        assert all(client.test_sink(one.name).ok for one in client.sinks())
        paths = [one.path[1:] for one in receiver.requests]
        receiver.requests.clear()
        return paths

    assert start("a", only_check=True) == []
    assert start("a", "b", "c", "d") == ["a", "b", "c", "d"]
    happen(store, 1)
    with pytest.raises(UsageError, match="--replace"):
        client.add_sink("a", f"{receiver.url}/a2")
    client.add_sink("a", f"{receiver.url}/a2", replace=True)
    client.remove_sink("b")
    client.add_sink("e", f"{receiver.url}/e")
    assert start("a", "b", "c2") == ["a2", "c2", "e"]
    assert start("a", "b", "c2", file_wins=True) == ["a", "b", "c2", "e"]
    with serving(store):
        assert receiver.tracks(1, "/a") == receiver.tracks(1, "/c2") == [1]
    assert len(receiver.requests) == 2


def test_the_commands(redis_url, receiver, tmp_path):
    options = ["--format", "multipart", "--field", "caption={{ summary }}", "--header", "X-Key: k"]
    added = run("sinks", "add", "chat", receiver.url, *options, "--redis", redis_url)
    assert added.returncode == 0, added.stderr
    assert run("sinks", "test", "chat", "--redis", redis_url).stdout.startswith("chat: delivered")
    (request,) = receiver.requests
    assert request.headers["X-Key"] == "k"
    assert request.parts["caption"] == b"sample: person entered door"
    assert Image.open(io.BytesIO(request.parts["snapshot"])).format == "JPEG"
    listed = run("sinks", "list", "--redis", redis_url).stdout
    assert listed.splitlines()[1].split() == ["chat", "webhook", "stopped", "0", "0", "0", "-"]
    receiver.answer = lambda _: 404
    (tmp_path / "c.yaml").write_text(f"sinks:\n  filed: {receiver.url}/s3cret")
    failed = run("sinks", "test", "filed", "--config", tmp_path / "c.yaml")
    assert (failed.returncode, failed.stderr) == (1, "error: filed: HTTP 404 Not Found\n")


def test_the_manuals_python(redis_url, receiver, capsys, monkeypatch):
    monkeypatch.setenv("TINYWATCH_REDIS", redis_url)
    (code,) = re.findall(r"```py\n(.*?)```", MANUAL, re.DOTALL)
    exec(code.replace("https://alerts.example", receiver.url))
    assert capsys.readouterr().out == "True HTTP 200 OK\n"

    async def use():
        async with AsyncClient() as client:
            (sink,) = await client.sinks()
            await client.remove_sink(sink.name)
            return await client.sinks()

    assert asyncio.run(use()) == []
