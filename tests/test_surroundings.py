"""The commands on a machine that is not as it should be. None may hang or leave a process."""

import json
import os
import shlex
import socket
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.command import TINYWATCH, by_stream, run, wait_until
from tests.media import numbered, pictures_of, write_video
from tinywatch.model.errors import TinywatchError
from tinywatch.pipeline.programs import find_program
from tinywatch.pipeline.reports.table import Table

ODD = "a b:c%d %20 'Ворота' 門"
FRAMES = 20
NOT_ROOT = "unshare", "--user", "--map-user=1000", "--map-group=1000"
AS_ROOT = ["--map-root-user"] if os.geteuid() else []


@pytest.fixture(autouse=True)
def _own_home_and_no_process_left(monkeypatch, tmp_path):
    redis = find_program("valkey-server", "valkey-server", "redis-server")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{redis.parent}")
    monkeypatch.setenv("TINYWATCH_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("STARTED_BY_TEST", mark := uuid.uuid4().hex)
    monkeypatch.chdir(tmp_path)
    yield

    def is_marked(process):
        with suppress(psutil.Error):
            return process.environ().get("STARTED_BY_TEST") == mark

    wait_until(lambda: not any(map(is_marked, psutil.process_iter())), 10)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "a.mp4", numbered(FRAMES))


@pytest.fixture
def detect(video, toy_file):
    return "detect", video, "--model", toy_file, "--min-score", "0.01", "--no-track"


def on_disk(folder, options, afterwards=":"):
    """A prefix that mounts a small disk at the folder, for the command and `afterwards` alone."""
    folder.mkdir(exist_ok=True)
    mount = f"mount -t tmpfs -o {options} none {shlex.quote(str(folder))}"
    script = f'{mount} || exit 99; "$@"; status=$?; {afterwards}; exit $status'
    return "unshare", "--mount", *AS_ROOT, "sh", "-c", script, "sh"


def assert_refused(result, *words):
    assert result.returncode in (1, 2), result.stderr
    (line,) = [one for one in result.stderr.splitlines() if one.startswith("error: ")]
    assert all(str(word) in line for word in words), line
    assert "Errno" not in line
    assert "Exception" not in result.stderr


def redirected(redirection, *args):
    """`$GONE` is a pipe that nobody reads."""
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing):
        prefix = "bash", "-c", f'exec "$@" {redirection.replace("$GONE", str(writing))}', "bash"
        environment = {key: one for key, one in os.environ.items() if key != "PYTHONUNBUFFERED"}
        return run(*args, prefix=prefix, pass_fds=[writing], env=environment)


@pytest.mark.parametrize("redirection", [">&$GONE", ">&-"])
def test_a_result_that_nobody_reads_ends_the_command_quietly(redirection):
    result = redirected(redirection, "token")
    assert (result.returncode, result.stderr) == (0, "")


def test_a_result_that_does_not_fit_is_an_error():
    assert_refused(redirected(">/dev/full", "token"), "No space left")


def test_a_table_that_does_not_fit_is_deleted():
    (path := Path("a.json")).symlink_to("/dev/full")
    with pytest.raises(TinywatchError, match=r"cannot write a\.json: No space left"):
        Table(path, "coco", ["red"]).close()
    assert not path.is_symlink()


def test_a_home_that_cannot_be_made_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TINYWATCH_HOME", str(tmp_path / "file" / "home"))
    assert_refused(run("serve"), tmp_path / "file", "TINYWATCH_HOME")


@pytest.mark.long
@pytest.mark.parametrize("redirection", [">&$GONE 2>&1", ">&- 2>&-"])
def test_every_command_bears_a_closed_pipe(redirection, redis_url, toy_file, detect, monkeypatch):
    monkeypatch.setenv("TINYWATCH_REDIS", redis_url)
    add = "streams", "add", "a", detect[1], "--model", toy_file
    for command in add, ("streams", "list"), ("scale", 1), ("redis-url",), ("--help",), detect:
        assert redirected(redirection, *command).returncode == 0, command


@pytest.mark.long
def test_a_job_goes_on_when_nobody_reads_its_progress(detect):
    assert redirected("2>&$GONE", *detect, "--out", "out.jsonl").returncode == 0
    assert len(Path("out.jsonl").read_text().splitlines()) == FRAMES


