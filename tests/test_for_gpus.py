"""The parts of the GPU's path that also run on a CPU, against the plain path."""

import av
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tinywatch.model.decoding import Query, decode, finish
from tinywatch.model.layout import Size
from tinywatch.model.shortlist import LISTED, shortlist, sift_listed
from tinywatch.pipeline import nvdec
from tinywatch.pipeline.planes import scaled_rgb


@given(st.integers(0, 99), st.sampled_from([None, (0,), (1, 2)]), st.sampled_from([3, 600]))
def test_a_shortlist_gives_the_same_boxes_or_says_that_it_is_too_short(seed, class_ids, likely):
    random, query = np.random.default_rng(seed), Query(0.3, class_ids=class_ids, faint=True)
    logits = random.normal((9, 0, 0, 0), 0.5, (2, 3 * LISTED, 4)).astype("f4")
    logits[1, random.choice(3 * LISTED, likely, replace=False), 1:] += 9
    offsets = random.normal(0, 1, logits.shape).astype("f4")
    anchors = random.uniform(0.05, 0.9, (3 * LISTED, 4)).astype("f4")
    rows = shortlist(*map(torch.from_numpy, (logits, offsets, anchors))).numpy()
    sifted = sift_listed(rows, query, ())
    assert (sifted is None) == (likely > LISTED)
    if sifted:
        expected = decode(logits, offsets, anchors, query)
        for found, plain in zip(finish([sifted], query), expected, strict=True):
            assert np.array_equal(found.boxes_xyxy, plain.boxes_xyxy)


@pytest.mark.parametrize("value_range", ["MPEG", "JPEG"])
@pytest.mark.parametrize("space", ["ITU601", "ITU709"])
def test_planes_scaled_by_pytorch_show_the_picture_that_they_were_made_from(space, value_range):
    y, x = np.mgrid[:180, :320]
    waves = [np.sin(x / span) * np.cos(y / span) for span in (20, 30, 45)]
    raw = av.VideoFrame.from_ndarray(picture := (128 + 120 * np.dstack(waves)).astype(np.uint8))
    raw = raw.reformat(format="nv12", dst_colorspace=space, dst_color_range=value_range)
    expected = np.array(Image.fromarray(picture).resize(size := Size(192, 128)))
    assert np.abs(scaled_rgb(raw, size).astype(int) - expected).mean() < 2


def test_nvdec_is_used_only_where_it_is_wanted_and_proven(monkeypatch):
    assert nvdec._fault_of(None) == "it does not take H.264"
    unwanted, wanted = nvdec.Nvdec(wanted=False), nvdec.Nvdec(wanted=True)
    assert (unwanted.accel(), unwanted.finding) == (None, None)
    if not torch.cuda.is_available():
        assert (wanted.accel(), "NVDEC fails" in wanted.finding) == (None, True)
    monkeypatch.setenv(nvdec.SWITCH, "0")
    assert ((off := nvdec.Nvdec(wanted=True)).accel(), off.finding) == (None, None)
