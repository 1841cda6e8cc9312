import json
import pickle
import subprocess
import sys
from dataclasses import replace
from itertools import cycle, product

import numpy as np
import onnx
import pytest
import safetensors.numpy

from tests.toy import assert_finds_the_same, eager
from tinywatch.model import export
from tinywatch.model.bundle import bundled
from tinywatch.model.cpu_engine import open_session
from tinywatch.model.dataset import IGNORED, Truth
from tinywatch.model.decoding import Detections, Query
from tinywatch.model.engine import load_engine
from tinywatch.model.errors import UsageError
from tinywatch.model.metrics import SCORING, ap50
from tinywatch.model.names import class_ids
from tinywatch.model.outcome import Loss, Scores
from tinywatch.model.saved import History, Model, from_bytes
from tinywatch.pipeline.detector import Detector, Request

QUERY = Query(min_score=0.2)


def test_training_learns_pictures_that_it_has_not_seen(toy):
    found = eager(toy.spec, toy.network, toy.unseen.pictures, SCORING)
    assert ap50(found, toy.unseen.truths, 2) > 0.9


def test_the_float_engine_agrees_with_eager_pytorch(toy, exact):
    found = load_engine(exact).detect(toy.unseen.pictures, QUERY)
    expected = eager(toy.spec, toy.network, toy.unseen.pictures, QUERY)
    assert_finds_the_same(found, expected, sure=0.21, min_iou=0.999, score_tolerance=1e-4)


def test_the_int8_engine_agrees_with_eager_pytorch(toy, exact):
    engine = load_engine(export.to_int8_model(exact, toy.data.pictures[:32]))
    found = engine.detect(toy.unseen.pictures, QUERY)
    expected = eager(toy.spec, toy.network, toy.unseen.pictures, QUERY)
    assert "int8" in engine.description
    assert_finds_the_same(found, expected, sure=0.5, min_iou=0.7, score_tolerance=0.1)


def test_the_rewritten_graph_gives_the_same_numbers(toy, exact, monkeypatch):
    quick = export.to_int8_model(exact, toy.data.pictures[:8]).onnx
    monkeypatch.setattr(export, "quicken", lambda _: None)
    plain = export.to_int8_model(exact, toy.data.pictures[:8]).onnx
    assert (b"wide_pixels" in quick, b"Resize" in quick, b"Resize" in plain) == (True, False, True)
    feed = {"pictures": toy.unseen.pictures[:1]}
    outputs = (open_session(graph).run(None, feed) for graph in (quick, plain))
    assert all(map(np.array_equal, *outputs))


def test_int8_needs_a_measured_cost_under_a_hundredth():
    assert Scores(0.9, 0.891).int8_holds
    assert not Scores(0.9, 0.889).int8_holds
    assert not Scores(None, None).int8_holds


def test_a_detection_on_an_ignored_box_is_no_false_alarm():
    boxes = np.array([[0.1, 0.1, 0.2, 0.2], [0.5, 0.5, 0.7, 0.7]], np.float32)
    found = [Detections(boxes, np.array([0.9, 0.8]), np.array([0, 0]))]
    assert ap50(found, [Truth(boxes, np.array([IGNORED, 1]))], 1) == pytest.approx(1)
    assert ap50(found, [Truth(boxes[1:], np.array([1]))], 1) == pytest.approx(0.5)
    assert ap50(found, [Truth(boxes[:0], np.array([], int))], 1) is None


def test_each_class_has_its_own_minimum_score_unless_the_caller_gives_one(toy, exact):
    models = {
        "a": replace(exact, min_scores=(0.1, 0.99)),
        "b": replace(exact, min_scores=(0.99, 0.1)),
    }
    detector = Detector(lambda name: models[name].to_bytes(), "cpu")
    chunk = [Request(name, Query(), one) for one in toy.unseen.pictures for name in models]
    for request, found in zip(chunk, detector.detect(chunk).found, strict=True):
        (every,) = detector.detect([request._replace(query=Query(0.1))]).found
        own = np.float32(models[request.model_digest].min_scores)[every.class_ids]
        assert np.array_equal(found.scores, every.scores[every.scores >= own])
    assert {len(one.scores) > 0 for one in detector.detect(chunk).found} == {True, False}


