"""Three real Ray nodes, in which each part fails in turn while files and cameras run."""

import json
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from tests import deployed
from tests.cluster import FRAMES, cluster
from tests.command import wait_until
from tests.media import numbered, write_video
from tests.programs import redis_7_0
from tests.service import assert_none_missed
from tinywatch.pipeline import Client
from tinywatch.pipeline.embedded_redis import tethered
from tinywatch.workers.node import is_alive

WORKER, DETECTOR = "ray::StreamWorkerActor", "ray::DetectorActor"
CONTROLLER, SERVE = "workers.control", "tinywatch serve"


@pytest.fixture(scope="module")
def three(tmp_path_factory, toy_file):
    with cluster(tmp_path_factory.mktemp("cluster"), toy_file) as made:
        yield made
        for machine in made.machines:
            for log in machine.folder.glob("*.log"):
                assert not re.search("Traceback|s3cret|SECRET", log.read_text())


@pytest.fixture(scope="module")
def undisturbed(three):
    name, _ = three.start_files(three.machines[0])
    assert three.client.wait(name, 60).events == FRAMES
    wait_until(lambda: len(three.got.detections[name]) == FRAMES)
    assert any(one.detections for one in three.got.detections[name])
    return content(three.got.detections[name])


def content(events):
    return [(one.seq, one.frame, one.pts_s, one.detections) for one in events]


@pytest.fixture
def trial(three, undisturbed):
    """The block strikes a machine that has a camera and two files. Afterwards, nothing is amiss."""

    @contextmanager
    def on(machine):
        three.await_whole()
        three.spread(machine)
        files, streams = three.start_files(machine), three.on(machine)
        assert all(len(three.got.detections[name]) < FRAMES - 300 for name in files)
        yield streams, files, time.time()
        for name in files:
            three.client.wait(name, 120)
            wait_until(lambda name=name: len(three.got.detections[name]) >= FRAMES)
            assert content(three.got.detections[name]) == undisturbed
        three.await_whole()
        for name in three.cameras:
            seqs = [one.seq for one in three.got.detections[name]]
            assert seqs == [*range(len(seqs))]
        assert not [one for all_ in three.got.changes.values() for one in all_ if one.type == "gap"]

    return on


def changes_since(three, moment_s):
    changes = (one for name in three.cameras for one in three.got.states(name))
    return [one for one in changes if one.time.timestamp() >= moment_s]


@contextmanager
def no_frame_missed(three):
    """For a block without files: they would fill the host's cores, which all nodes share."""
    three.await_whole()
    firsts = {name: len(three.got.detections[name]) - 1 for name in three.cameras}
    yield
    for name, first in firsts.items():
        three.got.next_detections(name, 2)
        assert_none_missed(three.got.detections[name][first:])


def test_cameras_spread_and_status_tells_where(three):
    assert [len(three.on(machine)) for machine in three.machines] == [1, 1, 1]
    wait_until(lambda: all(one.cores and one.detectors for one in three.client.streams()), 10)
    printed = three.run("status").stdout
    assert "Detectors  3 × cpu" in printed
    assert all(
        re.search(rf"{one.address} +working +1 +1 +1 +1 +1 ", printed) for one in three.machines
    )


def test_scaling_from_one_to_three_and_back_drops_no_frame(three, undisturbed, request):
    def scale(count):
        assert three.run("scale", count).returncode == 0
        wait_until(lambda: sum(len(one.processes(DETECTOR)) for one in three.machines) == count)
        wait_until(lambda: three.client.status().detectors_ready == count)
        three.got.next_detections(three.cameras[0], 5)

    request.addfinalizer(lambda: three.run("scale", "auto"))  # or all later tests would fail too
    three.got.next_detections(three.cameras[0], 12)  # the counts are reported once a second
    started_s = time.time()
    dropped = [three.client.stream(name).dropped for name in three.cameras]
    with no_frame_missed(three):
        for count in 1, 3, 1:
            scale(count)
    assert [three.client.stream(name).dropped for name in three.cameras] == dropped
    assert not changes_since(three, started_s)

    assert "Waiting: 2 of 5 detectors: no node has a free CPU" in three.run("scale", 5).stderr
    three.await_whole()
    assert "Waiting    2 of 5" in three.run("status", "--summary").stdout
    assert three.run("scale", "auto").returncode == 0


