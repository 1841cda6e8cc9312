"""One running service, with real cameras that fail in every way."""

import json
import os
import signal
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.churn import add_and_remove, holdings, reconnect
from tests.command import wait_until
from tests.media import write_video
from tests.rig import proxy
from tests.rig.clip import encode
from tests.rig.http import http_camera
from tests.service import Service, assert_none_missed, recording
from tests.test_processes import assert_gone
from tests.toy import rectangles
from tinywatch.model.boxes import iou
from tinywatch.model.layout import Size
from tinywatch.model.saved import Model
from tinywatch.pipeline.store import Store
from tinywatch.workers.node import is_alive

SIZE = Size(256, 192)


@pytest.fixture(scope="module")
def scene():
    """Each frame has rectangles of its own, at twice the size that the model takes."""
    small = rectangles(50, seed=3)
    return [picture.repeat(2, 0).repeat(2, 1) for picture in small.pictures], small.truths


@pytest.fixture(scope="module")
def camera(rtsp, scene):
    with rtsp.publish("scene", encode(scene[0], numbers=False)) as player:
        yield player


@pytest.fixture(scope="module")
def service(tmp_path_factory, toy_file):
    with Service(tmp_path_factory.mktemp("service")) as service:
        assert service.run("models", "add", toy_file).returncode == 0
        yield service


@pytest.fixture
def client(service):
    with service.client() as client:
        yield client
        for stream in client.streams():
            client.remove_stream(stream.name)


@pytest.fixture
def got(client):
    with recording(client) as got:
        yield got


def rates(info):
    return round(info.fps_in), round(info.fps_out)


def test_each_fault_hits_one_of_eight_cameras_and_no_other(client, got, rtsp, camera, scene):
    with ExitStack() as stack:
        way = stack.enter_context(proxy.faulty_proxy(rtsp.port))
        source = stack.enter_context(ExitStack())
        player = source.enter_context(rtsp.publish("one", camera.clip))
        others = [f"other-{number}" for number in range(7)]
        for name in others:
            client.add_stream(name, rtsp.url("scene"), model="toy")
        client.add_stream("one", rtsp.url("one", way.port), model="toy")
        for fault in proxy.CUT, proxy.STALL, proxy.CORRUPT, proxy.NO_VIDEO, "switched off":
            got.next_detections("one", 2)
            struck_s, way.fault = time.time(), fault
            if fault == "switched off":
                source.close()
            offline = got.next_change("one", "stream.offline", struck_s)
            assert offline.time.timestamp() - struck_s < 10, fault
            wait_until(lambda: client.stream("one").state == "offline", 5)
            # Attempts to reconnect meet the fault too, and in a stall so does the patient one.
            time.sleep(4 if fault == proxy.STALL else 0.5)
            way.fault = None
            if fault == "switched off":
                player = source.enter_context(rtsp.publish("one", camera.clip))
            keyframe_s = player.keyframe_after(time.time())
            online = got.next_change("one", "stream.online", offline.time.timestamp())
            assert online.time.timestamp() - keyframe_s < 5, fault
        wait_until(lambda: client.stream("one").reconnects == 5, 5)
        assert client.stream("one").last_error
        for name in others:
            info = client.stream(name)
            assert (info.state, info.dropped) == ("online", 0)
            # Packets are read several at a time, so a single reading can be off by one.
            wait_until(lambda name=name: rates(client.stream(name)) == (25, 5), 10)
            assert [one.type for one in got.states(name)] == ["stream.online"]
            assert_none_missed(got.detections[name])
        assert [one.seq for one in got.detections["one"]] == [*range(len(got.detections["one"]))]


