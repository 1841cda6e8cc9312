"""Whatever is wrong with a file, the outcome is a result or one line that names the cause."""

import json
import os
from contextlib import contextmanager
from dataclasses import replace
from io import BytesIO
from random import Random

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests import sets
from tests.spoiling import VALUES, damage_file, damaged_bytes, rewritten
from tests.toy import SIZE
from tests.yolo import write_yolo
from tinywatch.model import checkpoint
from tinywatch.model.adapters.pth import read_weights
from tinywatch.model.bundle import bundled
from tinywatch.model.decoding import Query
from tinywatch.model.engine import load_engine
from tinywatch.model.errors import TinywatchError
from tinywatch.model.learning.lesson import Box, Lesson, View
from tinywatch.model.learning.scenes import unpack
from tinywatch.model.recipe import Recipe
from tinywatch.model.reference import open_model
from tinywatch.model.saved import from_bytes
from tinywatch.model.stills import read_still
from tinywatch.model.training import Trainer
from tinywatch.workers import evaluate

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:::PIL")
CPU = torch.device("cpu")
PICTURE = np.asarray(sets.noise(0, SIZE))


def fuzzed(examples):
    """TINYWATCH_FUZZ=100 tries a hundred times as many."""
    many = settings(max_examples=examples * int(os.environ.get("TINYWATCH_FUZZ", 1)))
    return lambda test: many(given(random=st.integers(0, 2**32).map(Random))(test))


@contextmanager
def may_be_refused():
    try:
        yield
    except TinywatchError as error:
        assert str(error).isprintable()
        assert len(str(error)) < 1000


@contextmanager
def one_damaged(paths, random):
    path = random.choice(sorted(paths))
    sound = path.read_bytes()
    damage_file(path, random)
    try:
        with may_be_refused():
            yield
    finally:
        path.write_bytes(sound)


def mot_stills(root):
    (root / "img1").mkdir(parents=True)
    for frame in range(1, 7):
        sets.noise(frame).save(root / f"img1/{frame:06}.jpg")
    sets.write(root / "gt/gt.txt", "".join(f"{n},1,{n},5,30.5,20,1,1,1\n" for n in range(1, 7)))


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    root = tmp_path_factory.mktemp("exports")
    for export in *sets.WITH_SPLITS, *sets.WITHOUT, mot_stills:
        export(root / export.__name__)
    return sorted(root.iterdir())


@fuzzed(100)
def test_damaged_labels(exports, random):
    root = random.choice(exports)
    files = [path for path in root.rglob("*.*") if path.suffix.lower() not in (".jpg", ".png")]
    suffix = random.choice(sorted({path.suffix for path in files}))
    with one_damaged([path for path in files if path.suffix == suffix], random):
        labelled = sets.load(root)
        assert "".join([*labelled.classes, *labelled.notes]).encode()
        for corners in (sample.truth.boxes_xyxy for sample in labelled.samples):
            assert ((corners >= 0) & (corners <= 1)).all()
            assert (corners[:, :2] < corners[:, 2:]).all()


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root = tmp_path_factory.mktemp("results")
    sets.label_studio_coco(root / "set")
    document = json.loads(sets.coco(sets.SHOTS[:3]))
    document["annotations"] = [one | {"score": 0.9} for one in document["annotations"]]
    sets.write(root / "named.json", json.dumps(document))
    sets.write(root / "bare.json", json.dumps(document["annotations"]))
    return root


@fuzzed(12)
def test_damaged_results(results, random):
    path = results / random.choice(["named.json", "bare.json"])
    with one_damaged([path], random):
        assert 0 <= evaluate(path, results / "set", report=results / "report").evaluation.ap <= 1


