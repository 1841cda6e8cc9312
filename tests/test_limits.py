"""The stated limits from both sides, in processes whose memory and CPU time are capped."""

import json
import math
import subprocess
import sys
from pathlib import Path

import av
import pytest

from tests.api import api_alone
from tests.command import by_stream, run
from tinywatch.model.errors import UsageError
from tinywatch.pipeline.service.config import Config

ROOT = Path(__file__).parent.parent
CAMERA = "rtsp://127.0.0.1:9/"


def capped(memory_mb, cpu_s):
    return ["prlimit", f"--data={memory_mb << 20}", f"--cpu={cpu_s}"]


def run_module(name, folder, *args):
    command = [*capped(1024, 60), sys.executable, "-m", name, folder, *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


def circle(count):
    turns = (2 * math.pi * number / count for number in range(count))
    return [[0.5 + math.cos(one) / 2, 0.5 + math.sin(one) / 2] for one in turns]


@pytest.fixture
def api(redis_url, toy_file, tmp_path, monkeypatch):
    monkeypatch.setenv("TINYWATCH_REDIS", redis_url)
    with api_alone(redis_url, tmp_path) as made:
        made.client.add_model(toy_file)
        yield made


def test_no_settings_cost_more_than_their_size(tmp_path):
    assert run_module("tests.oversized", tmp_path) == "all were read or refused\n"


@pytest.mark.parametrize("count", [250, pytest.param(3000, marks=pytest.mark.long)])
def test_damaged_video_gives_frames_or_a_cause(count, tmp_path):
    outcomes = json.loads(run_module("tests.damage", tmp_path, count))
    assert sum(outcomes.values()) == count
    assert 0.2 < outcomes["read"] / count < 0.8


def refusal_by(way, api, folder, name, settings):
    """None if the stream was added."""
    if way == "client":
        try:
            api.client.add_stream(name, CAMERA, model="toy", **settings)
        except UsageError as error:
            return str(error)
        return None
    if way == "http":
        body = {"name": name, "source": CAMERA, "model": "toy", **settings}
        answer = api.http.post("streams", json=body)
        assert answer.status_code in (201, 422)
        return answer.json().get("detail")
    (rules := folder / "rules.yaml").write_text(json.dumps({"model": "toy", **settings}))
    result = run("streams", "add", name, CAMERA, "--rules", rules, prefix=capped(512, 20))
    assert result.returncode in (0, 2)
    return result.stderr if result.returncode else None


@pytest.mark.parametrize("way", ["client", "http", pytest.param("command", marks=pytest.mark.long)])
def test_a_name_and_a_zone_at_their_limits(way, api, tmp_path):
    for name in "", "門" * 65, "..":
        assert "1 to 64" in refusal_by(way, api, tmp_path, name, {})
    assert "limit of 256" in refusal_by(way, api, tmp_path, "a", {"zones": {"z": circle(257)}})
    for name in "a", "門" * 64:
        assert refusal_by(way, api, tmp_path, name, {"zones": {"z": circle(256)}}) is None
        assert len(api.http.get(f"streams/{name}/rules").json()["zones"]["z"]["points"]) == 256
    assert len(api.client.streams()) == 2


def test_numbers_and_text_that_json_allows_and_no_setting_can_hold(api):
    huge, headers = "9" * 400, {"Content-Type": "application/json"}
    for body in (
        f'{{"zones": {{"a": [[{huge}, 0], [1, 0], [1, 1]]}}}}',
        f'{{"region": [{huge}, 0, 1, 1]}}',
        '{"start": "%Y%m%d\\ud800"}',
        '{"fps": NaN}',
        json.dumps({"source": CAMERA + " " * 4_000_000 + "a"}),
    ):
        content = f'{{"name": "a", "source": "{CAMERA}", "model": "toy", {body[1:]}'
        assert api.http.post("streams", content=content, headers=headers).status_code == 422


def test_a_configuration_of_4_mb_is_read(tmp_path):
    (path := tmp_path / "c.yaml").write_text(f"streams: {{a: '{CAMERA}'}}".ljust(4 << 20))
    assert [*Config.read(path).streams] == ["a"]


@pytest.mark.long
def test_4_mb_of_streams_are_read_and_a_byte_more_is_not(api, tmp_path):
    line = f"  camera-{{:05}}: {{{{source: '{CAMERA}', fps: 2, zones: {{{{z: 0 0 1 0 1 1}}}}}}}}\n"
    text = "streams:\n" + "".join(map(line.format, range(50_000)))
    api.client.add_stream("camera-49999", CAMERA, model="toy")
    for size, status in (4 << 20, 0), ((4 << 20) + 1, 2):
        (path := tmp_path / "c.yaml").write_text(text.ljust(size))
        assert path.stat().st_size == size
        result = run("rules", "set", "camera-49999", path, prefix=capped(1536, 90))
        assert (result.returncode, "limit of 4 MB" in result.stderr) == (status, bool(status))


@pytest.mark.long
def test_a_sheet_of_ten_thousand_cameras(api, tmp_path):
    rows = "".join(f"c{number},{CAMERA}{number}\n" for number in range(10_000))
    (path := tmp_path / "s.csv").write_text(f"name,source\n{rows}")
    result = run("streams", "import", path, "--model", "toy", prefix=capped(512, 60))
    assert "Imported 10000 streams" in result.stderr


@pytest.mark.long
def test_videos_at_the_limits_of_side_and_area(api, toy_file):
    sizes = {"wide": (16_384, 16), "wider": (16_386, 16)}
    sizes |= {"large": (10_000, 7_000), "larger": (10_002, 7_000)}
    for name, (width, height) in sizes.items():
        with av.open(str(api.media / f"{name}.mkv"), "w") as container:
            stream = container.add_stream("mjpeg", 25, width=width, height=height)
            stream.pix_fmt, frame = "yuvj420p", av.VideoFrame(width, height, "yuvj420p")
            for plane in frame.planes:
                plane.update(bytes(plane.buffer_size))
            container.mux(stream.encode(frame) + stream.encode(None))
        answer = api.http.get("files/picture", params={"path": f"{name}.mkv"})
        assert "past the limit" in answer.text if name.endswith("er") else answer.is_success
    result = run("detect", api.media, "--model", toy_file, prefix=capped(4096, 60))
    found = {
        name: (one["width"], one["height"]) for name, (one,) in by_stream(result.stdout).items()
    }
    assert found == {name: sizes[name] for name in ("wide", "large")}
    assert (result.returncode, result.stderr.count("past the limit of 16384")) == (1, 2)
