"""The manual's blocks run as they are written, on the demo's street and servers of the test's."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

import pytest
from PIL import Image

from tests.command import TINYWATCH
from tests.manual import BLOCKS, blocks, first_column, sections
from tests.media import pictures_of, write_video
from tests.receivers import Receiver
from tests.rig.clip import encode
from tests.service import Service
from tinywatch.model.saved import Model


class Example(NamedTuple):
    prints: str
    """A pattern for stdout and stderr together."""
    swap: tuple[str, str] = ("", "")
    """What is run otherwise than it is written, to be done in minutes."""
    shows: str | None = None
    """The block with its output, whose header has to be the real one."""
    endless: bool = False


EVENT, DETECTION = r'"detections":\[\{"label":"person"', r"Detection\(label="
CAMERA = {"first-camera#add-the-camera sh": Example(f"Added gate.*{EVENT}")}
NEXT_SEQ = "$(tinywatch events gate --type detections --count 1 | cut -d, -f3 | tr -dc 0-9)"
REPORTED = "until tinywatch status | grep -q LEARNING; do :; done"
TEACHER = "--teacher street --epochs 4"

# Each tour runs its blocks in order, in one folder.
TOURS = {
    "newcomer": {
        **CAMERA,
        "first-camera#add-the-camera sh 2": Example(
            r"\ngate +", shows="first-camera#add-the-camera text"
        ),
        "rules#zones-lines-and-masks sh": Example(r'"rule":"(path|entrance)".*poster'),
        "rules#zones-lines-and-masks sh 2": Example("Disarmed entrance\nArmed entrance"),
        "rules#the-picture-of-an-event sh": Example("Wrote crossing.jpg"),
        "rules#alerts sh": Example(r"HTTP 200 OK.*\nphone "),
        "api#the-http-api sh": Example(rf'"yard".*"path".*{EVENT}.*line\.crossed', endless=True),
        "python#the-client python": Example(DETECTION),
        "python#subscribing python": Example(f"\n24 .{DETECTION}"),
        "python#asyncio python": Example(DETECTION),
        "python#without-tinywatch python": Example("'label'", endless=True),
    },
    "python": {
        "python#detecting python": Example(DETECTION),
        "python#on-arrays python": Example(r"\[\[\s*0\."),
        "python#an-exported-model python": Example(r"\[\[\s*0\."),
    },
    "service": {
        "first-camera#try-it sh": Example("h264, 640×360"),
        "service#streams sh": Example(r"\nmonday +finished.*Removed"),
        "service#models sh": Example("gate@2.*gate@3"),
        "cameras#lazy-streams sh": Example(r'Updated gate.*"carried":'),
        "cluster#detectors sh": Example("no node has a free CPU|4 × cpu"),
    },
    "recordings": {
        "recordings#recordings sh": Example("Wrote boxes.mp4.*Wrote all.jsonl"),
        "recordings#counting sh": Example(
            r",path,(in|out),person,[1-9]",
            swap=("events.jsonl", "events.jsonl; cat counts.csv"),
            shows="recordings#counting text",
        ),
        "models#export sh": Example("gate.onnx"),
    },
    "training": {
        "train#training-on-labels sh": Example("cells.html", swap=("--minutes 10", "--epochs 1")),
        "train#scoring sh": Example(r"\nperson +\d+", shows="train#scoring text"),
        "models#anchors sh": Example("anchors.png"),
        "python#training-and-learning python": Example(r"Scores\("),
    },
    "learning-live": {
        **CAMERA,
        "service#models sh": Example("gate@2", swap=("tinywatch models rollback gate", "")),
        "learn#a-running-camera sh": Example(
            r"\ngate +",
            swap=("person", f"person --teacher street; {REPORTED}"),
            shows="learn#a-running-camera text",
        ),
        "learn#feedback sh": Example("Marked as false: person", swap=("4711", NEXT_SEQ)),
        "learn#versions sh": Example("gate@3"),
    },
    "learning": {
        "learn#from-recordings sh": Example(
            f"Gate +passed.*{EVENT}", swap=("monday.mp4", f"training.mp4 {TEACHER}")
        ),
    },
    "detect-learning": {
        "learn#from-recordings sh 2": Example(
            "Gate +passed.*Wrote events.jsonl",
            swap=("recordings/", "training.mp4 --model street --minutes 2"),
        ),
    },
}
IN_CI = "newcomer", "python"
WITH_A_SERVICE = "newcomer", "service", "learning-live"

BENCHMARKS = (
    *("beside-peers", "savings", "the-service", "http", "tracking", "a-cluster", "accuracy"),
    *("learning", "yolo", "training", "gpu", "timings"),
)
NOT_RUN = {
    "A drawing": [
        f"architecture#{part} text"
        for part in ("the-path-of-a-frame", "the-service", "training", "learning")
    ],
    "A benchmark, which takes minutes to hours and an idle machine": [
        *(f"performance#{part} sh" for part in BENCHMARKS),
        "sizing#what-a-camera-costs sh",
    ],
    "It needs Docker, systemd or Kubernetes; test_deploy runs the commands that those would": [
        *("deploy#images sh", "deploy#compose sh", "deploy#start sh", "deploy#kubernetes sh"),
    ],
    "It sets up a server as root": [
        "deploy#install sh",
        "deploy#install sh 2",
        "deploy#install text",
    ],
    "It installs the project; the fixture `street` runs the demo": [
        *("README#tinywatch sh", "README#tinywatch text"),
    ],
    "It is how the tours start their service": ["first-camera#start-the-service sh"],
    "It runs large published detectors, which test_adapters covers": [
        *("README#your-own-footage sh", "models#models sh"),
    ],
    "It needs several machines; test_cluster and test_train_cluster make some": [
        *("cluster#start-it sh", "cluster#detectors text", "cluster#draining-a-node sh"),
        "train#several-workers sh",
    ],
    "Its lines are alternatives that each train; test_sets, test_tiles and test_adapters do": [
        *("data#labelled-data sh", "models#small-objects sh"),
        "models#training-torchvisions-detectors sh",
    ],
    "Its cameras are not there; test_docs applies the file with no service": [
        *("configuration#configuration sh", "configuration#configuration text"),
        "configuration#a-spreadsheet-of-cameras sh",
    ],
    "It needs a Redis on the usual port; test_detect publishes to one": ["events#in-redis sh"],
    "test_cluster runs it": ["deploy#back-up sh"],
    "test_fence runs it": ["security#a-redis-user-for-subscribers text"],
    "test_sinks runs it": ["sinks#sinks py"],
    "test_docs loads it": [*blocks("yaml", "json", "csv")],
}


def test_every_block_is_run_or_has_a_reason():
    run = {name for tour in TOURS.values() for name in tour}
    run |= {one.shows for tour in TOURS.values() for one in tour.values() if one.shows}
    excused = {name for names in NOT_RUN.values() for name in names}
    assert run | excused == BLOCKS.keys()
    assert not run & excused


def lay_out(folder, street, pictures):
    """The files that the manual speaks of."""
    for name in "gate", "street":
        shutil.copy(street / "street", folder / name)
    replace(Model.load(folder / "gate"), min_scores=(0.4, 0.4)).save(folder / "retrained")
    write_video(folder / "gate.mp4", pictures[:25])
    (folder / "gate.gt.txt").write_text("".join(f"{n},1,50,50,30,60\n" for n in range(1, 21)))
    Image.fromarray(pictures[0]).save(folder / "gate.png")
    (folder / "rules.yaml").write_text(BLOCKS["rules#zones-lines-and-masks yaml"].text)
    (folder / "recordings").mkdir()
    for name, camera in {
        "monday": "north",
        "tuesday": "east",
        "training": "training",
        "recordings/20270102_101500": "north",
        "recordings/20270102_101510": "east",
    }.items():
        shutil.copy(street / f"{camera}.mp4", folder / f"{name}.mp4")
    (folder / "export" / "gt").mkdir(parents=True)
    shutil.copy(street / "north.mp4", folder / "export")
    shutil.copy(street / "north.gt.txt", folder / "export" / "gt" / "gt.txt")
    (folder / "export" / "gt" / "labels.txt").write_text("person\ncar\n")


@contextmanager
def served(folder, rtsp, pictures):
    """A service, and what stands for each of the manual's addresses.

    Its default model is the demo's, as the general detector would take seconds for a frame.
    """
    (config := folder / "defaults.yaml").write_text("defaults: {model: gate}")
    with (
        rtsp.publish("docs", encode(pictures, numbers=False)),
        Receiver() as receiver,
        Service(folder, "--config", config) as service,
    ):
        yield (
            service,
            {
                r"rtsp://(admin:secret@)?camera\.example/main": rtsp.url("docs"),
                r"https://receiver\.example": receiver.url,
                r"http://127\.0\.0\.1:8470/": service.dashboard.partition("#")[0],
                r"redis://localhost": service.url,
            },
        )


def run(name, example, folder, env, addresses):
    language, code = BLOCKS[name]
    assert example.swap[0] in code
    code = code.replace(*example.swap)
    for written, real in addresses.items():
        code = re.sub(written, real, code)
    assert not re.search(r"://(?![^/\s]*127\.0\.0\.1:)", code), "it would leave the machine"
    if re.search(r'--out gate |out="gate"', code):
        (folder / "gate").unlink()
    command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-uc", code]
    env = env | {"PATH": f"{TINYWATCH.parent}:{env['PATH']}"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    printed = ""
    with subprocess.Popen(command, cwd=folder, env=env, start_new_session=True, **pipes) as process:
        try:
            for line in process.stdout:
                printed += line
                if example.endless and re.search(example.prints, printed, re.DOTALL):
                    break
            else:
                assert process.wait() == 0, f"{name}\n{printed}"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert re.search(example.prints, printed, re.DOTALL), f"{name}\n{printed}"
    if example.shows:
        header = re.search(r"^([A-Z/ 0-9]+|[a-z_,]+)$", BLOCKS[example.shows].text, re.MULTILINE)
        assert header[0].split() in map(str.split, printed.splitlines()), f"{name}\n{printed}"


def assert_the_metrics_are_those_listed(service):
    with service.http() as http:
        text = http.get(http.base_url.join("/metrics")).text
    real = set(re.findall(r"^# TYPE tinywatch_(\w+)", text, re.MULTILINE))
    assert set(first_column(sections("monitoring")["metrics"])) == real


@pytest.mark.parametrize(
    "tour", [pytest.param(one, marks=[pytest.mark.long] * (one not in IN_CI)) for one in TOURS]
)
def test_a_tour_of_the_manual(tour, street, tmp_path, request):
    pictures = pictures_of(street / "north.mp4")
    lay_out(tmp_path, street, pictures)
    with ExitStack() as stack:
        service, addresses = None, {}
        if tour in WITH_A_SERVICE:
            rtsp = request.getfixturevalue("rtsp")
            # People cross a line soon, or else stand still, as a false alarm does.
            shown = pictures[:1] * 25 if tour == "learning-live" else pictures[::3]
            service, addresses = stack.enter_context(served(tmp_path, rtsp, shown))
        for name, example in TOURS[tour].items():
            run(name, example, tmp_path, service.env if service else dict(os.environ), addresses)
        if service:
            assert_the_metrics_are_those_listed(service)