@fuzzed(150)
def test_damaged_pictures(random):
    kind = random.choice(["JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "AVIF"])
    exif, image = Image.Exif(), sets.noise(0, (16, 12))
    exif[0x0112], exif[0x010E], exif[0x011A] = 6, "a street", 72.0
    image.save(file := BytesIO(), kind, exif=exif.tobytes())
    with may_be_refused():
        content = damaged_bytes(file.getvalue(), random, within=400)
        assert read_still(BytesIO(content), SIZE).shape == PICTURE.shape


def assert_runs(model):
    (found,) = load_engine(model).detect([PICTURE], Query(0.01))
    assert ((found.boxes_xyxy >= 0) & (found.boxes_xyxy <= 1)).all()
    assert np.isfinite(found.scores).all()
    assert set(found.class_ids.tolist()) <= set(range(len(model.classes)))


@fuzzed(100)
def test_no_damage_to_a_file_of_ours_goes_unnoticed(exact, random):
    lesson = Lesson(View.of(PICTURE, "gate", 1, 2), (Box("red", (0, 0, 1, 1)),))
    sound, read = random.choice([(exact, from_bytes), (lesson, Lesson.from_bytes)])
    content = sound.to_bytes()
    with may_be_refused():
        opened = read(damaged_bytes(content, random, random.choice([None, 9000])))
        assert opened.to_bytes() == content


@fuzzed(25)
def test_wrongly_written_models(toy, exact, random):
    with may_be_refused():
        model = from_bytes(rewritten(replace(exact, min_scores=(0.3, 0.3)).to_bytes(), random))
        assert from_bytes(model.to_bytes()).spec == model.spec
        assert not len(unpack(model.history.scenes))
        if random.random() < 0.2:
            Trainer(Recipe(model.spec, SIZE), toy.data, CPU, earlier=model)
        assert_runs(model)
        assert bundled(model)


@pytest.fixture(scope="module")
def checkpointed(toy):
    trainer = Trainer(Recipe(toy.spec, SIZE, epochs=1), toy.data, CPU)
    next(trainer.steps())
    return checkpoint.save(trainer)


@fuzzed(10)
def test_damaged_checkpoints(toy, checkpointed, random):
    trainer = Trainer(Recipe(toy.spec, SIZE, epochs=1), toy.data, CPU)
    with may_be_refused():
        checkpoint.restore(
            trainer, damaged_bytes(checkpointed, random, random.choice([None, 9000]))
        )
        assert checkpoint.save(trainer) == checkpointed


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged")


@fuzzed(100)
def test_damaged_yolo_exports(folder, random):
    layout, dynamic = random.choice(["v5", "v8", "nms-free"]), random.random() < 0.5
    path, way = write_yolo(folder / "yolo.onnx", layout, dynamic=dynamic), random.random()
    if way < 0.3:
        graph = onnx.load(path)
        told = [*VALUES, [64.0, 96.0], [[64], 96], {0: "N/A"}, {0: "a", 1: "A"}, {5: "a", -1: "b"}]
        random.choice(graph.metadata_props).value = ascii(random.choice(told))
        onnx.save(graph, path)
    elif way < 0.8:
        content = path.read_bytes()
        order = random.choice([1, -1])  # the weights lie in the middle
        path.write_bytes(damaged_bytes(content[::order], random, 300)[::order])
    else:
        path = path.with_suffix("")
        path.write_bytes(rewritten(open_model(folder / "yolo.onnx").to_bytes(), random))
    with may_be_refused():
        assert_runs(open_model(path))


@fuzzed(150)
def test_damaged_published_weights(folder, random):
    state = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 1), torch.nn.BatchNorm2d(2)).state_dict()
    torch.save(
        state, path := folder / "a.pth", _use_new_zipfile_serialization=random.random() < 0.5
    )
    path.write_bytes(damaged_bytes(path.read_bytes(), random))
    with may_be_refused():
        assert all(one.nbytes <= path.stat().st_size for one in read_weights(path).values())


@pytest.fixture(scope="module")
def hub_folder(tmp_path_factory):
    from tests.test_adapters import write_yolos

    write_yolos(folder := tmp_path_factory.mktemp("hub"))
    return folder


@fuzzed(10)
def test_damaged_hub_folders(hub_folder, random):
    with one_damaged(hub_folder.iterdir(), random):
        assert_runs(open_model(f"hf:{hub_folder}"))
