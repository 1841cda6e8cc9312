from itertools import pairwise

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from tinywatch.model import anchors, boxes
from tinywatch.model.augment import cut_out
from tinywatch.model.dataset import IGNORED, Truth
from tinywatch.model.layout import FAST, LAYOUTS, TEXTBOOK, Size, feature_maps
from tinywatch.model.network import TinySSD
from tinywatch.model.recipe import choose_input_size
from tinywatch.model.spec import ModelSpec

seeds = st.integers(0, 2**32 - 1)


def random_boxes(seed, count=20):
    random = np.random.default_rng(seed)
    low = random.uniform(0, 0.6, (count, 2))
    return np.concatenate([low, low + random.uniform(0.01, 0.4, (count, 2))], axis=1)


@given(seeds, st.sampled_from([np.asarray, torch.from_numpy]))
def test_conversions_and_offsets_round_trip(seed, kind):
    corners = kind(random_boxes(seed))
    priors = boxes.xyxy_to_cxcywh(kind(random_boxes(seed + 1)))
    assert np.allclose(boxes.cxcywh_to_xyxy(boxes.xyxy_to_cxcywh(corners)), corners, atol=1e-9)
    offsets = boxes.encode_offsets(corners, priors)
    assert np.allclose(boxes.decode_offsets(offsets, priors), corners, atol=1e-9)


def test_offsets_have_the_papers_scales():
    offsets = boxes.encode_offsets(np.array([0.2, 0.2, 0.6, 0.4]), np.array([0.3, 0.4, 0.2, 0.4]))
    assert offsets == pytest.approx([5, -2.5, np.log(2) * 5, np.log(0.5) * 5])


@given(seeds)
def test_iou_is_torchvisions(seed):
    a, b = random_boxes(seed), random_boxes(seed + 1, 7)
    expected = torchvision.ops.box_iou(torch.from_numpy(a), torch.from_numpy(b))
    assert np.allclose(boxes.iou(a[:, None], b), expected.numpy())


def test_the_textbook_network_has_its_published_size():
    spec = ModelSpec.of(TEXTBOOK, ("banana",), Size(256, 256))
    network = TinySSD(spec)
    logits, offsets = network(torch.zeros(2, 3, 256, 256))
    assert [cells.width for cells in feature_maps(spec.layout, spec.input_size)] == [
        32,
        16,
        8,
        4,
        1,
    ]
    assert len(spec.anchors_cxcywh()) == 5444
    assert (logits.shape, offsets.shape) == ((2, 5444, 2), (2, 5444, 4))
    assert sum(weight.numel() for weight in network.parameters()) == 1_010_376


def test_ssd300_has_8732_anchors():
    sizes = pairwise(np.linspace(0.2, 1.04, 7))
    few, many = (1, 2, 1 / 2), (1, 2, 1 / 2, 3, 1 / 3)
    shapes = [
        anchors.given_shapes(pair, ratios, Size(300, 300))
        for pair, ratios in zip(sizes, [few, many, many, many, few, few], strict=True)
    ]
    maps = [Size(side, side) for side in (38, 19, 10, 5, 3, 1)]
    assert len(anchors.place_anchors(shapes, maps)) == 8732


def test_anchors_are_ordered_by_row_column_and_shape():
    shapes = anchors.given_shapes([0.5, 0.25], [1, 4], Size(200, 100))
    placed = anchors.place_anchors([shapes], [Size(4, 2)])
    assert np.allclose(placed[:3, 2:], [(0.25, 0.5), (0.125, 0.25), (0.5, 0.25)])
    assert np.allclose(placed[[0, 3, 12], :2], [(0.125, 0.25), (0.375, 0.25), (0.125, 0.75)])


@pytest.mark.parametrize("arch", LAYOUTS)
@pytest.mark.parametrize("size", [Size(352, 256), Size(64, 224), Size(150, 75)])
def test_every_anchor_has_an_output(arch, size):
    spec = ModelSpec.of(arch, ("a", "b"), size, np.array([[0.05, 0.2]], np.float32))
    logits, _ = TinySSD(spec).eval()(torch.zeros(1, 3, size.height, size.width))
    assert logits.shape == (1, len(spec.anchors_cxcywh()), 3)


def test_fitted_anchors_cover_small_boxes_that_the_textbooks_miss():
    random = np.random.default_rng(0)
    sizes = (random.uniform(0.7, 1.4, (200, 1)) * [0.045, 0.15]).astype(np.float32)
    wanted = boxes.cxcywh_to_xyxy(np.concatenate([random.uniform(0.1, 0.9, (200, 2)), sizes], 1))

    def covered(boxes_wh):
        placed = ModelSpec.of(FAST, ("a",), Size(384, 288), boxes_wh).anchors_cxcywh()
        return (boxes.iou(wanted[:, None], boxes.cxcywh_to_xyxy(placed)).max(1) > 0.5).mean()

    assert covered(sizes) > 0.95
    assert covered(None) < 0.05


@given(st.integers(16, 8000), st.integers(16, 8000), st.floats(0.001, 1))
def test_the_chosen_input_size_is_always_usable(width, height, side):
    size = choose_input_size(side * side, Size(width, height))
    assert all(64 <= length <= 640 and length % 32 == 0 for length in size)
    assert (size.width - size.height) * (width - height) >= 0


@given(seeds, st.sampled_from([(32, 32), (64, 96), (128, 160)]))
def test_augmented_boxes_stay_on_their_pixels(seed, shape):
    picture, crop = np.zeros((64, 96, 3), np.uint8), np.zeros((*shape, 3), np.uint8)
    picture[15:36, 24:40] = 255
    truth = Truth(np.float32([[24 / 96, 15 / 64, 40 / 96, 36 / 64]]), np.array([2]))
    moved = cut_out(picture, truth, crop, 0.7, np.random.default_rng(seed))
    assert set(moved.labels) <= {2, IGNORED}
    rows, columns = np.where(crop[..., 0] > 127)
    if len(rows) or 2 in moved.labels:
        drawn = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        assert np.allclose(drawn, moved.boxes_xyxy[0] * [*shape[::-1], *shape[::-1]], atol=1)
