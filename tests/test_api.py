"""The HTTP API's guards and routes, on a real server and Redis."""

import io
import json
import logging
import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from fastapi.routing import iter_route_contexts
from PIL import Image

from tests.api import OPERATOR, VIEWER, api_alone, caller
from tests.command import run
from tests.media import number_of, numbered, write_video
from tests.servers import publish
from tests.toy import rectangles
from tinywatch.app.api.server import listen
from tinywatch.model.boxes import iou
from tinywatch.model.learning.lesson import Lesson, decode_jpeg
from tinywatch.model.learning.veto import vetoed
from tinywatch.pipeline import ObjectEvent, StreamEvent, history, keys
from tinywatch.pipeline.evidence.link import Link
from tinywatch.pipeline.learning.apprentice import vetoes_of
from tinywatch.pipeline.learning.records import read_marks
from tinywatch.pipeline.store import Commit, Position
from tinywatch.pipeline.watch.minutes import Minute
from tinywatch.pipeline.watch.rulebook import Rulebook

CAMERA = "rtsp://admin:s3cret@127.0.0.1:9/main?key=s3cret"
OPEN = {"/", "/static", "/healthz", "/readyz"}
RULES = {
    "zones": {"null": {"points": [[0, 0], [1, 0], [1, 1]], "dwell": "1m", "classes": ["red"]}},
    "lines": {"Tür.1": {"points": [[0.5, 0], [0.5, 1]], "names": {"left": "in"}}},
    "masks": {"007": [[0, 0], [0.00001, 0.5], [0.2, 0.3]]},
    "schedule": ["22:00-06:00"],
    "time_zone": "Europe/Berlin",
}


@pytest.fixture
def api(redis_url, toy_file, tmp_path):
    with api_alone(redis_url, tmp_path) as made:
        made.client.add_model(toy_file)
        made.client.add_stream("gate", CAMERA, model="toy")
        yield made


def ok(response):
    assert response.is_success, response.text
    return response.json() if response.content else None


def refused(response, status):
    assert response.status_code == status, response.text
    assert "s3cret" not in response.text
    return response.json()["detail"]


def crossing(number, stream="gate", **fields):
    frame = {"width": 128, "height": 96, "seq": number, "frame": number, "pts_s": 0}
    about = {"type": "line.crossed", "rule": "kerb", "label": "red", "box": (20, 20, 60, 60)}
    return ObjectEvent(stream=stream, track=number, score=0.9, **frame | about | fields)


def encoded(picture, kind, **options):
    Image.fromarray(picture).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def test_every_route_needs_a_token_and_every_writing_one_the_operators(api):
    routes = [(one.path, one.methods) for one in iter_route_contexts(api.app.routes)]
    assert {path for path, _ in routes} > OPEN | {"/metrics", "/api/v1/openapi.json"}
    revision, tried = api.store.redis.get(keys.REVISION), []
    nobody, stranger, viewer = (caller(api.address, one) for one in (None, OPERATOR[:-1], VIEWER))
    for path, methods in (one for one in routes if one[0] not in OPEN):
        url = api.address + re.sub(r"\{\w+\}", "gate", path[1:])
        for method in methods:
            for who in nobody, stranger:
                assert who.request(method, url, params={"token": OPERATOR}).status_code == 401
            with viewer.stream(method, url) as answer:
                assert (answer.status_code == 403) == (method not in ("GET", "HEAD")), path
                assert answer.status_code != 401
            tried.append(method)
    assert len(tried) > 35
    assert {*tried} >= {"GET", "POST", "PUT", "PATCH", "DELETE"}
    assert api.store.redis.get(keys.REVISION) == revision
    for path in "", "static/main.js", "healthz":
        assert nobody.get(api.address + path).status_code == 200
    for path in "static/%2e%2e/api/tokens.py", "static/%2e%2e/api/v1/streams":
        assert nobody.get(api.address + path).status_code == 404


