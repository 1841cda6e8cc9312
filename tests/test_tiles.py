from dataclasses import replace

import numpy as np
import pytest

from tests.media import write_turned, write_video
from tinywatch.model.framing import Framing, crop_px
from tinywatch.model.saved import from_bytes
from tinywatch.pipeline.frames import Scaler
from tinywatch.pipeline.service.models import ModelFile, Revision
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.video import Video

FRAMING = Framing((0.25, 0.1, 0.9, 0.75), (3, 2))


def first_frame(path):
    with Video(Source.parse(path)) as video:
        return next(video.frames())


@pytest.mark.parametrize("turn", [(0, False), (0, True), (90, False), (180, False), (270, True), 0])
def test_a_region_is_that_part_of_the_upright_picture(turn, tmp_path):
    random = np.random.default_rng(0)
    upright = random.integers(0, 255, (49, 81, 1), np.uint8).repeat(3, axis=2)
    if turn:
        frame = first_frame(write_turned(tmp_path / "turned.mp4", [upright], *turn))
    else:
        frame = first_frame(write_video(tmp_path / "odd.mkv", [upright], codec="ffv1"))
    scaler = Scaler()
    for _ in range(10):
        region = (*random.uniform(0, 0.45, 2), *random.uniform(0.55, 1, 2))
        left, top, size = crop_px(region, frame.size)
        expected = upright[top : top + size.height, left : left + size.width]
        assert np.abs(scaler.picture(frame, size, region).astype(int) - expected).max() <= 4


def test_a_model_keeps_its_framing(exact):
    assert from_bytes(exact.to_bytes()).framing == Framing()
    file = ModelFile.of(replace(exact, framing=FRAMING), "here")
    assert from_bytes(file.content).framing == FRAMING
    assert Revision.model_validate_json(file.described.model_dump_json()).framing == FRAMING
