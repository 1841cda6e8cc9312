"""What the commands start, whom they talk to, and what they leave behind."""

import ipaddress
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import safetensors.numpy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.command import by_stream, run, started, wait_until
from tests.media import repeat
from tests.programs import strace
from tinywatch.model.saved import Model
from tinywatch.pipeline.embedded_redis import free_port, tethered
from tinywatch.pipeline.scratch import scratch_folder
from tinywatch.workers.node import is_alive

# A network namespace with only loopback, so that an attempt to call out gets nowhere.
RAISE_LOOPBACK = (
    "import fcntl, os, socket, struct, sys;"
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 0x41));"
    "os.execv(sys.argv[1], sys.argv[1:])"
)
ISOLATED = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
ISOLATED += [sys.executable, "-c", RAISE_LOOPBACK]


@pytest.fixture(scope="module")
def long(street, tmp_path_factory):
    return repeat(street / "north.mp4", tmp_path_factory.mktemp("long") / "long.mp4", 12)


@pytest.fixture(scope="module")
def isolated():
    if subprocess.run([*ISOLATED, sys.executable, "-V"], capture_output=True).returncode:
        pytest.skip("this user may not make a network namespace")
    return ISOLATED


def training(street, *options):
    labels = "--labels", street / "training.gt.txt", "--classes", "person,car"
    return "train", street / "training.mp4", *labels, "--frames", "0:40", *options


def family(process):
    return psutil.Process(process.pid).children(recursive=True)


def named(process, part):
    return [child for child in family(process) if part in " ".join(child.cmdline())]


def scratch_of(process):
    return Path(named(process, "redis.conf")[0].cmdline()[-1]).parent


def assert_gone(processes):
    assert len(processes) > 5
    wait_until(lambda: not any(map(is_alive, processes)), 5)


def on_loopback(command, isolated, folder):
    """What it prints. It runs beside modules of the user's that have the names of our layers."""
    folder.mkdir()
    for name in ("model", "pipeline", "app", "workers"):
        (folder / f"{name}.py").write_text("raise SystemExit('the user\\'s own module ran')")
    trace = folder / "trace"
    calls = "trace=connect,bind,listen,sendto,sendmsg,sendmmsg"
    tracer = strace(), "-f", "--seccomp-bpf", "-qq", "-yy", "-s0", "-e", calls, "-o", trace
    result = run(*command, prefix=[*isolated, *tracer], cwd=folder)
    assert result.returncode == 0, result.stderr

    text = trace.read_text()
    addresses = re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', text)
    listening = re.findall(r"listen\(\d+<TCP(?:v6)?:\[(.*?)\]>", text)
    assert len(addresses) > 20
    assert len(listening) > 4
    addresses += [place.rpartition(":")[0].strip("[]") for place in listening]
    for address in set(addresses):
        assert ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback, address
    assert "htons(53)" not in text
    return result.stdout


def test_detect_stays_on_loopback(street, model, isolated, tmp_path):
    command = "detect", street / "north.mp4", "--model", model, "--frames", ":30"
    assert len(on_loopback(command, isolated, tmp_path / "own").splitlines()) == 30


@pytest.fixture
def own_temp(monkeypatch):
    """Any other test's start would clear a killed run's folder in the common one."""
    with tempfile.TemporaryDirectory(prefix="t", dir="/tmp") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)


@pytest.mark.parametrize(
    "ending", ["finish", "pipe", signal.SIGINT, signal.SIGTERM, signal.SIGKILL]
)
def test_detect_leaves_no_process_and_no_files(ending, long, model, own_temp):
    with started("detect", long, "--model", model) as process:
        process.stdout.readline()
        children, scratch = family(process), scratch_of(process)
        assert (scratch.parent, scratch.stat().st_mode & 0o077) == (own_temp, 0)
        if ending == "pipe":
            process.stdout.close()
        elif ending != "finish":
            (os.killpg if ending == signal.SIGINT else os.kill)(process.pid, ending)
        _, said = process.communicate()
    assert_gone(children)
    assert "Traceback" not in said
    assert process.returncode == {"finish": 0, "pipe": 0, signal.SIGKILL: -9}.get(ending, 130)
    if ending == signal.SIGKILL:
        assert scratch.exists()
        with scratch_folder():
            pass
    assert not scratch.exists()


def test_training_leaves_no_process_and_resumes_on_two_workers(street, model, isolated, tmp_path):
    command = training(street, "--out", tmp_path / "model", "--init", model, "--minutes", 0.25)
    saved = tmp_path / "model.run/checkpoint.safetensors"
    with started(*command) as process:
        wait_until(saved.exists)
        children = family(process)
        os.killpg(process.pid, signal.SIGINT)
        _, said = process.communicate()
    assert_gone(children)
    assert "Traceback" not in said
    assert "The same command with --resume goes on" in said
    assert [path.name for path in tmp_path.iterdir()] == ["model.run"]
    begun = json.loads(safetensors.numpy.load_file(saved)["manifest"].tobytes())["progress"][
        "points"
    ]
    assert begun

    assert "holds an unfinished run" in run(*command).stderr
    assert "was started with --seed 0" in run(*command, "--resume", "--seed", 1).stderr
    assert "other pictures or labels" in run(*command, "--resume", "--frames", "1:41").stderr
    resuming = *command, "--resume", "--workers", 2, "--json"
    result = json.loads(on_loopback(resuming, isolated, tmp_path / "own"))
    assert result["pictures"] == 4
    assert result["ap50"] > 0.5
    losses = Model.load(tmp_path / "model").history.losses
    assert [one.boxes for one in losses[: len(begun)]] == [one[2]["loss/boxes"] for one in begun]
    (events,) = (tmp_path / "model.run/tensorboard").iterdir()
    logged = EventAccumulator(str(events.parent)).Reload().Scalars("loss/boxes")
    assert [one.value for one in logged] == pytest.approx([one.boxes for one in losses])
    assert "no interrupted run" in run(*command, "--resume").stderr