def test_a_cameras_boxes_are_those_of_its_frames_at_either_size(client, got, scene):
    pictures, truths = scene
    halves = [np.ascontiguousarray(picture[::2, ::2]) for picture in pictures]
    clips = [encode(one, numbers=False) for one in (pictures, halves)]
    with http_camera(*clips, frames_each=25) as server:
        client.add_stream("flv", server.url, model="toy", fps=25)
        events = got.next_detections("flv", 60)
    hits = {}
    for event in events:
        boxes = np.array([one.box for one in event.detections]).reshape(-1, 4)
        boxes /= [event.width, event.height] * 2
        found = [(iou(box, boxes) > 0.5).any() for box in truths[event.frame % 25].boxes_xyxy]
        hits.setdefault(event.width, []).extend(found)
    assert hits.keys() == {256, 128}
    assert min(map(np.mean, hits.values())) > 0.8


def test_a_lazy_camera_carries_its_boxes_over_and_says_so(client, got, rtsp, scene):
    picture = next(one for one, truth in zip(*scene, strict=True) if len(truth.labels) == 2)
    with rtsp.publish("parked", encode([picture] * 25, numbers=False)):
        client.add_stream("parked", rtsp.url("parked"), model="toy", lazy=True)
        events = got.next_detections("parked", 14)[-8:]
        assert all(one.carried and one.detections == events[0].detections for one in events)
        assert all(box.track for box in events[0].detections)
        assert_none_missed(got.detections["parked"])
        assert client.evidence(got.next_change("parked", "object.appeared", 0).snapshot)
        assert client.stream("parked").carried > 3
        client.update_stream("parked", lazy=False)
        wait_until(lambda: not got.detections["parked"][-1].carried, 5)


def test_a_slow_or_blank_camera_is_degraded_until_it_recovers(client, got, rtsp, scene):
    black = [np.zeros_like(scene[0][0])] * 25
    with (
        rtsp.publish("slow", encode(scene[0], fps=2, gop=1)),
        http_camera(
            encode(black * 4, numbers=False), encode(scene[0] * 2), frames_each=100
        ) as covered,
    ):
        client.add_stream("slow", rtsp.url("slow"), model="toy")
        client.add_stream("covered", covered.url, model="toy")
        blank = got.next_change("covered", "stream.degraded", 0)
        assert blank.cause == "its picture is blank"
        got.next_change("covered", "stream.online", blank.time.timestamp())
        assert (
            "of 5 frames a second: the camera sends"
            in got.next_change("slow", "stream.degraded", 0).cause
        )
        wait_until(lambda: client.stream("slow").state == "degraded", 5)
        client.update_stream("slow", fps=2)
        wait_until(lambda: client.stream("slow").state == "online", 5)


def test_settings_models_and_sources_change_while_others_run_on(
    service, client, got, rtsp, camera, toy_file, tmp_path
):
    toy = Model.load(toy_file)
    replace(toy, spec=replace(toy.spec, classes=("rot", "blau"))).save(tmp_path / "german")
    for name in "steady", "gate":
        assert (
            service.run("streams", "add", name, rtsp.url("scene"), "--model", "toy").returncode == 0
        )
    got.next_detections("gate")
    options = "--fps", 25, "--model", tmp_path / "german", "--classes", "blau"
    assert service.run("streams", "update", "gate", *options).returncode == 0
    assert got.next_change("gate", "model.changed", 0).model == "german@1"
    events = got.next_detections("gate", 25)
    assert {one.model for one in events} == {"german@1"}
    assert {box.label for one in events for box in one.detections} == {"blau"}
    assert set(np.diff([one.frame for one in events])) == {1}
    assert [one.type for one in got.states("gate")] == ["stream.online", "model.changed"]

    client.update_stream(
        "gate", source=write_video(tmp_path / "file.mp4", [np.zeros((8, 8, 3), np.uint8)] * 9)
    )
    total = client.wait("gate", 30).events
    wait_until(lambda: len(got.detections["gate"]) == total)
    assert [one.frame for one in got.detections["gate"] if one.width == 8] == [*range(9)]
    assert service.run("streams", "remove", "gate").returncode == 0
    listed = json.loads(service.run("streams", "list", "--json").stdout)
    assert [(one["name"], one["state"]) for one in listed] == [("steady", "online")]
    assert "german@1" in service.run("models", "list").stdout
    assert "ONNX Runtime" in service.run("status").stdout
    printed = service.run("events", "steady", "--count", 2, "--type", "detections").stdout
    assert [json.loads(line)["stream"] for line in printed.splitlines()] == ["steady"] * 2
    assert_none_missed(got.detections["steady"])


