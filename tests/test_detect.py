"""`tinywatch detect` on files, with real Ray and Redis."""

import functools
import http.server
import json
import os
import shutil
import signal
import subprocess
import threading

import numpy as np
import pytest

from tests.command import by_stream, content, run, started, wait_until
from tests.media import pictures_of, repeat, write_turned, write_video
from tests.programs import redis_cli
from tests.sets import load
from tinywatch.app.demo import CAMERA_FRAMES, CAMERAS
from tinywatch.app.street import CLASSES
from tinywatch.model.decoding import Detections, Query
from tinywatch.model.engine import load_engine
from tinywatch.model.metrics import ap50
from tinywatch.model.saved import Model
from tinywatch.pipeline.frames import Scaler
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.store import connect
from tinywatch.pipeline.video import Video

AWKWARD = {
    "bbb_800x640_768kbps_30fps_avc_2b_firstpts_10_sec": (120, 800, 640),
    "bear-vp9-odd-dimensions": (30, 161, 121),
    "dolbyVision-hdr": (4, 720, 1280),
    "h265_bframes": (30, 854, 480),
    "iibbibb_editlist_videoonly": (12, 704, 576),
    "sample": (96, 960, 400),
    "sample_android_slow_motion": (7, 1280, 720),
    "sample_av1": (30, 1080, 720),
    "sample_empty_track": (30, 1080, 720),
    "sample_h264": (30, 854, 480),
    "sample_rotate_and_reflect": (30, 720, 1080),
}


def errors(result):
    return [line for line in result.stderr.splitlines() if line.startswith("error: ")]


def boxes(event):
    return np.array([one["box"] for one in event["detections"]]).reshape(-1, 4)


@pytest.fixture(scope="module")
def demo_events(street):
    return by_stream((street / "events.jsonl").read_text())


def test_the_demo_finds_the_people_and_cars_of_four_cameras(street, demo_events):
    assert set(demo_events) == set(CAMERAS)
    for name, events in demo_events.items():
        truths = [one.truth for one in load(street / f"{name}.mp4", classes=CLASSES).samples]
        assert len(truths) == CAMERA_FRAMES
        found = [
            Detections(
                boxes(event) / [640, 360, 640, 360],
                np.array([one["score"] for one in event["detections"]]),
                np.array([["person", "car"].index(one["label"]) for one in event["detections"]]),
            )
            for event in events
        ]
        assert ap50(found, truths, 2) > 0.6


