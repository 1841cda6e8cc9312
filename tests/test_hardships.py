"""A running service whose wall clock jumps, or whose disk fills."""

import ctypes
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.command import wait_until
from tests.media import repeat, write_video
from tests.receivers import Receiver
from tests.rig.clip import encode
from tests.rig.clock import Clock
from tests.scene import crossing
from tests.service import Service, recording
from tests.test_restarts import await_rewrite

pytestmark = pytest.mark.long

CLONE_NEWNS = 0x20000
HOUR_S = 3600


@pytest.fixture(scope="module")
def camera(rtsp):
    with rtsp.publish("hardships", encode(crossing(200, fps=25), numbers=False), checked=False):
        yield rtsp.url("hardships")


def test_a_clock_that_jumps_stops_no_camera_clip_or_sink(camera, toy_file, tmp_path):
    clock = Clock(tmp_path)
    with (
        Service(tmp_path, env=clock.env) as service,
        service.client() as client,
        recording(client) as got,
        Receiver() as receiver,
    ):
        client.add_stream("gate", camera, model=toy_file, clip=True, clip_after="1s")
        client.add_stream("pupil", camera, learn=True, teacher="toy")
        client.add_sink(
            "hook", receiver.url, streams=["gate"], types=["object.appeared"], format="picture"
        )

        def appeared():
            return [one for one in got.changes["gate"] if one.type == "object.appeared"]

        for shift_s in 0, -HOUR_S, 3 * HOUR_S, 0:
            before = len(appeared())
            clock.shift(shift_s)
            latest = got.next_detections("gate", 40)[-1]
            assert abs(latest.time.timestamp() - shift_s - time.time()) < 60
            assert len(appeared()) > before
            got.next_detections("pupil", 2)
            assert client.stream("gate").lag_s < 60
            for event in appeared()[before - 1 :]:
                assert client.evidence(event.clip) and client.evidence(event.snapshot)
            count = len(appeared())
            wait_until(lambda count=count: len(receiver.taken()) >= count - 1, 20)
            assert client.status().running
        assert [one.seq for one in got.detections["gate"]] == [*range(len(got.detections["gate"]))]
        assert "stream.offline" not in [one.type for one in got.states("gate")]
        assert client.sinks()[0].without_snapshot == 0


def test_on_a_full_disk_all_waits_says_why_and_goes_on_when_there_is_room(
    camera, toy_file, tmp_path
):
    once = write_video(tmp_path / "once.mp4", crossing(100))
    video = repeat(once, tmp_path / "file.mp4", 60)

    def on_a_small_disk():
        assert not ctypes.CDLL(None).unshare(CLONE_NEWNS)  # for this thread and what it starts
        (home := tmp_path / "home").mkdir()
        for line in "--make-rprivate /", f"-t tmpfs -o size=40m none {home}":
            subprocess.run(["mount", *line.split()], check=True)
        with Service(tmp_path) as service, service.client() as client:
            inbox = client.subscribe("file", group="reader", start="beginning")
            client.add_stream("gate", camera, model=toy_file)
            client.add_stream("file", video, model=toy_file)
            frames = [inbox.poll(60).frame]
            await_rewrite(service.url)
            with suppress(OSError), (home / "ballast").open("wb", 0) as ballast:
                while True:
                    ballast.write(bytes(4096))
            wait_until(lambda: "No space left" in service.said())
            told = service.run("status")
            assert "No space left" in told.stdout + told.stderr
            while event := inbox.poll(3):
                frames.append(event.frame)
            assert len(frames) < 6000
            (home / "ballast").unlink()
            while frames[-1] < 5999:
                frames.append(inbox.poll(60).frame)
            assert [*dict.fromkeys(frames)] == [*range(6000)]
            service.stop()
            service.start()
            assert client.stream("file").events == 6000
            assert client.subscribe("gate").poll(60)

    if os.geteuid():
        pytest.skip("a disk of its own needs root")
    with ThreadPoolExecutor(1) as thread:
        thread.submit(on_a_small_disk).result()