def test_a_bad_file_or_model_fails_alone_and_can_be_tried_again(
    service, client, got, rtsp, camera, scene, toy_file, tmp_path
):
    client.add_stream("steady", rtsp.url("scene"), model="toy")
    got.next_detections("steady")
    (video := tmp_path / "late.mp4").write_text("not yet")
    result = service.run("streams", "add", "late", video, "--model", "toy", "--wait")
    assert (result.returncode, "late failed: not a video" in result.stderr) == (1, True)
    write_video(video, scene[0])
    client.update_stream("late")
    assert client.wait("late", 30).events == 50

    toy = Model.load(toy_file)
    replace(toy, spec=replace(toy.spec, arch="spoilt")).save(tmp_path / "spoilt")
    digest = client.add_model(tmp_path / "spoilt").digest
    Store(service.url).redis.set(f"tinywatch:model:{digest}", "nonsense")
    client.add_stream("spoilt", rtsp.url("scene"), model="spoilt")
    assert "cannot load its model" in got.next_change("spoilt", "stream.failed", 0).cause
    got.next_detections("steady")
    assert_none_missed(got.detections["steady"])


def test_a_file_that_hangs_when_it_is_opened_does_not_block_its_name(
    client, got, rtsp, camera, tmp_path
):
    os.mkfifo(drive := tmp_path / "drive.mp4")
    client.add_stream("gate", drive, model="toy")
    time.sleep(1)
    client.update_stream("gate", source=rtsp.url("scene"))
    assert got.next_detections("gate", timeout_s=15)[0].seq == 0


def test_a_password_is_nowhere_but_in_private_files(service, client, got, rtsp, camera, tmp_path):
    wrong = "viewer:s3cret-but-wrong"
    urls = [
        rtsp.url("scene"),
        rtsp.url("scene", login=wrong),
        rtsp.url("none?key=s3cret"),
        rtsp.url("x", 9),
    ]
    (sheet := tmp_path / "cameras.csv").write_text(
        "name,url\n" + "".join(f"c{n},{url}\n" for n, url in enumerate(urls))
    )
    commands = [
        ("streams", "import", sheet, "--model", "toy"),
        ("streams", "add", urls[0], "gate"),
        ("streams", "add", "gate", "x", urls[0]),
        ("streams", "update", urls[0]),
        ("doctor", urls[1], "--device", "cpu"),
        ("status", "--json"),
        ("streams", "list"),
    ]
    results = [service.run(*command) for command in commands]
    assert [result.returncode for result in results] == [0, 2, 2, 2, 1, 0, 0]
    assert "failed  Source" in results[4].stdout
    assert results[4].stdout.count("failed  ") == 1
    assert [one.state for one in client.streams()] == ["online", "offline", "offline", "offline"]
    said = [result.stdout + result.stderr for result in results]
    assert "s3cret" not in str([said, service.said(), got.changes, got.detections])

    (raylet,) = service.named("raylet")
    ray_folder = Path(raylet.environ()["HOME"])
    holding = []
    for path in [*ray_folder.rglob("*"), *(service.home / "service").rglob("*")]:
        with suppress(OSError):
            holding += [path] * (b"s3cret" in path.read_bytes())
    assert list(ray_folder.rglob("raylet.out"))
    assert {path.suffix for path in holding} == {".aof"}
    assert not any(path.stat().st_mode & 0o077 for path in (service.home / "service").rglob("*"))


def test_doctor_describes_a_camera(service, rtsp, camera):
    result = service.run("doctor", rtsp.url("scene"), "--json")
    checks = {check["subject"]: check for check in json.loads(result.stdout)}
    assert [checks[name]["result"] for name in ("Redis", "Service", "Ray", "Source")] == ["ok"] * 4
    assert "h264, 256×192" in checks["Source"]["finding"]