def test_a_killed_detector_costs_no_frame(three, trial):
    machine, started_s = three.machines[1], time.time()
    with no_frame_missed(three):
        (detector,) = machine.processes(DETECTOR)
        detector.kill()
        wait_until(lambda: set(machine.processes(DETECTOR)) - {detector})
        three.await_whole()
    with trial(machine):
        machine.processes(DETECTOR)[0].kill()
    assert not changes_since(three, started_s)


def test_a_killed_workers_cameras_are_back_in_five_seconds(three, trial, record_property):
    with trial(machine := three.machines[1]) as (streams, _, struck_s):
        machine.processes(WORKER)[0].kill()
        record_property("back_s", back_s := three.back_after_s(streams, struck_s))
        assert back_s < 5
    assert {one.stream for one in changes_since(three, struck_s)} <= set(streams)


def test_a_frozen_worker_that_wakes_publishes_nothing(three, trial):
    """Ray kills it as soon as it is given up, so its raylet is frozen along with it."""
    with trial(machine := three.machines[2]) as (streams, (shared, _), struck_s):
        (worker,), (raylet,) = machine.processes(WORKER), machine.processes("raylet/raylet")
        worker.suspend()
        raylet.suspend()
        three.back_after_s(streams, struck_s)
        wait_until(
            lambda: (
                three.client.stream(shared).node not in (None, machine.address)
                or three.client.stream(shared).state == "finished"
            )
        )
        assert is_alive(worker)
        woken_s = time.time()
        worker.resume()
        time.sleep(1.5)
        raylet.resume()
        wait_until(lambda: not is_alive(worker), 20)
    # It is off the roster, so it tries to publish its last frames, and that it has stopped.
    assert "stream.offline" not in [one.type for one in changes_since(three, woken_s)]


def test_a_killed_nodes_cameras_are_back_in_fifteen_seconds(three, trial, record_property):
    with trial(machine := three.machines[1]) as (streams, (_, private), struck_s):
        machine.plug(False)
        machine.kill_all()
        record_property("back_s", back_s := three.back_after_s(streams, struck_s))
        assert back_s < 15
        waiting = f"for {machine.address}, as no other node can read it"
        wait_until(lambda: three.client.stream(private).cause == waiting, 20)
        machine.plug(True)
        three.start_node(machine)


def test_a_node_that_is_cut_off_rejoins(three, trial):
    with trial(machine := three.machines[1]) as (streams, _, struck_s):
        (worker,) = machine.processes(WORKER)
        machine.plug(False)
        assert three.back_after_s(streams, struck_s) < 15
        machine.plug(True)
        wait_until(lambda: not is_alive(worker), 30)
        machine.processes("raylet/raylet")[0].kill()
        wait_until(lambda: "is started again" in machine.said("tinywatch-node.log"))


def test_streams_run_on_while_the_controller_is_killed_and_the_standby_takes_over(three, trial):
    first, _, second = three.machines

    def kill_controller():
        starts = first.said("tinywatch.log").count("Serving")
        first.processes(CONTROLLER)[0].kill()
        wait_until(lambda: first.said("tinywatch.log").count("Serving") > starts)

    with no_frame_missed(three):
        kill_controller()
    with trial(first) as (_, _, struck_s):
        workers = [machine.processes(WORKER) for machine in three.machines]
        kill_controller()
        first.processes(SERVE)[0].kill()
        wait_until(lambda: not first.processes(CONTROLLER), 5)
        with_no_leader = len(three.got.detections[three.cameras[0]])
        wait_until(lambda: "Going on" in second.said("tinywatch.log"), 15)
        assert len(three.got.detections[three.cameras[0]]) > with_no_leader + 5
    assert list(map(set, workers)) == [set(one.processes(WORKER)) for one in three.machines]
    assert not changes_since(three, struck_s)


