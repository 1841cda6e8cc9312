"""Needs a CUDA device, and neither Ray nor Redis: `make gpu`."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from tests.toy import SIZE, assert_finds_the_same, eager, rectangles, train_toy
from tinywatch.model import decoding, shortlist
from tinywatch.model.boxes import iou
from tinywatch.model.cuda_engine import MAX_BATCH
from tinywatch.model.decoding import Query, decode
from tinywatch.model.engine import load_engine
from tinywatch.model.layout import TEXTBOOK, Size
from tinywatch.model.memory import Halving
from tinywatch.model.network import TinySSD, weights_of
from tinywatch.model.saved import Model
from tinywatch.model.spec import ModelSpec

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device"),
]
QUERY = Query(min_score=0.2)


def cuda_engine(spec, network):
    return load_engine(Model(spec, weights_of(network), b"", "float32"), "cuda")


def test_the_engine_agrees_with_eager_pytorch_at_every_batch_size(toy):
    engine = cuda_engine(toy.spec, toy.network)
    assert "float16" in engine.description
    # Sizes repeat and shrink, so that graphs are replayed over what earlier batches left.
    for seed, size in enumerate([8, 1, MAX_BATCH + 3, 3, 8]):
        pictures = rectangles(max(size, 24), seed + 10).pictures
        batches = [pictures[start : start + size] for start in range(0, len(pictures), size)]
        found = [one for batch in batches for one in engine.detect(batch, QUERY)]
        expected = eager(toy.spec, toy.network, pictures, QUERY)
        assert_finds_the_same(found, expected, sure=0.5, min_iou=0.7, score_tolerance=0.02)


def test_models_that_run_side_by_side_give_what_each_gives_alone(toy):
    engines = [cuda_engine(toy.spec, toy.network) for _ in range(40)]
    pictures = toy.unseen.pictures
    begun = [engine.begin([one], QUERY) for engine, one in zip(engines, pictures, strict=True)]
    found = decoding.finish([part for wait in begun for part in wait()], QUERY)
    expected = eager(toy.spec, toy.network, pictures, QUERY)
    assert_finds_the_same(found, expected, sure=0.5, min_iou=0.7, score_tolerance=0.02)


def test_a_picture_with_more_candidates_than_are_listed_loses_none(toy, monkeypatch):
    monkeypatch.setattr(shortlist, "LISTED", 2)
    pictures = rectangles(2 * MAX_BATCH, 3).pictures
    found = cuda_engine(toy.spec, toy.network).detect(pictures, QUERY)
    expected = eager(toy.spec, toy.network, pictures, QUERY)
    assert_finds_the_same(found, expected, sure=0.5, min_iou=0.7, score_tolerance=0.02)


def test_nvdec_gives_the_pictures_of_the_cpu():
    """In a process of its own, as FFmpeg has to come to the GPU first."""
    pytest.importorskip("av")
    script = "from tinywatch.pipeline.nvdec import Nvdec; (it := Nvdec(wanted=True)).accel()"
    said = subprocess.check_output(
        [sys.executable, "-c", f"{script}; print(it.finding)"], text=True
    )
    assert said.strip() == "NVDEC"


def test_a_batch_that_does_not_fit_in_memory_is_halved():
    spec = ModelSpec.of(TEXTBOOK, ("a",), Size(512, 512))
    network, engines = TinySSD(spec), []

    def work(pictures):
        engines[:] = engines or [cuda_engine(spec, network)]
        return engines[0].detect(pictures, Query())

    halving = Halving(engines.clear)
    torch.cuda.empty_cache()
    allowed_bytes = torch.cuda.memory_reserved() + (200 << 20)
    torch.cuda.set_per_process_memory_fraction(allowed_bytes / torch.cuda.mem_get_info()[1])
    try:
        parts = halving.run(work, [np.zeros((512, 512, 3), np.uint8)] * MAX_BATCH)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert sum(map(len, parts)) == MAX_BATCH
    assert 1 <= halving.limit < MAX_BATCH


def test_the_textbook_network_runs_and_finds_nothing_untrained():
    spec = ModelSpec.of(TEXTBOOK, ("a",), SIZE)
    found = cuda_engine(spec, TinySSD(spec)).detect(rectangles(5, 0).pictures, Query())
    assert [len(one.scores) for one in found] == [0] * 5


@pytest.mark.parametrize("few", [0, 10**9], ids=["on the device", "finished on the host"])
def test_decoding_on_the_device_is_the_same_as_in_numpy(toy, few, monkeypatch):
    monkeypatch.setattr(decoding, "FEW_ANCHORS", few)
    random = np.random.default_rng(0)
    anchors = toy.spec.anchors_cxcywh()
    logits = random.integers(-3, 3, (6, len(anchors), 1)).astype("f4") * np.float32([0, 1, -9])
    offsets = random.normal(0, 1, (6, len(anchors), 4)).astype("f4")
    query = Query(min_score=0.6, class_ids=(0,))
    on_device = decode(*(torch.from_numpy(x).cuda() for x in (logits, offsets, anchors)), query)
    for found, expected in zip(on_device, decode(logits, offsets, anchors, query), strict=True):
        assert np.allclose(found.boxes_xyxy, expected.boxes_xyxy, atol=1e-5)


def test_training_on_the_device_learns():
    toy = train_toy("cuda", epochs=250)
    found = eager(toy.spec, toy.network, toy.unseen.pictures, Query())
    hits = [
        (iou(box, detections.boxes_xyxy) > 0.5).any()
        for detections, truth in zip(found, toy.unseen.truths, strict=True)
        for box in truth.boxes_xyxy
    ]
    assert np.mean(hits) > 0.9
