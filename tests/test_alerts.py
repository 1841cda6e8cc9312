"""Rules, evidence and sinks in a running service, with real cameras that die."""

import io
import json
import time
from collections import Counter
from contextlib import ExitStack

import av
import numpy as np
import pytest
from PIL import Image

from tests.browser import played
from tests.command import wait_until
from tests.media import repeat, write_video
from tests.rig import proxy
from tests.rig.clip import encode
from tests.service import Service, recording
from tests.test_counting import LAP, SIZE, lap
from tests.toy import COLOURS

BAY = {"bay": {"points": [[0, 0.5], [1, 0.5], [1, 1], [0, 1]], "dwell": "2s"}}
LINE = (
    "lines:\n  kerb: {points: [[0.5, 0], [0.5, 0.5]], clip: true}\nclip_before: 1\nclip_after: 1\n"
)
OPENING = {"object.appeared": 1, "zone.entered": 1, "object.left": -1, "zone.exited": -1}


def scene():
    """A blue one is parked, and a red one passes every four seconds."""
    pictures = lap()
    for picture in pictures:
        picture[72:] = picture[0, 0]
        picture[88:128, 30:70] = COLOURS[2]
    return pictures


def of_parked(kept, stream):
    return [one.type for one in kept.changes[stream] if getattr(one, "label", "") == "blue"]


def unpaired(events):
    balance = Counter()
    for event in (one for one in events if one.type in OPENING):
        balance[event.track, event.rule] += OPENING[event.type]
        assert balance[event.track, event.rule] in (0, 1)
    return +balance


def test_events_come_with_evidence_and_stay_paired_whatever_dies(rtsp, toy_file, tmp_path):
    small = encode(scene(), fps=10, gop=10, numbers=False)
    large = [one.repeat(4, 0).repeat(4, 1) for one in scene()]
    (tmp_path / "rules.yaml").write_text(LINE)
    long = repeat(
        write_video(tmp_path / "lap.mp4", lap(), rate=10, qp="10"), tmp_path / "f.mp4", 100
    )
    with ExitStack() as stack:
        main = encode(large, fps=10, gop=10, numbers=False)
        stack.enter_context(rtsp.publish("small", small))
        stack.enter_context(rtsp.publish("main", main))
        way = stack.enter_context(proxy.faulty_proxy(rtsp.port))
        service = stack.enter_context(Service(tmp_path))
        client = stack.enter_context(service.client())
        kept = stack.enter_context(recording(client))
        urls = {"gate": rtsp.url("small"), "dies": rtsp.url("small", way.port)}
        for name, url in urls.items():
            client.add_stream(name, url, model=toy_file, zones=BAY)
        client.update_stream("gate", main_source=rtsp.url("main"))
        stayed = ["object.appeared", "zone.entered", "zone.dwell"]
        wait_until(lambda: all(of_parked(kept, name) == stayed for name in urls))
        assert client.counts("gate").zones == {"bay": {"blue": 1}}
        dwelt = kept.next_change("dies", "zone.dwell", 0)
        assert Image.open(io.BytesIO(client.evidence(dwelt.snapshot))).size == SIZE
        way.fault = proxy.STALL

        assert (
            service.run("streams", "update", "gate", "--rules", tmp_path / "rules.yaml").returncode
            == 0
        )
        crossed = kept.next_change("gate", "line.crossed", time.time() + 1)
        assert of_parked(kept, "gate") == [*stayed, "zone.exited"]
        snapshot = np.asarray(Image.open(io.BytesIO(client.evidence(crossed.snapshot))))
        assert snapshot.shape == (4 * SIZE.height, 4 * SIZE.width, 3)
        left, top, right, bottom = crossed.box
        seen = snapshot[round(2 * (top + bottom)), round(2 * (left + right))]
        assert seen.tolist() == pytest.approx(COLOURS[1], abs=12)
        assert service.run("evidence", crossed.clip, "--out", tmp_path / "clip.mp4").returncode == 0
        with av.open(str(tmp_path / "clip.mp4")) as clip:
            assert 19 <= len([*clip.decode(video=0)]) <= 32
        shown = json.loads(service.run("rules", "show", "gate", "--json").stdout)
        assert shown["counts"]["lines"]["kerb"]["right"]["red"] >= 1

        assert kept.next_change("dies", "zone.exited", 0).cause == "its camera is offline"
        client.update_stream("gate", zones=BAY)
        wait_until(lambda: of_parked(kept, "gate").count("zone.dwell") == 2)
        before = of_parked(kept, "gate")
        client.add_stream("file", long, model=toy_file, lines={"kerb": [[0.5, 0], [0.5, 1]]})
        wait_until(lambda: client.stream("file").events > LAP)
        for worker in service.named("ray::StreamWorker"):
            worker.kill()
        assert client.stream("file").events < 100 * LAP
        client.wait("file", 120)
        assert client.counts("file").lines == {
            "kerb": {"right": {"red": 100}, "left": {"blue": 100}}
        }
        kept.next_detections("gate", 3)
        assert of_parked(kept, "gate") == before
        assert client.evidence(crossed.snapshot)

        client.remove_stream("gate")
        kept.next_change("gate", "stream.removed", 0)
        kept.next_change("file", "stream.finished", 0)
    assert of_parked(kept, "gate") == [*before, "zone.exited", "object.left"]
    assert kept.changes["gate"][-2].cause == "its stream was removed"
    assert not any(unpaired(kept.changes[name]) for name in ("gate", "dies", "file"))
    assert Counter(one.type for one in kept.changes["file"])["line.crossed"] == 200
    assert "s3cret" not in service.said()
    (result,) = played((tmp_path / "clip.mp4").read_bytes())
    assert (result["error"], result["width"]) == (None, 4 * SIZE.width)