def test_adding_removing_and_reconnecting_leave_no_thread_descriptor_or_key(
    service, client, got, rtsp, scene
):
    redis = Store(service.url).redis
    with rtsp.publish("quick", encode(scene[0], gop=2)), proxy.faulty_proxy(rtsp.port) as way:
        url = rtsp.url("quick", way.port)
        flaky = [f"flaky-{number}" for number in range(5)]
        for name in flaky:
            client.add_stream(name, url, model="toy")
            got.next_detections(name)
        before = holdings(service, redis)
        add_and_remove(client, url, "toy", [f"brief-{number}" for number in range(15)])
        reconnect(client, flaky, way, 3)
        after = holdings(service, redis)
    assert after.threads - before.threads < 5  # Ray's own come and go
    assert after.descriptors - before.descriptors < 5
    assert after.redis_keys == before.redis_keys


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_cameras_come_back_when_their_worker_dies_or_hangs(how, service, client, got, rtsp, camera):
    client.add_stream("gate", rtsp.url("scene"), model="toy")
    got.next_detections("gate")
    struck_s = time.time()
    service.named("ray::StreamWorkerActor")[0].send_signal(how)
    got.next_change("gate", "stream.online", struck_s, 60)
    assert how == signal.SIGSTOP or time.time() - struck_s < 5
    got.next_detections("gate", 2)
    assert [one.seq for one in got.detections["gate"]] == [*range(len(got.detections["gate"]))]


def test_a_stream_that_crashes_its_worker_is_set_aside(service, client, got, rtsp, camera):
    """No video is known to crash FFmpeg, so whichever worker connects to this one is crashed."""
    neighbours = ["gate", "yard"]
    with proxy.faulty_proxy(rtsp.port) as way:
        for name in neighbours:
            client.add_stream(name, rtsp.url("scene"), model="toy")
        client.add_stream("poison", rtsp.url("scene", way.port), model="toy")

        def strike():
            for worker in service.named("ray::StreamWorkerActor"):
                with suppress(psutil.Error):
                    if any(one.raddr[1:] == (way.port,) for one in worker.net_connections()):
                        worker.kill()
            return client.stream("poison").state == "failed"

        wait_until(strike, 90)
    assert client.stream("poison").cause.startswith("set aside, as it crashed")
    for name in neighbours:
        got.next_detections(name, 3)
        assert [one.seq for one in got.detections[name]] == [*range(len(got.detections[name]))]
        assert [one.type for one in got.changes[name]].count("stream.online") <= 3
    assert "2 streams run apart" in service.run("status").stdout


@pytest.mark.parametrize(
    "part", ["workers.control", pytest.param("raylet/raylet", marks=pytest.mark.long)]
)
def test_a_controller_or_ray_that_is_killed_is_started_again(
    part, service, client, got, rtsp, camera
):
    client.add_stream("gate", rtsp.url("scene"), model="toy")
    got.next_detections("gate")
    struck_s, (controller,) = time.time(), service.named("workers.control")
    family = controller.children(recursive=True)
    service.named(part)[0].kill()
    wait_until(lambda: not is_alive(controller))
    assert_gone(family)
    got.next_change("gate", "stream.online", struck_s)
    assert [one.seq for one in got.detections["gate"]] == [*range(len(got.detections["gate"]))]


def test_a_hung_detector_is_replaced(service, client, got, rtsp, camera):
    client.add_stream("gate", rtsp.url("scene"), model="toy", fps=25)
    got.next_detections("gate", 25)
    hung = service.named("ray::DetectorActor")[0]
    hung.suspend()
    wait_until(lambda: not hung.is_running() or hung.status() == "zombie", 40)
    got.next_detections("gate", 150)
    assert [one.seq for one in got.detections["gate"]] == [*range(len(got.detections["gate"]))]
    assert "stream.offline" not in [one.type for one in got.changes["gate"]]


def test_a_second_service_in_the_same_home_is_refused(service):
    result = service.run("serve")
    assert (result.returncode, "already runs" in result.stderr) == (1, True)
