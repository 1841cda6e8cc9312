"""The limits from both sides, awkward paths, and disks that take nothing."""

import json
import os
import resource
import struct
import subprocess
import sys
import zlib
from contextlib import contextmanager
from dataclasses import replace
from io import BytesIO
from itertools import count

import numpy as np
import pytest
from PIL import Image

from tests import sets
from tests.toy import rectangles, write_set
from tests.yolo import write_yolo
from tinywatch.app.train import show_evaluated
from tinywatch.model.decoding import Query
from tinywatch.model.engine import load_engine
from tinywatch.model.errors import TinywatchError, UsageError
from tinywatch.model.layout import Size
from tinywatch.model.reference import open_model
from tinywatch.model.saved import MAX_MODEL_MB
from tinywatch.model.stills import read_still
from tinywatch.workers import evaluate, export, learn, study_anchors, train
from tinywatch.workers.storage import CHECKPOINT, RunFolder

AWKWARD = ["a b:c%41#d?日本", os.fsdecode(b"caf\xe9")]


def png_claiming(width, height):
    Image.new("1", (1, 1)).save(file := BytesIO(), "PNG")
    content = bytearray(file.getvalue())
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return BytesIO(content)


@pytest.mark.parametrize("size", [(16_384, 2), (2, 16_384), (10_000, 7000)])
def test_a_picture_at_the_limit_is_read(size):
    Image.new("L", size, 200).save(file := BytesIO(), "JPEG")
    assert (read_still(file, Size(8, 8)) == 200).all()


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    "size", [(16_385, 1), (1, 16_385), (10_000, 7001), (10_000, 10_000), (2**31 - 1, 2**31 - 1)]
)
def test_a_picture_past_the_limit_is_refused_by_its_header(size):
    with pytest.raises(UsageError, match=r"past the limit of .*70 megapixels"):
        read_still(png_claiming(*size))


def test_a_report_shows_a_miss_as_wide_as_the_widest_picture(toy_file, tmp_path):
    Image.new("RGB", (16_384, 40)).save(tmp_path / "strip.png")
    sets.write(tmp_path / "labels.csv", "strip.png,red,0,0,16384,40")
    assert evaluate(toy_file, tmp_path, report=tmp_path / "report").evaluation.misses
    assert "base64" in (tmp_path / "report").read_text()


@pytest.mark.parametrize("cells", [299, 300, 301, 400])
def test_an_adapter_keeps_300_boxes_and_counts_the_rest(cells, tmp_path):
    engine = load_engine(open_model(write_yolo(tmp_path / "a.onnx", "v8", width=160, height=160)))
    red = (np.arange(400) < cells).reshape(20, 20, 1).repeat(8, 0).repeat(8, 1)
    (found,) = engine.detect([red * np.uint8([255, 0, 0])], Query())
    assert (len(found.scores), found.cut) == (min(cells, 300), max(0, cells - 300))


def test_a_model_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.truncate((MAX_MODEL_MB << 20) + 1)
    with pytest.raises(UsageError, match="larger than the limit of 256 MB"):
        open_model(tmp_path / "large")


def test_a_model_of_ours_is_never_taken_for_another_kind(exact, tmp_path):
    names = ("a" * 8 * n for n in count(1))
    contents = (replace(exact, weights={name: np.zeros(1, "f4")}).to_bytes() for name in names)
    content = next(one for one in contents if one.startswith(b"\x80"))  # as a pickle does
    (tmp_path / "best.pt").write_bytes(content)
    assert open_model(tmp_path / "best.pt").spec == exact.spec
    with pytest.raises(UsageError, match="would be taken for a YOLO export"):
        train(tmp_path, out=tmp_path / "best.onnx")


@pytest.mark.parametrize("name", AWKWARD, ids=["marks", "latin-1"])
def test_any_path_will_do(name, toy_file, tmp_path, capfd):
    folder = write_set(tmp_path / name, rectangles(8, 0))
    show_evaluated(evaluate(toy_file, folder, report=folder / name), as_json=True)
    assert json.loads(capfd.readouterr().out)["ap50"] > 0.8
    study_anchors(folder, out=folder / f"{name}.png")
    export(toy_file, longest := folder / f"{'x' * 250}.onnx")
    assert longest.exists()
    (run := RunFolder.of(folder / name, None)).write(CHECKPOINT, b"state")
    assert (run.names(), run.read(CHECKPOINT), run.read("other")) == ([CHECKPOINT], b"state", None)
    run.remove()
    assert run.record() is None


@contextmanager
def room_for(size):
    """As on a full disk, a write past so many bytes fails."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_is_found_before_the_work_and_keeps_the_old_file(toy_file, tmp_path):
    for job in train, learn:
        with pytest.raises(UsageError, match="takes up to 16 MB"), room_for(2 << 20):
            job("unread.mp4", out=tmp_path / "model")
    (old := tmp_path / "old.onnx").write_text("old")
    with pytest.raises(TinywatchError, match="cannot write"), room_for(1000):
        export(toy_file, old, overwrite=True)
    assert {path: path.read_text() for path in tmp_path.iterdir()} == {old: "old"}


@pytest.mark.long
def test_training_outlasts_a_jumping_clock_and_a_job_that_is_slow_to_end(tmp_path):
    folder = write_set(tmp_path / AWKWARD[1], rectangles(30, 0))
    script = f"""
import sys, time
from tinywatch.workers import train

def hurry(_):
    sys.modules["tinywatch.workers.train_job"].STOP_S = 0.01

folder, now, time.time = {str(folder)!a}, time.time, lambda: now() + 3600
print(train(folder, out=folder + "/model", minutes=0.1, workers=2, on_step=hurry).epochs)
"""
    said = subprocess.check_output([sys.executable, "-c", script], stderr=subprocess.STDOUT)
    assert float(said) > 0
    assert open_model(folder / "model").classes == ("blue", "red")