def test_a_new_head_gets_all_nodes_and_streams_back(three, trial, record_property):
    with trial(head := three.machines[0]) as (streams, _, struck_s):
        elsewhere = set(three.cameras) - set(streams)
        head.kill_all()
        for name in elsewhere:
            three.got.next_detections(name, 15 // len(elsewhere))
        three.start_node(head)
        record_property("back_s", three.back_after_s(three.cameras, struck_s))


def test_a_drained_node_gives_up_its_streams_and_no_other_moves(three, trial):
    with trial(machine := three.machines[1]) as (streams, (_, private), struck_s):
        assert f"{machine.address} is empty" in three.run("drain", machine.address).stderr
        three.back_after_s(streams, struck_s)
        assert not three.on(machine) + machine.processes(WORKER) + machine.processes(DETECTOR)
        assert three.client.stream(private).state in ("waiting", "finished")
        assert three.run("drain", machine.address, "--undo").returncode == 0
    assert {one.stream for one in changes_since(three, struck_s)} <= set(streams)
    refused = three.run("drain", "192.0.2.99")
    assert (refused.returncode, machine.address in refused.stderr) == (2, True)


def test_a_file_that_no_node_has_fails_and_one_never_goes_on_in_another(three, trial):
    result = three.run("streams", "add", "none", "/media/none.mp4", "--model", "toy", "--wait")
    assert result.returncode == 1
    assert "no node can read it: No such file or directory on 192.0.2.11, 192" in result.stderr
    other = write_video(three.file.with_name("other.mp4"), numbered(200))
    with trial(machine := three.machines[0]) as (_, (_, private), _):
        for one in three.machines[1:]:
            shutil.copy(other, one.media / f"{private}.mp4")
        machine.processes(WORKER)[0].kill()


def test_the_backup_holds_streams_models_and_events(three, tmp_path):
    page = (deployed.ROOT / "docs/deploy.md").read_text()
    (line,) = re.findall(r"^redis-cli .*--rdb.*$", page, re.MULTILINE)
    env = three.env | {"PATH": f"{redis_7_0().parent}:/bin"}
    subprocess.run(line, shell=True, check=True, cwd=tmp_path, env=env, capture_output=True)
    command = [redis_7_0(), "--port", "7000", "--dbfilename", line.split()[-1]]
    with tethered(command, tmp_path / "log"), Client("redis://127.0.0.1:7000") as restored:
        wait_until(lambda: "Ready to accept" in (tmp_path / "log").read_text())
        assert restored.models() == three.client.models()
        assert [one.name for one in restored.streams()] == [
            one.name for one in three.client.streams()
        ]
        assert restored.subscribe("camera-0", start="beginning").poll(5).seq == 0


def test_a_node_that_cannot_work_is_refused_with_the_cause(three):
    head = three.env["TINYWATCH_RAY"]
    for command, token, cause in (
        (["join", head], "wrong", "refuses this token"),
        (["join", head], "", "needs a secret"),
        (["head", head], "any", "cannot listen"),
        (["head", "localhost"], "any", "cannot reach 127.0.0.1"),
    ):
        result = three.machines[1].run(["tinywatch", *command], {"RAY_AUTH_TOKEN": token})
        assert (bool(result.returncode), cause in result.stderr) == (True, True), result.stderr


RESERVATIONS = """
import json, os, ray
from ray.core.generated.gcs_pb2 import ActorTableData
ray.init(os.environ["TINYWATCH_RAY"], _node_ip_address="192.0.2.13")
table = ray._private.state.state._connect_and_get_accessor().get_actor_table(None, None)
actors = map(ActorTableData.FromString, table)
print(json.dumps([(one.name, dict(one.required_resources)) for one in actors]))
"""


def test_on_nodes_with_gpus_detectors_reserve_them_and_stream_workers_none(three):
    """The GPUs are only declared, so the detectors fail, say why, and leave the work to CPUs."""
    machine = three.machines[2]
    machine.processes(SERVE)[0].send_signal(signal.SIGTERM)
    wait_until(lambda: not any(one.processes("Actor") for one in three.machines), 20)
    assert three.got.changes["camera-0"][-1].cause == "stopped"
    three.client.scale(1, gpu_share=0.5)
    three.env["TINYWATCH_DEVICE"], stopped_s = "auto", time.time()
    three.start(machine, "tinywatch")
    wait_until(lambda: "finds no CUDA device" in str(three.client.status().waiting))
    three.back_after_s(three.cameras, stopped_s)

    env = three.env | deployed.image_environment()
    actors = json.loads(machine.run([sys.executable, "-c", RESERVATIONS], env).stdout)
    reserved = {(name.split("-")[0], *resources.items()) for name, resources in actors}
    assert reserved == {("cuda", ("GPU", 0.5)), ("cpu", ("CPU", 1.0)), ("worker",)}
