"""`python -m tests.formats.make` adds the next folder of fixtures, as today's code stores them.

Run it after raising a format version. The earlier folders stay as they are.
"""

import json
import shutil
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import numpy as np

from tests.command import run, wait_until
from tests.formats.stored import FOLDER, VERSIONS, sure_boxes, trainer_of
from tests.media import repeat, write_video
from tests.receivers import Receiver
from tests.rig.clip import encode
from tests.rig.http import http_camera
from tests.scene import crossing
from tests.service import Service
from tests.toy import SIZE, rectangles
from tinywatch.model import checkpoint
from tinywatch.model.dataset import box_sizes
from tinywatch.model.export import to_models
from tinywatch.model.layout import FAST, Conv, Layout
from tinywatch.model.spec import ModelSpec
from tinywatch.workers.storage import RunFolder

WORK = Path("/tmp/formats")  # the state holds its files' paths
SLIM = Layout(((Conv(8, 4, 4), Conv(12, stride=2), Conv(12)), (Conv(12, stride=2),)), 1, 1, False)
RULES = {
    "zones": {"all": {"points": [[0, 0], [1, 0], [1, 1], [0, 1]], "dwell": "1s"}},
    "lines": {"middle": [[0.4, 0], [0.4, 1]]},
}
SECRETS = {
    "redis.url": "redis://:no-secret@127.0.0.1:20001",
    "token": "no-secret",
    "read-token": "no-secret-either",
}
HANDLED = 3


def train(folder):
    data = rectangles(128, seed=0)
    spec = ModelSpec.of(FAST, ("red", "blue"), SIZE, box_sizes(data.truths), SLIM)
    trainer = trainer_of(spec)
    assert [*trainer.steps()][-1].done == 1
    (folder / "checkpoint").write_bytes(checkpoint.save(trainer))
    RunFolder.of(folder / "model", None).keep_record({"settings": {}, "finished": True})
    _, model = to_models(spec, trainer.trained(), data.pictures[:32])
    (model := replace(model, min_scores=(0.5, 0.5))).save(folder / "model")
    model.save(WORK / "toy")
    replace(model, min_scores=(0.6, 0.6)).save(WORK / "stricter")
    return sure_boxes(model, rectangles(8, seed=1).pictures)


def detect(folder):
    write_video(WORK / "short.mp4", crossing(5))
    result = run("detect", "short.mp4", "--model", "toy", "--out", "events.jsonl", cwd=WORK)
    assert result.returncode == 0, result.stderr
    for name in "events.jsonl", ".events.jsonl.job":
        shutil.copy(WORK / name, folder)


def serve(folder):
    """Returns what it said and published while it ran."""
    large = [np.kron(one, np.ones((10, 10, 1), np.uint8)) for one in crossing(20)]
    long = repeat(write_video(WORK / "large.mp4", large), WORK / "long.mp4", 100)
    service = Service(WORK)
    (service.home / "service").mkdir()
    for name, text in SECRETS.items():
        (service.home / "service" / name).write_text(f"{text}\n")
    clip = encode(crossing(200), fps=10, gop=5, numbers=False)
    with http_camera(clip) as camera, Receiver() as hook, service, service.client() as client:
        client.add_model(WORK / "toy")
        client.add_model(WORK / "stricter", "toy")
        client.add_sink("hook", hook.url, types=["zone.entered"])
        client.add_stream("short", WORK / "short.mp4", model="toy@1")
        client.wait("short", 200)
        with client.subscribe("short", group="alerts", start="beginning") as inbox:
            events = [*islice(inbox, HANDLED)]
            inbox.acknowledge()
        client.add_stream("gate", camera.url, learn=True, teacher="toy", fps=2, **RULES)
        wait_until(lambda: [*service.home.glob("lessons/*/*/*.lesson")] and hook.taken(), 200)
        client.add_stream("long", long, model="toy", **RULES)
        wait_until(lambda: client.stream("long").events, 200)
        changes = client.history(limit=1000).events
        record = {
            "streams": {one.name: settings_of(one) for one in client.streams()},
            "models": [one.digest for one in client.models()],
            "handled": [one.model_dump(mode="json") for one in events],
            "changes": [[one.id, one.type] for one in changes],
        }
    unwanted = shutil.ignore_patterns("programs", "redis.log")
    shutil.copytree(service.home, folder / "home", ignore=unwanted)
    return record


def settings_of(stream):
    wanted = {"source", "fps", "learn", "teacher", "rules"}
    return stream.model_dump(mode="json", include=wanted, exclude_none=True)


if __name__ == "__main__":
    WORK.mkdir()
    try:
        (made := WORK / "made").mkdir()
        record = {"versions": VERSIONS, "boxes": train(made)}
        detect(made)
        record |= serve(made)
        lines = (f"{json.dumps(name)}: {json.dumps(part)}" for name, part in record.items())
        (made / "record.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
        shutil.move(made, next(FOLDER / str(n) for n in count(1) if not (FOLDER / str(n)).exists()))
    finally:
        shutil.rmtree(WORK)
