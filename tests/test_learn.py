"""`learn` and `detect --learn`, with the toy model as the teacher."""

import json

import numpy as np
import pytest
import torch

from tests import sets
from tests.command import by_stream, run
from tests.media import write_video
from tests.rig.clip import encode, number_in, stamp
from tests.scene import crossing
from tests.toy import SIZE
from tinywatch.model.errors import UsageError
from tinywatch.model.export import to_models
from tinywatch.model.layout import MOBILENET
from tinywatch.model.learning.coco_export import write_coco
from tinywatch.model.learning.lesson import Box, Lesson, View, decode_jpeg
from tinywatch.model.metrics import ap50
from tinywatch.model.recipe import Recipe
from tinywatch.model.saved import Model, from_bytes
from tinywatch.model.selection import detect_all
from tinywatch.model.spec import ModelSpec
from tinywatch.model.training import fit
from tinywatch.pipeline.learning import library
from tinywatch.pipeline.plan import list_tasks, name_tasks
from tinywatch.workers import learn


@pytest.mark.long
def test_detect_learns_from_all_its_files_and_then_runs(toy_file, tmp_path):
    for seed, name in enumerate(["east", "west"]):
        write_video(tmp_path / f"{name}.mp4", crossing(600, seed=seed, fps=25))
    command = "detect", ".", "--learn", "--model", toy_file, "--minutes", "0.9", "--out", "events"
    result = run(*command, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "Gate        passed" in result.stderr
    assert set(Model.load(tmp_path / "events.model").classes) == {"red", "blue"}
    streams = by_stream((tmp_path / "events").read_text())
    events = [*streams["east"], *streams["west"]]
    assert {one["model"] for one in events} == {"events.model"}
    assert np.mean([len(one["detections"]) == 2 for one in events]) > 0.85
    assert len(events) == 1200
    assert "already complete" in run(*command, "--resume", cwd=tmp_path).stderr


def test_a_class_that_the_footage_lacks_is_not_passed_off_as_learned(toy_file, tmp_path):
    write_video(tmp_path / "floor.mp4", crossing(50, labels=()))
    command = "learn", "floor.mp4", "gone.mp4", "--teacher", toy_file, "--classes", "RED", "--json"
    result = run(*command, cwd=tmp_path)
    assert result.returncode == 3, result.stderr
    assert "error: gone.mp4: No such file" in result.stderr
    assert "more footage of red is needed" in json.loads(result.stdout)["problems"][-1]
    assert [path.name for path in tmp_path.iterdir()] == ["floor.mp4"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"classes": ["reed"]}, "no class 'reed'; it has red"),
        ({"minutes": 0.1}, "at least"),
        ({"arch": "ssd300"}, "--arch is"),
        ({"out": "a.mp4", "overwrite": True}, "not a tinywatch model"),
        ({"export": "."}, "new or empty folder"),
    ],
)
def test_wrong_usage_is_refused_before_any_work(options, cause, toy_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.mp4").write_text("footage")
    with pytest.raises(UsageError, match=cause):
        learn("a.mp4", **{"out": "student", "teacher": toy_file} | options)


@pytest.mark.parametrize("seeks", [False, True])
def test_a_long_file_gives_a_bounded_number_of_bursts_from_all_over(seeks, tmp_path, monkeypatch):
    monkeypatch.setattr(library, "MAX_VIEWS", 24)
    monkeypatch.setattr(library, "SEEK_FROM_FRAMES", 30 if seeks else 1000)
    pictures = [stamp(np.zeros((48, 80, 3), np.uint8), number) for number in range(1000)]
    (tmp_path / "long.nut").write_bytes(encode(pictures, numbers=False).content)
    name_tasks(tasks := list_tasks([tmp_path / "long.nut"], None), None)
    with library.Library(tasks, slice(100, 900)) as read:
        assert not read.await_files()
    frames = [view.frame for view in read.reels[0].views]
    assert frames == [number_in(decode_jpeg(view.jpeg)) for view in read.reels[0].views]
    assert 12 <= len(frames) <= 24
    assert 100 <= frames[0] < 150 < 750 < frames[-1] < 900
    assert np.median(np.diff(frames)) <= 4
    assert (read.reels[0].stream.counts.received == 0) == seeks


def test_exported_labels_say_what_they_are_and_can_be_trained_on(tmp_path):
    boxes = (
        Box("red", (0, 0, 0.5, 0.5), 0.9, True),
        Box("red", (0.5, 0.5, 1, 1), 0.4),
        Box("dog", ()),
    )
    pictures = crossing(12, fps=1)
    taught = [Lesson(View.of(one, "gate", n, n), boxes) for n, one in enumerate(pictures)]
    write_coco(tmp_path, {"train": taught[:9], "val": taught[9:]}, ["red"], "toy")
    labelled = sets.load(tmp_path)
    assert [len(labelled.splits[split]) for split in ("train", "val")] == [9, 3]
    truth, expected = labelled.samples[0].truth, taught[0].sample(["red"], to_train=True).truth
    assert truth.labels.tolist() == expected.labels.tolist()
    np.testing.assert_allclose(truth.boxes_xyxy, expected.boxes_xyxy)
    assert "model-labelled by toy" in (tmp_path / "annotations/instances_val.json").read_text()


def test_the_imagenet_backbone_trains_and_serves(toy):
    torch.set_num_threads(1)
    spec = ModelSpec.of(MOBILENET, toy.spec.classes, SIZE, np.float32([[0.22, 0.3]]))
    network = fit(Recipe(spec, SIZE, epochs=6), toy.data, torch.device("cpu"))
    for model in to_models(spec, network, toy.data.pictures[:16]):
        found = detect_all(from_bytes(model.to_bytes()), toy.unseen.pictures)
        assert ap50(found, toy.unseen.truths, 2) > 0.8
