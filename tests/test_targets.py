import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests import naive
from tests.test_geometry import random_boxes, seeds
from tinywatch.model.boxes import cxcywh_to_xyxy, decode_offsets, encode_offsets, xyxy_to_cxcywh
from tinywatch.model.dataset import IGNORED, Truth, ignored_label, pad
from tinywatch.model.loss import make_targets, mine_negatives, ssd_loss
from tinywatch.model.matching import assign, match


@given(seeds, st.integers(1, 6), st.integers(1, 12), st.sampled_from([2, 4, 1000]))
def test_matching_is_the_naive_one(seed, box_count, anchor_count, levels):
    """Few levels of IoU make many ties. The first picture is empty."""
    random = np.random.default_rng(seed)
    table = random.integers(0, levels + 1, (4, box_count, anchor_count)) / levels
    real = random.random((4, box_count)) < 0.8
    real[0] = False
    matched = match(torch.from_numpy(table), torch.from_numpy(real))
    for picture in range(4):
        rows = {box: table[picture, box].tolist() for box in np.flatnonzero(real[picture])}
        assert matched[picture].tolist() == naive.match(rows, anchor_count)


def test_anchors_on_an_ignored_box_are_neither_object_nor_background():
    corners = torch.tensor([[0, 0, 0.2, 0.2], [0.4, 0.4, 0.6, 0.6], [0.8, 0.8, 1, 1]])
    labels, _ = assign(xyxy_to_cxcywh(corners), corners[None, :2], torch.tensor([[2, IGNORED]]))
    assert labels.tolist() == [[2, IGNORED, 0]]
    crowd = torch.tensor([[[0, 0, 0.7, 0.7]]]), torch.tensor([[ignored_label(1)]])
    assert assign(xyxy_to_cxcywh(corners), *crowd)[0].tolist() == [[IGNORED, IGNORED, 0]]


@given(seeds, st.integers(1, 40), st.sampled_from([3, 1000]))
def test_mining_takes_the_hardest_background(seed, anchor_count, levels):
    random = np.random.default_rng(seed)
    losses = torch.from_numpy(random.integers(0, levels, (4, anchor_count)) / levels)
    labels = torch.from_numpy(random.choice([IGNORED, 0, 0, 0, 0, 0, 1, 2], (4, anchor_count)))
    labels[0] = 0
    mined = mine_negatives(losses, labels)
    assert (labels[mined] == 0).all()
    for picture in range(4):
        expected = naive.hardest_losses(losses[picture].tolist(), labels[picture].tolist())
        assert sorted(losses[picture][mined[picture]].tolist(), reverse=True) == expected


@given(seeds, st.lists(st.integers(0, 4), min_size=1, max_size=3))
def test_the_loss_is_the_naive_one(seed, box_counts):
    torch.manual_seed(seed)
    anchors = xyxy_to_cxcywh(torch.from_numpy(random_boxes(seed, 40))).float()
    truths = [
        Truth(random_boxes(seed + 1 + place, count).astype(np.float32), np.arange(count) % 2 + 1)
        for place, count in enumerate(box_counts)
    ]
    logits, offsets = torch.randn(len(truths), 40, 3), torch.randn(len(truths), 40, 4)

    total = positives = 0
    corners = cxcywh_to_xyxy(anchors).tolist()
    for truth, scores, shifts in zip(truths, -logits.log_softmax(2), offsets, strict=True):
        rows = [[naive.iou(box, anchor) for anchor in corners] for box in truth.boxes_xyxy.tolist()]
        matched = naive.match(dict(enumerate(rows)), 40)
        labels = [0 if box < 0 else truth.labels[box] for box in matched]
        total += sum(naive.hardest_losses(scores[:, 0].tolist(), labels))
        for anchor, box in enumerate(matched):
            if box >= 0:
                wanted = encode_offsets(torch.from_numpy(truth.boxes_xyxy[box]), anchors[anchor])
                errors = (shifts[anchor] - wanted).abs().tolist()
                total += sum(error - 0.5 if error > 1 else error**2 / 2 for error in errors)
                moved = decode_offsets(shifts[anchor], anchors[anchor]).tolist()
                reached = naive.iou(moved, truth.boxes_xyxy[box].tolist())
                total += 2 * (1 - reached) + reached * scores[anchor, labels[anchor]].item()
                total += (1 - reached) * scores[anchor, 0].item()
                positives += 1

    targets = make_targets(anchors, *map(torch.from_numpy, pad(truths)))
    assert len(targets.boxes_xyxy) == positives
    assert ssd_loss(logits, offsets, targets).sum().item() == pytest.approx(total, rel=1e-4)
