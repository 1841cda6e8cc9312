"""The manual's examples run as they are written."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.media import pictures_of, write_video
from tests.rig.clip import encode
from tests.service import Service
from tinywatch.pipeline import Client
from tinywatch.pipeline.service.catalog import Catalog
from tinywatch.pipeline.service.config import Config
from tinywatch.pipeline.service.merge import apply
from tinywatch.pipeline.store import Store

DOCS = Path(__file__).parent.parent / "docs"
FINDINGS = r"Detection\(label=|Scores\(|\[\[\s*0\.|'label'"


def examples(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in sorted(set(DOCS.glob("*.md")) - {DOCS / "client.md"})
    for number, code in enumerate(examples(page))
}


@pytest.fixture
def pictures(street, tmp_path):
    pictures = pictures_of(street / "north.mp4")[:25]
    write_video(tmp_path / "gate.mp4", pictures)
    return pictures


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.long] * ("train(" in EXAMPLES[n])) for n in EXAMPLES],
)
def test_an_example_runs_and_prints(name, pictures, model, tmp_path):
    code = EXAMPLES[name]
    Image.fromarray(pictures[0]).save(tmp_path / "gate.png")
    (tmp_path / "gate.gt.txt").write_text("".join(f"{n},1,50,50,30,60\n" for n in range(1, 21)))
    if "train(" not in code:
        shutil.copy(model, tmp_path / "gate")
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert re.search(FINDINGS, printed)


def test_the_clients_examples_run_and_print(pictures, model, rtsp, tmp_path):
    shutil.copy(model, tmp_path / "gate")
    with rtsp.publish("docs", encode(pictures, numbers=False)), Service(tmp_path) as service:
        for example in examples(DOCS / "client.md"):
            code = example.replace("rtsp://camera.example/main", rtsp.url("docs"))
            command = [sys.executable, "-uc", code.replace("redis://localhost", service.url)]
            options = {"stdout": subprocess.PIPE, "text": True, "cwd": tmp_path, "env": service.env}
            with subprocess.Popen(command, **options) as process:
                assert re.search(FINDINGS, process.stdout.readline())
                if "while True" in code:
                    process.kill()
                else:
                    process.communicate()
                    assert process.returncode == 0


def test_the_configuration_and_the_spreadsheet_are_accepted(
    model, redis_url, tmp_path, monkeypatch
):
    """No service runs on this Redis, so nothing connects to their addresses."""
    monkeypatch.setenv("GATE_PASSWORD", "secret")
    (tmp_path / "models").mkdir()
    shutil.copy(model, tmp_path / "models" / "street")
    for language in "yaml", "csv":
        (tmp_path / language).write_text(*examples(DOCS / "configuration.md", language))
    apply(Config.read(tmp_path / "yaml"), Catalog(Store(redis_url)))
    with Client(redis_url) as client:
        assert client.import_streams(tmp_path / "csv", update=True) == ["gate", "yard"]
        assert [(one.fps, one.min_score) for one in client.streams()] == [(2, 0.6), (2, None)]
