"""One running service, as an operator meets it in Chromium and as Prometheus does."""

import base64
import json
import re
import shutil
import subprocess
import time
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import httpx2 as httpx
import numpy as np
import pytest
import yaml
from playwright.sync_api import expect

from tests.api import messages
from tests.browser import chromium
from tests.command import wait_until
from tests.deployed import ROOT
from tests.media import write_video
from tests.rig.clip import encode
from tests.service import Service
from tests.test_counting import lap
from tests.toy import COLOURS
from tinywatch.model.learning.lesson import decode_jpeg
from tinywatch.model.saved import Model
from tinywatch.pipeline import keys
from tinywatch.pipeline.embedded_redis import free_port, tethered
from tinywatch.pipeline.store import Store
from tinywatch.pipeline.watch.rulebook import Rulebook

MARKUP = "<img src=x onerror=alert(1)>"
MONITORING = ROOT / "deploy/monitoring"


@pytest.fixture(scope="module")
def camera(rtsp):
    with rtsp.publish("laps", encode(lap(), fps=10, gop=5, numbers=False)):
        yield rtsp.url("laps")


@pytest.fixture(scope="module")
def service(tmp_path_factory, toy_file):
    folder, toy = tmp_path_factory.mktemp("dashboard"), Model.load(toy_file)
    replace(toy, spec=replace(toy.spec, classes=(MARKUP, "blue"))).save(folder / "toy")
    (folder / "media").mkdir()
    write_video(folder / "media" / f"{MARKUP}.mp4", lap(), rate=10)
    (folder / "tinywatch.yaml").write_text("media: media\nport: 0\ndefaults: {model: ./toy}\n")
    with Service(folder, "--config", folder / "tinywatch.yaml", "--log-format", "json") as service:
        yield service
    logged = [json.loads(line) for line in service.said().splitlines()[1:]]
    assert logged[-1]["message"] == "Stopped"
    assert not [one for one in logged if one["level"] == "error" or "s3cret" in one["message"]]


@pytest.fixture
def client(service):
    with service.client() as client:
        yield client
        if names := [one.name for one in client.streams()]:
            client.remove_stream(*names)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, service):
    """It may raise no error, open no alert, and ask nothing of another address."""
    expect.set_options(timeout=20_000)
    surprises, own = [], service.dashboard.partition("#")[0]
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", surprises.append)
        page.on("dialog", lambda one: (surprises.append(one.message), one.dismiss()))
        page.on("request", lambda one: own[:-1] in one.url or surprises.append(one.url))
        yield page
    assert not surprises


def prometheus(program="prometheus"):
    return shutil.which(program) or pytest.skip(f"{program} is not on PATH")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def click_at(page, x, y):
    box = page.locator(".sketch").bounding_box()
    page.mouse.click(box["x"] + x * box["width"], box["y"] + y * box["height"])