def test_a_start_leaves_the_files_of_a_running_one():
    with scratch_folder() as first, scratch_folder() as second:
        assert first.exists()
        assert first != second


def test_a_killed_detector_costs_no_frame_and_nothing_spills(long, model):
    with started("detect", long, "--model", model) as process:
        lines = [process.stdout.readline()]
        named(process, "ray::DetectorActor")[0].kill()
        lines += [process.stdout.readline() for _ in range(2500)]
        scratch = scratch_of(process)
        assert not [path for path in scratch.glob("**/ray_spilled_objects*/*") if path.is_file()]
        lines += process.stdout
        assert process.wait() == 0
    assert [event["frame"] for event in by_stream("".join(lines))["long"]] == [*range(3000)]


def test_a_killed_stream_worker_is_reported(long, model):
    with started("detect", long, "--model", model) as process:
        process.stdout.readline()
        named(process, "ray::StreamWorkerActor")[0].kill()
        _, said = process.communicate()
    assert process.returncode == 1
    assert said.splitlines()[-1].startswith("error: a stream worker died")


def test_training_never_writes_over_a_file_unasked(street, model, tmp_path):
    notes = tmp_path / "notes"
    notes.write_text("precious")
    assert "add --overwrite" in run(*training(street, "--out", model)).stderr
    assert run(*training(street, "--out", notes, "--overwrite")).returncode == 2
    assert notes.read_text() == "precious"


def test_the_python_call_runs_twice_in_a_program_that_imported_ray_first(street, model, isolated):
    script = f"""
import os, ray
from tinywatch.workers import detect
before, folders, options = dict(os.environ), [], dict(frames=slice(0, 3), track=False)
for _ in range(2):
    with detect({str(street / "north.mp4")!r}, model={str(model)!r}, **options) as job:
        print(*(event.type for event in job), ray.nodes()[0]["NodeManagerAddress"])
        folders.append(ray.nodes()[0]["RayletSocketName"].partition("/r/")[0])
assert not any(map(os.path.exists, folders)), folders
assert all(os.environ.get(name) == before.get(name) for name in ("HOME", "RAY_AUTH_TOKEN"))
"""
    printed = subprocess.check_output([*isolated, sys.executable, "-c", script], text=True)
    line = "stream.online detections detections detections stream.finished 127.0.0.1"
    assert printed.splitlines() == [line] * 2


@contextmanager
def users_cluster():
    """`ray start`, on loopback and with the settings that keep it from calling out."""
    with scratch_folder() as folder:
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        shared = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled:",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": uuid.uuid4().hex,
        }
        port = free_port()
        command = [
            "env",
            *(f"{name}={value}" for name, value in (shared | {"HOME": folder}).items()),
            Path(sys.executable).with_name("ray"),
            *f"start --head --block --include-dashboard=false --port={port}".split(),
            *f"--temp-dir={folder} --object-store-memory={300 << 20}".split(),
        ]
        with tethered(command, folder / "ray.log"):
            wait_until(lambda: "Ray runtime started" in (folder / "ray.log").read_text())
            yield f"127.0.0.1:{port}", os.environ | shared


def test_detect_uses_a_given_ray_cluster(street, model):
    with users_cluster() as (address, env):
        video = street / "north.mp4"
        with started("detect", video, "--model", model, "--ray", address, env=env) as process:
            first = process.stdout.readline()
            assert not named(process, "raylet")
            assert len([first, *process.stdout]) == 250
            assert process.wait() == 0
        wrong = env | {"RAY_AUTH_TOKEN": "wrong"}
        refused = run("detect", video, "--model", model, "--ray", address, env=wrong)
        assert refused.returncode == 1
        # Ray's C++ core writes a line of its own first, whatever its log level.
        assert re.match(r"error: cannot join Ray .* token", refused.stderr.splitlines()[-1])


def test_an_absent_ray_or_redis_is_one_line(street, model):
    command, port = ("detect", street / "north.mp4", "--model", model), free_port()
    for option in (f"--ray=127.0.0.1:{port}", f"--redis=redis://:hunter2@127.0.0.1:{port}"):
        result = run(*command, option)
        assert (result.returncode, result.stderr.count("\n")) == (1, 1)
        assert "refused" in result.stderr
        assert "hunter2" not in result.stderr


RECORDED = """
from tinywatch.pipeline.scratch import scratch_folder
from tinywatch.workers.cluster import object_store_bytes, ray_cluster
with scratch_folder() as folder, ray_cluster(None, folder, object_store_bytes(1), trains=False):
    import ray
    print(ray._private.state.jobs())
"""


def test_ray_does_not_record_the_command_line():
    command = [sys.executable, "-c", RECORDED, "rtsp://admin:s3cret@camera/", b"not UTF-8: \xff"]
    jobs = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert ("'Entrypoint': 'tinywatch'" in jobs, "s3cret" in jobs) == (True, False)