def test_lazy_gives_the_same_boxes_and_says_which_are_carried_over(street, model, tmp_path):
    pictures = pictures_of(street / "north.mp4")[::40]
    video = write_video(tmp_path / "stills.mp4", [one for one in pictures for _ in range(9)])
    events = by_stream(run("detect", video, "--model", model, "--lazy").stdout)["stills"]
    assert [one["carried"] for one in events] == ([False] + [True] * 8) * len(pictures)
    assert any(one["detections"] for one in events)
    assert all(
        np.array_equal(boxes(one), boxes(events[n // 9 * 9])) for n, one in enumerate(events)
    )


def test_the_annotated_video_has_every_frame_with_its_own_boxes(street, demo_events):
    plain, drawn = pictures_of(street / "north.mp4"), pictures_of(street / "annotated-north.mp4")
    assert len(drawn) == len(plain)
    marked = []
    for event, before, after in zip(demo_events["north"], plain, drawn, strict=True):
        changed = np.abs(after.astype(int) - before).max(axis=2) > 30
        assert changed.mean() < 0.1
        for left, top, right, _ in boxes(event).astype(int):
            marked.append(changed[top : top + 2, left:right].any(axis=0).mean())
    assert np.mean(marked) > 0.9


def test_sixteen_files_give_each_frame_once_in_order_with_the_boxes_it_has_alone(
    street, model, tmp_path
):
    files = {}
    for number in range(16):
        pictures = pictures_of(street / f"{CAMERAS[number % 4]}.mp4")
        part = pictures[number * 10 : number * 13 + 20]
        files[f"cam{number}"] = write_video(tmp_path / f"cam{number}.mp4", part), len(part)
    result = run("detect", tmp_path, "--model", model, "--device", "cpu")
    assert result.returncode == 0

    loaded = Model.load(model)
    engine, streams = load_engine(loaded), by_stream(result.stdout)
    assert streams.keys() == files.keys()
    for name, (path, count) in files.items():
        assert [(one["seq"], one["frame"]) for one in streams[name]] == [
            (n, n) for n in range(count)
        ]
        with Video(Source.parse(path)) as video:
            for frame, event in zip(video.frames(), streams[name], strict=True):
                (alone,) = engine.detect([Scaler().picture(frame, loaded.spec.input_size)], Query())
                assert np.allclose(boxes(event), alone.boxes_xyxy * [640, 360, 640, 360], atol=0.06)
                scores = [one["score"] for one in event["detections"]]
                assert scores == pytest.approx(alone.scores.tolist(), abs=1e-4)


def test_more_files_than_run_at_once_all_finish(street, model, tmp_path):
    clip = write_video(tmp_path / "clip.mp4", pictures_of(street / "north.mp4")[:3])
    result = run("detect", *[clip] * 70, "--model", model)
    assert [len(events) for events in by_stream(result.stdout).values()] == [3] * 70


def test_video_as_devices_save_it(data, model):
    result = run("detect", data / "awkward", "--model", model)
    streams = by_stream(result.stdout)
    sizes = {name: (len(got), got[0]["width"], got[0]["height"]) for name, got in streams.items()}
    assert sizes == AWKWARD
    assert all(events[0]["pts_s"] == 0 for events in streams.values())
    assert errors(result) == [f"error: {data}/awkward/sample_audio_only.mp4: it has no video"]
    assert result.returncode == 1


def test_turned_and_mirrored_copies_give_the_originals_boxes(street, model, tmp_path):
    upright = pictures_of(street / "east.mp4")[::25]
    for degrees in (0, 90, 180, 270):
        for mirrored in (False, True):
            write_turned(tmp_path / f"{degrees}-{mirrored}.mp4", upright, degrees, mirrored)
    streams = by_stream(run("detect", tmp_path, "--model", model, "--min-score", 0.2).stdout)
    original = streams.pop("0-False")
    assert len(streams) == 7
    assert sum(len(event["detections"]) for event in original) > 20
    for events in streams.values():
        assert content(events) == content(original)


def test_bad_sources_get_a_line_each_and_the_others_finish(street, model, tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("hello\n" * 100)
    whole = (street / "north.mp4").read_bytes()
    (tmp_path / "cut.mp4").write_bytes(whole[: len(whole) // 2])
    bad = ["missing.mp4", "empty.mp4", "text.mp4", "cut.mp4"]
    result = run("detect", *bad, street / "east.mp4", "--model", model, cwd=tmp_path)
    streams = by_stream(result.stdout)
    assert len(streams["east"]) == CAMERA_FRAMES
    assert 50 < len(streams["cut"]) < CAMERA_FRAMES
    assert sorted(line.split(": ")[1] for line in errors(result)) == sorted(bad)
    assert "cut.mp4: the file is cut short" in result.stderr
    assert result.returncode == 1


def test_options_choose_frames_classes_and_scores(street, model, demo_events):
    # The demo trains by the clock, so its scores depend on the machine.
    boxes = (one for event in demo_events["west"][50:150:5] for one in event["detections"])
    least = np.median([one["score"] for one in boxes if one["label"] == "car"]).round(2)
    options = "--frames", "50:150", "--fps", 5, "--classes", "Car", "--min-score", least
    (events,) = by_stream(
        run("detect", street / "west.mp4", "--model", model, *options).stdout
    ).values()
    assert [(one["seq"], one["frame"]) for one in events] == [*enumerate(range(50, 150, 5))]
    found = [one for event in events for one in event["detections"]]
    assert {one["label"] for one in found} == {"car"}
    assert min(one["score"] for one in found) >= least


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--model", "nothing"], "cannot open the model nothing"),
        (["--classes", "persn"], "it has person"),
        (["--frames", "9:3"], "A < B"),
        (["--frames", "1-3"], "written A:B"),
        (["--fps", "0"], "above 0"),
        (["--min-score", "50"], "from 0 to 1"),
        (["--device", "gpu"], "auto, cpu, cuda"),
        (["--resume"], "--out"),
        (["--out", "footage.mp4"], "exists"),
        (["--out", "no/such/out.jsonl"], "no folder"),
        (["--annotate", "footage.mp4"], "did not write"),
        (["--annotate", "north.mp4"], "is a source"),
        (["--annotate", "out.avi"], ".mp4"),
        (["--redis", "localhost"], "redis://"),
        (["--redis", "redis://localhost?speed=1"], "options"),
    ],
)
def test_wrong_usage_is_one_line_and_loses_nothing(options, cause, street, model, tmp_path):
    shutil.copy(street / "north.mp4", tmp_path)
    (tmp_path / "footage.mp4").write_bytes(b"precious")
    result = run("detect", "north.mp4", "--model", model, *options, cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert cause in result.stderr
    assert (tmp_path / "footage.mp4").read_bytes() == b"precious"


def test_a_given_redis_holds_the_printed_events_and_a_second_run_leaves_them(
    street, model, redis_url
):
    command = "detect", street / "north.mp4", "--model", model, "--redis", redis_url
    first, second = run(*command), run(*command, "--frames", ":5")
    url = redis_url.replace("//:", "//default:")
    listing = [redis_cli(), "-u", url, "--raw", "XRANGE", "tinywatch:detections:north", "-", "+"]
    stored = subprocess.run(listing, capture_output=True, text=True).stdout.splitlines()[2::3]
    assert stored == first.stdout.splitlines()
    assert len(stored) == CAMERA_FRAMES
    assert list(by_stream(second.stdout)) == ["north-2"]


def test_a_file_waits_while_redis_is_full(street, model, redis_url, tmp_path):
    long = repeat(street / "north.mp4", tmp_path / "long.mp4", 8)
    out = tmp_path / "out.jsonl"
    with started("detect", long, "--model", model, "--redis", redis_url, "--out", out) as process:
        wait_until(lambda: out.exists() and out.stat().st_size)
        connect(redis_url).config_set("maxmemory", 1)
        assert any("Redis is full" in line for line in process.stderr)
        connect(redis_url).config_set("maxmemory", 0)
        assert process.wait() == 0
    assert [one["frame"] for one in by_stream(out.read_text())["long"]] == [*range(2000)]


@pytest.fixture(scope="module")
def uninterrupted(street, model, tmp_path_factory):
    long = repeat(street / "north.mp4", tmp_path_factory.mktemp("long") / "long.mp4", 12)
    command = "detect", street / "east.mp4", long, "--model", model, "--fps", 15
    return command, by_stream(run(*command).stdout)


@pytest.mark.parametrize("given_redis", [False, True])
def test_an_interrupted_job_resumes_to_the_same_events(
    given_redis, uninterrupted, redis_url, tmp_path
):
    command, expected = uninterrupted
    out = tmp_path / "out.jsonl"
    command += ("--out", out, "--resume", *(("--redis", redis_url) if given_redis else ()))
    for stop, lines in ((signal.SIGINT, 400), (signal.SIGKILL, 1100)):
        with started(*command) as process:
            wait_until(lambda n=lines: out.exists() and out.read_bytes().count(b"\n") > n)
            os.killpg(process.pid, stop)
            assert process.wait() == {signal.SIGINT: 130, signal.SIGKILL: -9}[stop]
    os.truncate(out, out.stat().st_size - 20)

    assert run(*command).returncode == 0
    resumed = by_stream(out.read_text())
    assert {name: content(events) for name, events in resumed.items()} == {
        name: content(events) for name, events in expected.items()
    }
    assert "already complete" in run(*command).stderr


def test_a_file_over_http_is_read_whole_and_once(street, model, demo_events):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=street)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        base = f"http://127.0.0.1:{server.server_port}"
        urls = f"{base}/south.mp4", f"{base}/no.mp4?key=secret", f"{base}/"
        result = run("detect", *urls, "--model", model)
        server.shutdown()
    assert content(map(json.loads, result.stdout.splitlines())) == content(demo_events["south"])
    assert len(errors(result)) == 2
    assert "404" in result.stderr
    assert "not a video" in result.stderr
    assert "secret" not in result.stderr