def test_the_exported_file_finds_what_the_engine_finds(toy, exact):
    for model in exact, export.to_int8_model(exact, toy.data.pictures[:8]):
        model = replace(model, min_scores=(0.05, 0.4))
        onnx.checker.check_model(content := bundled(model), full_check=True)
        session = open_session(content)
        assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["red", "blue"]
        found = [session.run(None, {"pictures": one[None]}) for one in toy.unseen.pictures]
        expected = load_engine(model).detect(toy.unseen.pictures, Query())
        assert [len(one[1]) for one in found] == [len(one.scores) for one in expected]
        assert 0 in [len(one[1]) for one in found]
        found = [Detections(*one) for one in found]
        assert_finds_the_same(found, expected, sure=0.4, min_iou=0.999, score_tolerance=1e-5)


def test_a_saved_model_opens_the_same(toy, exact, tmp_path):
    history = History((Loss(1, 2, 3),), frozenset({2**64 - 1, 7}))
    replace(exact, min_scores=(0.3, 0.6), history=history).save(tmp_path / "toy")
    loaded = Model.load(tmp_path / "toy")
    assert (loaded.min_scores, loaded.history) == ((0.3, 0.6), history)
    assert (loaded.spec, loaded.onnx) == (exact.spec, exact.onnx)
    assert all(np.array_equal(loaded.weights[name], one) for name, one in exact.weights.items())
    assert [path.name for path in tmp_path.iterdir()] == ["toy"]
    assert b"network.py" not in loaded.to_bytes()


def test_other_files_are_refused_and_never_unpickled(exact, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    for content in (b"", b"text", pickle.dumps(Trap()), exact.to_bytes()[:-100]):
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(UsageError, match="not a tinywatch model"):
            Model.load(tmp_path / "bad")
    assert not (tmp_path / "sprung").exists()


def test_a_later_format_is_refused_by_its_version(exact):
    entries = safetensors.numpy.load(exact.to_bytes())
    manifest = json.loads(entries["manifest"].tobytes()) | {"format_version": 2}
    entries["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    with pytest.raises(UsageError, match="format version is 2"):
        from_bytes(safetensors.numpy.save(entries))


def test_a_chunk_of_several_models_and_queries_gives_what_each_gives_alone(toy, exact):
    rounded = export.to_int8_model(exact, toy.data.pictures[:8])
    models = {"exact": exact.to_bytes(), "rounded": rounded.to_bytes(), "bad": b"?"}
    kinds = cycle(product(models, [QUERY, Query(class_ids=(1,))]))
    chunk = [Request(*kind, one) for kind, one in zip(kinds, toy.unseen.pictures, strict=False)]
    detector = Detector(models.__getitem__, "cpu")
    answer = detector.detect(chunk)
    assert list(answer.failures) == ["bad"]
    assert sum(len(one.scores) for one in answer.found) > 10
    for request, found in zip(chunk, answer.found, strict=True):
        (alone,) = detector.detect([request]).found
        assert np.array_equal(found.boxes_xyxy, alone.boxes_xyxy)
        assert np.array_equal(found.class_ids, alone.class_ids)


def test_classes_are_found_in_any_case_and_a_slip_gets_the_nearest(exact):
    assert class_ids(["BLUE"], exact.spec.classes) == (1,)
    with pytest.raises(UsageError, match=r"no class 'blu'; it has blue$"):
        class_ids(["blu"], exact.spec.classes)


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("from tinywatch.pipeline import Client", {"torch", "ray", "av", "numpy"}),
        ("import tinywatch.pipeline.worker, tinywatch.model.cpu_engine", {"torch", "ray"}),
        ("import tinywatch.pipeline.video", {"torch", "ray", "redis"}),
        ("import tinywatch.model.cuda_engine", {"ray", "redis", "pydantic", "av"}),
        ("import tinywatch.app.cli", {"torch", "ray", "numpy", "redis"}),
    ],
)
def test_each_part_imports_only_what_it_needs(code, absent):
    script = f"{code}; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not absent & set(loaded)