def test_an_operator_does_the_whole_job(page, service, client, camera):
    client.scale(1)
    page.goto(service.dashboard)
    expect(page.get_by_text("No cameras yet")).to_be_visible()
    assert "token" not in page.url
    press(page, "Add camera")
    page.get_by_label("Name").fill(MARKUP)
    page.get_by_label("Address").fill("rtsp://admin:s3cret@127.0.0.1:9/")
    press(page, "Add")
    expect(page.locator("dialog").get_by_role("alert")).to_contain_text("letters, digits")
    page.get_by_label("Name").fill("tür")
    press(page, "Add")
    expect(page.locator(".stage")).to_contain_text("Connection refused")
    press(page, "Settings")
    page.get_by_label("New address").fill(camera)
    press(page, "Save")
    picture = page.locator(".stage canvas")
    expect(picture).to_have_attribute("aria-label", re.compile(f"2 objects: .*{re.escape(MARKUP)}"))
    assert "s3cret" not in page.content()

    press(page, "Draw line")
    click_at(page, 0.5, 0.02)
    click_at(page, 0.5, 0.55)
    page.get_by_label("Name").fill("the kerb")
    press(page, "Save rules")
    expect(page.locator(".view").get_by_role("alert")).to_contain_text("such as the-kerb")
    page.get_by_label("Name").fill("kerb")
    page.get_by_label("Keep a clip").check()
    client.update_stream("tür", masks={"meanwhile": [[0, 0], [0.01, 0], [0, 0.01]]}, clip_after=0.5)
    expect(page.locator(".rule")).to_have_count(2)
    press(page, "Save rules")
    expect(page.locator(".rule").first).to_contain_text("1 right")
    assert [*client.stream("tür").rules.masks] == ["meanwhile"]
    line = np.array(client.stream("tür").rules.lines["kerb"].points)
    assert line == pytest.approx(np.array([[0.5, 0.02], [0.5, 0.55]]), abs=0.005)
    page.get_by_label("What is counted").select_option("Crossing kerb")
    expect(page.locator(".legend")).to_contain_text("right")

    page.get_by_role("link", name="Events", exact=True).click()
    page.get_by_label("Kind").select_option("line.crossed")
    card = page.locator(".event").last
    expect(card).to_contain_text(f"{MARKUP} crossed kerb, right")
    expect(card.locator("canvas")).to_have_attribute("aria-label", f"1 object: {MARKUP}")
    card.get_by_role("button", name="Not this").click()
    expect(card).to_contain_text("Undo")
    crossings = client.history(types="line.crossed")
    assert crossings.marked == [crossings.events[-1].id]
    page.reload()
    expect(card).to_contain_text("Undo")
    page.locator(".thumb", has_text="Clip").last.click()  # the first may precede a keyframe
    press(page, "Play clip")
    wait_until(lambda: page.locator("video").evaluate("video => video.currentTime"), 20)
    page.keyboard.press("Escape")
    page.locator("h1").click()  # nothing moves under the pointer or the focus
    expect(page.locator(".event").nth(len(crossings.events))).to_be_visible()  # by itself

    page.get_by_role("link", name="Cluster").click()
    expect(page.locator(".figure").first).to_contain_text("1 of 1")
    page.get_by_label("Detectors", exact=True).fill("2")
    press(page, "Apply")
    expect(page.locator(".figure").first).to_contain_text("2 of 2")
    expect(page.locator("table", has_text="Network")).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0

    page.set_viewport_size({"width": 360, "height": 740})
    for place in "cameras", "camera/tür", "events", "cluster", "files":
        page.evaluate("place => { location.hash = `#/${place}` }", place)
        expect(page).to_have_title(re.compile(place.rpartition("/")[2], re.IGNORECASE))
        page.wait_for_timeout(300)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, place

    page.evaluate("location.hash = '#/camera/tür'")
    page.get_by_role("button", name="Disarm").press("Enter")
    expect(page.get_by_role("button", name="Arm", exact=True)).to_be_focused()
    client.remove_stream("tür")
    expect(page.locator("main")).to_contain_text("There is no stream")
    page.get_by_role("link", name="Events", exact=True).click()
    expect(card).to_be_visible()
    page.context.set_offline(True)
    expect(page.locator(".banner")).to_contain_text("does not answer")


def test_rules_are_drawn_on_a_file_by_keyboard_and_saved_or_used(page, service, client, tmp_path):
    page.goto(service.dashboard)
    page.get_by_role("link", name="Files").press("Enter")
    page.get_by_role("link", name=MARKUP).press("Enter")
    expect(page.locator(".stage canvas")).to_have_attribute("aria-label", "A picture")
    page.get_by_role("button", name="Draw zone").press("Enter")
    for key in (
        "Space",
        "Shift+ArrowRight",
        "Space",
        "Shift+ArrowDown",
        "Space",
        "Enter",
        "Tab",
        "ArrowUp",
    ):
        page.keyboard.press(key)
    with page.expect_download() as download:
        page.get_by_role("button", name="YAML").press("Enter")
    download.value.save_as(tmp_path / "rules.yaml")
    zones = Rulebook.read(tmp_path / "rules.yaml").defaults.zones
    assert zones["zone-1"].points == ((0.5, 0.49), (0.6, 0.5), (0.6, 0.6))
    press(page, "Detect here…")
    page.locator("dialog").get_by_label("Name").fill("lap")
    press(page, "Add")
    expect(page.locator(".pill")).to_have_text("finished")
    assert client.stream("lap").rules.zones == zones