def test_other_sites_cannot_call_it(api):
    own = api.address.removesuffix("/")
    for headers in (
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert "another site" in refused(api.http.delete("streams/gate", headers=headers), 403)
    for headers in (
        {"Origin": own},
        {"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"},
    ):
        ok(answer := api.http.get("streams/gate", headers=headers))
    assert not [
        name for name in answer.headers if name.startswith(("access-control", "set-cookie"))
    ]
    assert "frame-ancestors 'none'" in api.http.get(api.address).headers["content-security-policy"]


def test_a_body_past_the_limit_is_refused_however_it_is_sent(api):
    padded = json.dumps({"fps": 2}).encode().ljust(4 << 20)
    as_json = {"Content-Type": "application/json"}
    assert ok(api.http.patch("streams/gate", content=padded, headers=as_json))["fps"] == 2
    for content in padded + b" ", iter([padded, b" "]):
        assert "4 MB" in refused(
            api.http.patch("streams/gate", content=content, headers=as_json), 413
        )


def test_streams_are_the_same_records_as_the_clients(api):
    for number in range(5):
        body = {"name": f"Hof-{number}", "source": CAMERA, "model": "toy", "classes": ["red"]}
        assert ok(api.http.post("streams", json=body)) == {"streams": [body["name"]]}
    assert ok(api.http.patch("streams/Hof-1", json={"fps": 2, "classes": None}))["fps"] == 2
    ok(api.http.delete("streams/Hof-0"))
    listed = api.http.get("streams")
    assert "s3cret" not in listed.text
    assert ok(listed)["streams"] == [one.model_dump(mode="json") for one in api.client.streams()]
    page = ok(api.http.get("streams", params={"search": "hOF", "offset": 1, "limit": 2}))
    assert [one["name"] for one in page["streams"]] == ["Hof-2", "Hof-3"]
    assert (page["total"], page["states"]) == (4, {"waiting": 4})
    assert ok(api.http.get("streams?state=online"))["total"] == 0
    api.client.update_stream("Hof-2", fps=3)
    assert ok(api.http.get("streams/Hof-2"))["fps"] == 3


@pytest.mark.parametrize(
    ("changes", "status", "cause"),
    [
        ({"name": "gate", "fps": 1}, 409, "there is a stream gate"),
        ({"name": "<b>"}, 422, "a stream's name is"),
        ({"name": ".."}, 422, "a stream's name is"),
        ({"name": CAMERA}, 422, "a stream's name is"),
        ({"fsp": 1}, 422, "fsp: there is no such setting; there is fps"),
        ({"fps": CAMERA}, 422, "fps: must be a valid number"),
        ({"source": CAMERA.replace("rtsp", "ftp")}, 422, "a URL starts with"),
        ({"source": CAMERA.replace("://", ":/")}, 422, "there is no file"),
        ({"model": CAMERA}, 422, "the service has no model"),
        ({"zones": {"a": [[0, 0], [500, 0], [9, 9]]}}, 422, "zones.a.points: points are fractions"),
        ({"min_width": 0.5, "max_width": 0.1}, 422, "a least size must be below"),
    ],
)
def test_a_wrong_request_names_its_cause_and_no_password(api, changes, status, cause):
    body = {"name": "yard", "source": CAMERA, "model": "toy"} | changes
    assert cause in refused(api.http.post("streams", json=body), status)
    assert [one.name for one in api.client.streams()] == ["gate"]


def test_a_fault_of_ours_tells_its_place_and_no_more(api, monkeypatch, caplog):
    monkeypatch.setattr(api.backend.reader, "models", lambda: int(CAMERA))
    with caplog.at_level(logging.INFO, "tinywatch"):
        assert "ValueError in test_api.py" in refused(api.http.get("models"), 500)
    assert "s3cret" not in caplog.text
    assert "JSON object" in refused(api.http.post("streams", content=CAMERA), 422)
    assert "there is gate" in refused(api.http.get("streams/gaet"), 404)


def test_files_are_read_only_under_the_media_folders(api, tmp_path):
    inside = write_video(api.media / "in.mp4", numbered(40))
    outside = write_video(tmp_path / "media-2.mp4", numbered(10))
    (api.media / "mixed").mkdir()
    (link := api.media / "mixed" / "link.mp4").symlink_to(outside)
    causes = set()
    for path in outside, "../media-2.mp4", link, tmp_path / "none.mp4", link.parent, tmp_path:
        body = {"name": "file", "source": str(path), "model": "toy"}
        causes.add(refused(api.http.post("streams", json=body), 422))
        causes.add(refused(api.http.patch("streams/gate", json={"source": str(path)}), 422))
        assert not api.http.get("files/picture", params={"path": str(path)}).is_success
    assert len({one for one in causes if "is a folder" not in one}) == 1
    assert ok(api.http.get("files"))["videos"] == [str(inside)]

    ok(api.http.post("streams", json={"name": "file", "source": "in.mp4", "model": "toy"}))
    for route in "streams/file/picture?at=0.55", "files/picture?path=in.mp4&at=0.55":
        assert 12 < number_of(decode_jpeg(api.http.get(route).content)) <= 22
    inside.unlink()
    inside.symlink_to(outside)
    assert "become a link" in refused(api.http.get("streams/file/picture"), 409)

    api.client.add_stream("own", outside, model="toy")  # the operator's, so it can be tuned
    assert ok(api.http.patch("streams/own", json={"fps": 1}))["source"] == str(outside)
    api.backend.catalog.refresh()
    confined = {name: "source" in one.confined for name, one in api.backend.catalog.streams.items()}
    assert confined == {"gate": False, "file": True, "own": False}


def test_models_are_only_those_that_were_added(api, toy_file):
    (api.media / "other").write_bytes(toy_file.read_bytes())
    for model in str(toy_file), str(api.media / "other"), "hf:org/name", "torchvision:ssd300_vgg16":
        for changes in {"model": model}, {"teacher": model, "learn": True}, {"teacher": model}:
            assert "has no model" in refused(api.http.patch("streams/gate", json=changes), 422)
        assert "has no model" in refused(api.http.post("detect", params={"model": model}), 422)
    assert [one["name"] for one in ok(api.http.get("models"))] == ["toy"]


@pytest.mark.parametrize(
    "host", ["169.254.7.7", "2851997447", "0xa9fe0707", "[::ffff:169.254.7.7]", "[fe80::7%25lo]"]
)
def test_a_link_local_address_is_refused_however_it_is_written(api, host):
    for key in "source", "main_source":
        answer = api.http.patch("streams/gate", json={key: f"rtsp://a:s3cret@{host}:554/"})
        assert "link-local" in refused(answer, 422)


def test_rules_are_replaced_and_saved_as_a_file_for_detect(api, tmp_path):
    stored = ok(api.http.put("streams/gate/rules", json=RULES))
    assert stored == ok(api.http.get("streams/gate/rules"))
    assert stored == ok(api.http.put("streams/gate/rules", json=stored))
    for answer in api.http.get("streams/gate/rules.yaml"), api.http.post("rules.yaml", json=RULES):
        (tmp_path / "rules.yaml").write_bytes(answer.content)
        read = Rulebook.read(tmp_path / "rules.yaml").defaults.rules
        assert dict(read) == dict(api.client.stream("gate").rules)
    ok(api.http.post("streams/gate/disarm", params={"rule": "null"}))
    assert api.client.stream("gate").rules.zones["null"].armed is False
    left = ok(api.http.put("streams/gate/rules", json={"masks": RULES["masks"]}))
    assert left.keys() == {"masks", "schedule", "time_zone"}


def test_pages_of_history_hold_each_matching_event_once(api, monkeypatch):
    random = np.random.default_rng(0)
    events = [
        crossing(n, random.choice(["gate", "gate2", "é"]), label=random.choice(["red", "a b"]))
        for n in range(300)
    ]
    publish(api.store, "gate", 5, *events, StreamEvent(type="stream.online", stream="gate"))
    monkeypatch.setattr(history, "READ_COUNT", 7)
    monkeypatch.setattr(history, "MAX_SEARCHED", 21)

    def all_pages(**params):
        found, before = [], {}
        while True:
            page = ok(api.http.get("events", params=params | before | {"limit": 9}))
            found += page["events"]
            if not page["next"]:
                return found[::-1]
            before = {"before": page["next"]}

    assert [one["id"] for one in all_pages()][:-1] == [one.id for one in events]
    wanted = [one.id for one in events if one.stream != "gate2" and one.label == "a b"]
    assert [one["id"] for one in all_pages(stream="gate,é", label="A B", type="line.*")] == wanted
    assert [one["seq"] for one in all_pages(stream="gate", type="detections")] == [*range(5)]
    assert not all_pages(rule="other") + all_pages(until="2020-01-01T00:00Z")
    assert "one stream" in refused(api.http.get("events?type=detections"), 422)


def test_counts_add_up_by_interval_and_a_repeated_commit_adds_nothing(api):
    job = api.store.redis.hget(keys.state("gate"), "job").decode()
    claim, start = api.store.claim("gate", job, Position()), 30_000_000
    for number, later in enumerate([0, 0, 1, 14, 15], 1):
        minute = Minute(start=start + later, counts={"line.crossed kerb left red van": 2})
        for _ in range(2):
            api.store.commit([Commit(claim, number, [], Position(), True, minutes=[minute])])
    rows = ok(api.http.get("streams/gate/counts/history"))
    assert [
        (datetime.fromisoformat(one["start"]).timestamp() / 60, one["count"]) for one in rows
    ] == [
        (start, 8),
        (start + 15, 2),
    ]
    assert [rows[0][key] for key in ("rule", "direction", "label")] == ["kerb", "left", "red van"]
    since = datetime.fromtimestamp(60 * start + 90, UTC)
    assert [one.count for one in api.client.counts_over_time("gate", "1m", since)] == [2, 2, 2]
    api.client.remove_stream("gate")
    assert not api.store.redis.keys("*:gate")


@pytest.mark.parametrize("learns", [False, True])
def test_an_event_is_marked_false_by_its_snapshot(api, learns):
    api.client.update_stream("gate", learn=learns, teacher="toy", region=[0, 0, 0.75, 1])
    picture = np.full((384, 512, 3), 120, np.uint8)
    picture[80:240, 80:240] = 230, 30, 30
    event = crossing(0, snapshot="a" * 32 + ".jpg")
    publish(api.store, "gate", 1, event)
    route, body = f"streams/gate/marks/{event.id}", event.model_dump(mode="json")
    with Link(api.store) as link:
        link.put(event.snapshot, jpeg := encoded(picture, "JPEG"))
    assert api.http.get(f"evidence/{event.snapshot}").content == jpeg
    assert "not inside" in refused(api.http.put(route, json=body | {"box": [0, 0, 200, 9]}), 422)
    assert "no snapshot" in refused(api.http.put(route, json=body | {"snapshot": None}), 422)
    assert (
        ok(api.http.put(route, json=body))
        == ok(api.http.put(route, json=body))
        == {"learns": learns}
    )
    assert ok(api.http.get("events"))["marked"] == [event.id]

    (veto,) = vetoes_of([*read_marks(api.store.redis, "gate").values()])
    assert veto.shows_in(picture[::4, ::4])
    assert not veto.shows_in(np.full_like(picture, 120))
    lessons = [*map(Lesson.from_bytes, api.store.redis.lrange(keys.LESSONS, 0, -1))]
    assert len(lessons) == learns
    for lesson in lessons:
        assert vetoed(lesson, [veto], lambda: decode_jpeg(lessons[0].view.jpeg)).false_alarms
    ok(api.http.delete(route))
    assert ok(api.http.get("events"))["marked"] == []


def test_a_posted_picture_gets_its_boxes_upright(api):
    data = rectangles(12, seed=5)
    picture, truth = next(
        one for one in zip(data.pictures, data.truths, strict=True) if len(one[1].labels) == 2
    )
    large = picture.repeat(3, 0).repeat(3, 1)
    (turned := Image.Exif())[0x0112] = 6
    for content in encoded(large, "PNG"), encoded(np.rot90(large), "JPEG", exif=turned, quality=95):
        found = ok(api.http.post("detect?model=toy", content=content))
        assert (found["width"], found["height"], found["model"]) == (384, 288, "toy@1")
        boxes = np.array([one["box"] for one in found["detections"]]) / ([384, 288] * 2)
        assert all(iou(one, boxes).max() > 0.5 for one in truth.boxes_xyxy)
    assert not ok(api.http.post("detect?model=toy&min_score=1", content=content))["detections"]
    assert "no picture" in refused(api.http.post("detect?model=toy", content=b"text"), 422)
    wide = encoded(np.zeros((1, 20_000), np.uint8), "PNG")
    assert "limit of 16384" in refused(api.http.post("detect?model=toy", content=wide), 422)


def test_the_probes_and_metrics_follow_redis(api):
    def probes():
        return [api.http.get(api.address + one).json()["detail"] for one in ("healthz", "readyz")]

    assert probes() == ["ok", "the controller is not running"]
    api.store.redis.config_set("maxmemory", 1)
    assert probes() == ["ok", "Redis takes no events"]
    api.store.redis.shutdown(nosave=True)
    assert probes() == ["ok", "Redis is away"]
    assert "cannot reach Redis" in refused(api.http.get("streams"), 503)
    assert "tinywatch_redis_up 0" in api.http.get(api.address + "metrics").text
    api.backend.vitals.turned_s -= 1000
    assert probes() == ["the service hangs"] * 2


def test_a_port_that_is_taken_is_refused_if_it_was_named(redis_url, tmp_path, monkeypatch):
    monkeypatch.setenv("TINYWATCH_HOME", str(tmp_path))
    with listen("127.0.0.1", None) as first, listen("127.0.0.1", None) as second:
        assert first.getsockname() != second.getsockname()
        port = first.getsockname()[1]
        result = run("serve", "--redis", redis_url, "--port", port, "--log-format", "json")
    assert result.returncode == 1
    assert f"port {port}: Address already in use" in json.loads(result.stderr)["message"]
    token = run("token").stdout
    assert token == (tmp_path / "service/token").read_text() != run("token", "--renew").stdout
    assert (tmp_path / "service/token").stat().st_mode & 0o077 == 0


def test_schemathesis_finds_no_server_error(api, tmp_path):
    """Half of its names are those of a stream and a model that exist."""
    api.client.update_stream("gate", **RULES)
    publish(api.store, "gate", 3, crossing(1))
    (tmp_path / "schemathesis.toml").write_text(
        '[dictionaries.streams]\nvalues = ["gate"]\n[dictionaries.models]\nvalues = ["toy"]\n'
        '[parameters]\n"path.name" = {dictionary = "streams", probability = 0.7}\n'
        '"query.model" = "toy"\n"query.wait_s" = 0\n'
    )
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{api.address}api/v1/openapi.json",
    ]
    command += [
        "--header",
        f"Authorization: Bearer {OPERATOR}",
        "--seed",
        "1",
        "--max-examples",
        "15",
    ]
    command += ["--checks", "not_a_server_error,response_schema_conformance", "--phases", "fuzzing"]
    # The first two never end, the third says 503 here, and the last would remove the stream.
    for operation in "follow_events", "follow_previews", "readiness", "remove_stream":
        command += ["--exclude-operation-id", operation]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr
    assert int(re.search(r"(\d+) generated", done.stdout)[1]) > 300
