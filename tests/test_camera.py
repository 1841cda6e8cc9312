"""`tinywatch detect` on a real RTSP server."""

import json
import os
import signal
from itertools import islice

import numpy as np

from tests.command import run, started
from tests.media import pictures_of
from tests.rig.clip import encode
from tests.test_processes import scratch_of


def test_a_camera_is_sampled_through_an_outage_until_ctrl_c(street, model, rtsp, tmp_path):
    clip = encode(pictures_of(street / "north.mp4"), numbers=False)
    url = rtsp.url("outage")
    with started("detect", url, "--model", model, "--annotate", tmp_path / "live.mp4") as process:
        assert any("is offline" in line for line in process.stderr)
        with rtsp.publish("outage", clip):
            lines = list(islice(process.stdout, 15))
        assert any("the stream ended" in line for line in process.stderr)
        with rtsp.publish("outage", clip):
            lines += islice(process.stdout, 15)
            logs = b"".join(p.read_bytes() for p in scratch_of(process).rglob("*") if p.is_file())
            os.killpg(process.pid, signal.SIGINT)
            lines += process.stdout
            said = process.stderr.read()
    assert process.returncode == 0
    events = [json.loads(line) for line in lines]
    assert [event["seq"] for event in events] == [*range(len(events))]
    assert np.median(np.diff([event["pts_s"] for event in events])).round(2) == 0.2
    assert sum(event["frame"] == 0 for event in events) == 2
    assert np.mean([len(event["detections"]) for event in events]) > 3
    assert len(pictures_of(tmp_path / "live.mp4")) >= len(events)
    assert "Stopped" in said
    assert "s3cret" not in said + "".join(lines) + logs.decode(errors="replace")


def test_a_wrong_password_is_tried_no_more_and_not_shown(model, rtsp):
    port = rtsp.port
    result = run("detect", rtsp.url("cam", login="viewer:wr0ng"), "--model", model)
    assert result.returncode == 1
    assert f"error: rtsp://127.0.0.1:{port}: it refused the user name or password" in result.stderr
    assert "wr0ng" not in result.stderr