def test_a_viewer_signs_in_and_searches_and_pages_and_has_no_controls(
    page, service, client, tmp_path
):
    rows = (f"cam-{number:02},rtsp://127.0.0.1:9/" for number in range(20))
    (tmp_path / "cameras.csv").write_text("\n".join(["name,source", *rows]))
    client.import_streams(tmp_path / "cameras.csv")
    page.goto(service.dashboard.partition("#")[0])
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not this service's token")
    page.get_by_label("Token").fill(service.run("token", "--read-only").stdout.strip())
    page.keyboard.press("Enter")
    expect(page.locator(".tile")).to_have_count(16)
    press(page, "Next")
    expect(page.locator(".tile")).to_have_count(4)
    page.keyboard.type("/M-07")
    expect(page.locator(".tile")).to_have_text([re.compile("Connection refused.*cam-07")])
    page.locator(".tile").click()
    expect(page.locator(".note")).to_contain_text("Connection refused")
    assert not page.get_by_role("button", name=re.compile("Add|Draw|Settings|Disarm")).count()


def test_previews_have_their_own_boxes_and_are_made_only_while_watched(
    service, client, camera, rtsp
):
    def connections():
        (worker,) = service.named("ray::StreamWorker")
        return [one for one in worker.net_connections() if one.raddr[1:] == (rtsp.port,)]

    def published():
        stats = Store(service.url).redis.info("commandstats")
        return stats.get("cmdstat_publish", {}).get("calls")

    wait_until(lambda: not connections())
    client.add_stream("gate", camera, fps=10, snapshot=False)
    wait_until(lambda: client.stream("gate").events)
    before, boxes = connections(), 0
    with service.http() as http:
        with http.stream("GET", "previews", params={"stream": "gate", "size": "large"}) as response:
            for _, preview in islice(messages(response), 25):
                picture = decode_jpeg(base64.b64decode(preview["jpeg_base64"])).astype(int)
                for found in preview["event"]["detections"]:
                    # They move 6 pixels a frame, so another frame's box would be off by that.
                    colour = COLOURS[2 if found["label"] == "blue" else 1]
                    _, columns = np.nonzero((abs(picture - colour) < 40).all(axis=2))
                    assert np.mean(found["box"][::2]) == pytest.approx(columns.mean(), abs=4)
                    boxes += 1
            assert connections() == before != []
        assert boxes > 10
        wait_until(
            lambda: not Store(service.url).redis.pubsub_channels(keys.previews(0, "*", "*")), 5
        )
        time.sleep(0.6)
        count, events = published(), client.stream("gate").events
        wait_until(lambda: client.stream("gate").events > events + 5)
        assert published() == count

        client.scale(0)
        wait_until(lambda: http.get(http.base_url.join("/readyz")).status_code == 503)
        wait_until(lambda: client.stream("gate").state == "waiting")
        assert "there is no detector" in http.get("streams/gate/picture").json()["detail"]
        client.scale(1)
        wait_until(lambda: client.stream("gate").state == "online")
        assert http.get(http.base_url.join("/readyz")).status_code == 200
        assert decode_jpeg(http.get("streams/gate/picture").content).shape == lap()[0].shape