@pytest.mark.long
@pytest.mark.parametrize("depth", [1, 60])
def test_odd_and_long_paths_serve_a_user_who_is_not_root(depth, video, toy_file, monkeypatch):
    (folder := Path(*[ODD] * depth).absolute()).mkdir(parents=True)
    os.link(video, source := folder / f"{ODD}.mp4")
    os.link(toy_file, model := folder / ODD)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TINYWATCH_HOME", str(folder / "home"))
    with tempfile.TemporaryDirectory(prefix=" :%", dir="/tmp") as temp:
        monkeypatch.setenv("TMPDIR", temp if depth == 1 else str(folder))
        outputs = "--out", f"{ODD}.csv", "--annotate", f"out:{ODD}.mp4", "--events", f"{ODD}.jsonl"
        result = run("detect", source.name, "--model", model, *outputs, prefix=NOT_ROOT)
    assert result.returncode == 0, result.stderr
    assert len(pictures_of(folder / f"out:{ODD}.mp4")) == FRAMES

    monkeypatch.setenv("TMPDIR", str(folder))
    command = [*NOT_ROOT, TINYWATCH, "serve", "--port", "0", "--media", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as service:
        try:
            assert service.stdout.readline().startswith(b"Dashboard: ")
            result = run("streams", "add", "門", source.name, "--model", model, "--wait")
            assert f"finished, with {FRAMES} events" in result.stderr
            events = run("events", "--type", "detections", "--from-start", "--count", FRAMES)
            assert len(by_stream(events.stdout)["門"]) == FRAMES
            assert run("status").returncode == 0
        finally:
            service.terminate()
        assert b"Traceback" not in service.communicate()[1]
    assert service.returncode == 0


@pytest.mark.long
def test_a_read_only_home_stops_only_the_service(detect, tmp_path):
    read_only = on_disk(tmp_path / "home", "ro")
    assert len(run(*detect, prefix=read_only).stdout.splitlines()) == FRAMES
    assert_refused(run("serve", prefix=read_only), "Read-only", "TINYWATCH_HOME")
    assert_refused(run("token", prefix=read_only), "Read-only")
    assert_refused(run("status", prefix=read_only), "no service runs")


@pytest.mark.long
def test_what_a_user_may_not_touch_is_named(detect, tmp_path):
    (tmp_path / "home").mkdir(0o500)
    (tmp_path / "shut").mkdir(0)
    assert_refused(run("serve", prefix=NOT_ROOT), "Permission denied", "TINYWATCH_HOME")
    for options in ("--out", "shut/a"), ("--out", "home/a"), ("--config", "shut/a"), ("shut",):
        assert_refused(run(*detect, *options, prefix=NOT_ROOT), options[-1])


@pytest.mark.long
@pytest.mark.parametrize(
    "output", ["--out a.jsonl", "--out a.json --format coco", "--annotate a.mp4"]
)
def test_a_full_disk_leaves_nothing_half_written(output, detect, tmp_path):
    options = output.replace(" a.", " disk/a.").split()
    small = on_disk(tmp_path / "disk", "size=16k", "cp -r disk kept")
    assert_refused(run(*detect, *options, prefix=small), "No space left", "a.")
    assert not [*Path("kept").glob("*.mp4*")]
    for journal in Path("kept").glob("*.jsonl"):
        assert all(map(json.loads, journal.read_text().splitlines()))
    for table in Path("kept").glob("*.json"):
        assert len(json.loads(table.read_text())["images"]) < FRAMES
    if "--out" in options:
        Path("kept").replace("disk")
        assert run(*detect, *options, "--resume").returncode == 0
        text = Path(options[1]).read_text()
        assert len(json.loads(text)["images"] if "coco" in options else text.splitlines()) == FRAMES


@pytest.mark.long
@pytest.mark.parametrize("size", ["4k", "12k"])
def test_a_service_does_not_start_in_a_full_home(size, tmp_path):
    result = run("serve", "--port", 0, prefix=on_disk(tmp_path / "home", f"size={size}"))
    assert_refused(result, "No space left", tmp_path / "home")


@pytest.mark.long
def test_a_full_temporary_folder_is_named_and_left_empty(detect, monkeypatch):
    with tempfile.TemporaryDirectory(prefix="t", dir="/tmp") as temp:
        monkeypatch.setenv("TMPDIR", temp)
        small = on_disk(Path(temp), "size=64k", f"ls -A {temp} >left")
        assert_refused(run(*detect, prefix=small), temp, "TMPDIR")
    assert not Path("left").read_text()


@pytest.mark.long
def test_without_loopback_that_is_the_cause(detect):
    for command in ["serve"], detect:
        assert_refused(run(*command, prefix=["unshare", "--net", *AS_ROOT]), "loopback")


@pytest.mark.long
def test_a_taken_port_and_a_wrong_host_are_named():
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        assert_refused(run("serve", "--port", port), port, "in use")
    assert_refused(run("serve", "--host", "é" * 70), "no host")
