from unittest.mock import patch

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from tests import naive
from tests.test_geometry import random_boxes, seeds
from tinywatch.model import decoding
from tinywatch.model import nms as nms_module
from tinywatch.model.anchors import place_anchors
from tinywatch.model.boxes import decode_offsets, xyxy_to_cxcywh
from tinywatch.model.decoding import Query, decode
from tinywatch.model.errors import UsageError
from tinywatch.model.layout import Size
from tinywatch.model.nms import nms

kinds = st.sampled_from([np.asarray, torch.from_numpy])


@given(seeds, st.integers(0, 60), st.sampled_from([0, 0.25, 0.5, 0.75, 1]), kinds)
def test_nms_is_the_naive_one(seed, count, threshold, kind):
    """Corners on a coarse grid give equal boxes, and IoUs exactly at the threshold."""
    random = np.random.default_rng(seed)
    low = random.integers(0, 5, (count, 2))
    boxes = (np.concatenate([low, low + random.integers(1, 5, (count, 2))], 1) / 8).astype("f4")
    groups = random.integers(0, 3, count)
    keep = nms(kind(boxes), kind(groups), threshold)
    assert np.flatnonzero(keep.tolist()).tolist() == naive.nms(boxes.tolist(), groups, threshold)


@pytest.mark.parametrize("max_pairs", [100, nms_module.MAX_PAIRS])
def test_nms_of_many_boxes_is_torchvisions(max_pairs, monkeypatch):
    monkeypatch.setattr(nms_module, "MAX_PAIRS", max_pairs)
    boxes, groups = random_boxes(0, 3000), np.arange(3000) % 7
    scores = -torch.arange(3000.0).double()
    expected = torchvision.ops.batched_nms(torch.tensor(boxes), scores, torch.tensor(groups), 0.45)
    assert np.flatnonzero(nms(boxes, groups, 0.45)).tolist() == sorted(expected.tolist())


@given(seeds, st.sampled_from([0, 0.05, 0.6]), st.booleans(), st.sampled_from([None, (1,)]), kinds)
def test_decoding_is_the_naive_one(seed, min_score, across_classes, class_ids, kind):
    """Repeated rows of logits give tied scores. The second picture is empty."""
    random = np.random.default_rng(seed)
    anchors = xyxy_to_cxcywh(random_boxes(seed, 30)).astype("f4")
    logits = random.normal(0, 2, (8, 3)).astype("f4")[random.integers(0, 8, (3, 30))]
    logits[1] = [12, 0, 0]
    offsets = random.normal(0, 3, (3, 30, 4)).astype("f4")
    query = Query(min_score, 0.4, class_ids, across_classes)

    with patch.object(decoding, "FEW_ANCHORS", seed % 2 * 1000):  # finished in torch, or in NumPy
        found = decode(kind(logits), kind(offsets), kind(anchors), query)

    for picture, detections in enumerate(found):
        scores = torch.from_numpy(logits[picture]).softmax(1)[:, 1:].tolist()
        boxes = decode_offsets(offsets[picture], anchors).clip(0, 1).tolist()
        candidates = [
            (scores[anchor][class_id], class_id, box)
            for anchor, box in enumerate(boxes)
            for class_id in class_ids or (0, 1)
            if scores[anchor][class_id] >= min_score and box[0] < box[2] and box[1] < box[3]
        ]
        candidates.sort(key=lambda candidate: -candidate[0])
        groups = [0 if across_classes else class_id for _, class_id, _ in candidates]
        kept = [candidates[k] for k in naive.nms([box for *_, box in candidates], groups, 0.4)]
        assert detections.class_ids.tolist() == [class_id for _, class_id, _ in kept]
        assert np.allclose(detections.scores, [score for score, *_ in kept], atol=1e-6)
        assert np.allclose(detections.boxes_xyxy.ravel(), np.ravel([k[2] for k in kept]), atol=1e-6)


def test_only_the_best_300_are_kept_and_the_rest_are_counted():
    anchors = place_anchors([((0.01, 0.01),)], [Size(20, 20)])
    logits = np.zeros((1, 400, 2), np.float32)
    logits[0, :, 1] = np.linspace(1, 3, 400)
    (found,) = decode(logits, np.zeros((1, 400, 4), np.float32), anchors, Query())
    assert (len(found.scores), found.cut) == (300, 100)
    assert found.scores.min() == pytest.approx(1 / (1 + np.exp(-logits[0, 100, 1])))


@pytest.mark.parametrize("score", [-0.1, 50, float("nan")])
def test_an_impossible_score_is_refused(score):
    with pytest.raises(UsageError, match="from 0 to 1"):
        Query(min_score=score)