def test_prometheus_answers_every_panel_and_knows_every_alerts_metric(
    service, client, camera, tmp_path
):
    client.add_stream("gate", camera, learn=True, teacher="toy")
    client.add_sink("hook", "http://127.0.0.1:9/", types=["stream.failed"])
    shutil.copy(MONITORING / "alerts.yaml", tmp_path)
    (tmp_path / "read-token").write_text(service.run("token", "--read-only").stdout)
    target = re.search("//(.*?)/", service.dashboard)[1]
    config = (MONITORING / "prometheus.yaml").read_text().replace("127.0.0.1:8470", target)
    (tmp_path / "prometheus.yaml").write_text(config.replace("15s", "500ms"))
    address = f"127.0.0.1:{free_port()}"
    command = [prometheus(), f"--web.listen-address={address}", "--config.file=prometheus.yaml"]
    command += [f"--storage.tsdb.path={tmp_path / 'data'}"]  # Debian's default outlasts the test

    def answer(query):
        query = query.replace("$stream", ".*").replace("$__rate_interval", "1m")
        with suppress(httpx.ConnectError, json.JSONDecodeError):
            reply = httpx.get(
                f"http://{address}/api/v1/query", params={"query": query}, trust_env=False
            )
            return reply.json()["data"]["result"]

    with tethered(command, tmp_path / "log"):
        panels = json.loads((MONITORING / "grafana.json").read_text())["panels"]
        queries = [target["expr"] for panel in panels for target in panel["targets"]]
        for query in (one for one in queries if "agreement" not in one):  # that takes ten audits
            wait_until(lambda query=query: answer(query), 30)
        (total,) = answer('tinywatch_stage_seconds_sum{stage="total"}')
        (parts,) = answer('sum(tinywatch_stage_seconds_sum{stage!="total"})')
        assert float(parts["value"][1]) == pytest.approx(float(total["value"][1]), rel=0.05)
    with service.http() as http:
        text = http.get(http.base_url.join("/metrics")).text
    client.remove_sink("hook")
    subprocess.run([prometheus("promtool"), "check", "metrics"], input=text, text=True, check=True)
    names = set(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE))
    used = re.findall(r"tinywatch_\w+", f"{queries} {(MONITORING / 'alerts.yaml').read_text()}")
    assert {re.sub("_(bucket|sum|count)$", "", one) for one in used} <= names
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert not [one for one in names if f"`{one.removeprefix('tinywatch_')}`" not in manual]


def test_the_alerts_fire_for_faults_and_not_without(tmp_path):
    def series(ill):
        source = "url" if ill else "file"
        return {
            'up{job="tinywatch"}': f"{int(not ill)}+0x60",
            "tinywatch_detectors_ready": f"{2 - ill}+0x60",
            "tinywatch_detectors_wanted": "2+0x60",
            f'tinywatch_stream_state{{state="waiting",source="{source}"}}': "1+0x60",
            f'tinywatch_stream_state{{state="{"degraded" if ill else "finished"}"}}': "1+0x60",
            f'tinywatch_sink_state{{state="{"retrying" if ill else "ok"}"}}': "1+0x60",
            "tinywatch_stream_reconnects_total": f"0+{ill}x60",
            "tinywatch_stream_dropped_evidence_total": f"0+{ill}x60",
            'tinywatch_stream_dropped_frames_total{cause="overload"}': f"0+{1 + 30 * ill}x60",
            "tinywatch_stream_published_frames_total": "0+300x60",
            'tinywatch_stage_seconds_bucket{stage="total",le="1.0"}': f"0+{300 - 30 * ill}x60",
            'tinywatch_stage_seconds_bucket{stage="total",le="2.5"}': "0+300x60",
            'tinywatch_stage_seconds_bucket{stage="total",le="+Inf"}': "0+300x60",
            "tinywatch_stream_agreement_ratio": f"{0.5 if ill else 0.9}+0x60",
            "tinywatch_redis_used_bytes": f"{80 + 19 * ill}+0x60",
            "tinywatch_redis_limit_bytes": "100+0x60",
        }

    (group,) = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"]
    firing = 'count(count by (alertname) (ALERTS{alertstate="firing"})) or vector(0)'
    cases = [
        {
            "interval": "1m",
            "input_series": [{"series": name, "values": one} for name, one in series(ill).items()],
            "promql_expr_test": [
                {
                    "expr": firing,
                    "eval_time": "50m",
                    "exp_samples": [{"value": ill * len(group["rules"])}],
                }
            ],
        }
        for ill in (0, 1)
    ]
    trial = {"rule_files": [str(MONITORING / "alerts.yaml")], "tests": cases}
    (tmp_path / "trial.yaml").write_text(json.dumps(trial))
    subprocess.run([prometheus("promtool"), "test", "rules", tmp_path / "trial.yaml"], check=True)
