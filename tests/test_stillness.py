"""Lazy streams: what counts as a change, when a camera rests, and what its events then say."""

import av
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tinywatch.model.decoding import Query
from tinywatch.model.framing import WHOLE
from tinywatch.model.layout import Size
from tinywatch.pipeline import stillness
from tinywatch.pipeline.detector import NOTHING
from tinywatch.pipeline.frames import Frame, Orientation
from tinywatch.pipeline.lens import Lens
from tinywatch.pipeline.stillness import Likeness, Rest
from tinywatch.pipeline.stream import Settings, StreamModel

SCENE = np.random.default_rng(0).integers(60, 180, (96, 128, 3), np.uint8)
TOP = [(0, 0), (1, 0), (1, 0.5), (0, 0.5)]


def seen(masks=(), region=WHOLE):
    likeness = Likeness(masks, region)
    likeness.remember(SCENE, 0)
    return likeness


def with_patch(left, top, channel=0, levels=40):
    picture = SCENE.astype(int)
    picture[top : top + 8, left : left + 8, channel] += levels
    return picture.astype(np.uint8)


@given(st.integers(0, 120), st.integers(0, 88), st.integers(0, 2), st.sampled_from([-20, 20]))
def test_a_small_faint_object_is_a_change_anywhere_and_noise_is_none(left, top, channel, levels):
    assert not seen().is_unchanged(with_patch(left, top, channel, levels))
    noise = np.random.default_rng(left).normal(0, 3, SCENE.shape)
    assert seen().is_unchanged((SCENE + noise).astype(np.uint8))


def test_a_change_under_a_mask_is_none():
    assert seen([TOP]).is_unchanged(with_patch(10, 30))
    assert not seen([TOP]).is_unchanged(with_patch(10, 60))
    assert not seen([TOP], (0, 0.4, 1, 1)).is_unchanged(with_patch(10, 30))


def decoded_at(sizes, gop, changed_from=10**9):
    """The packets, of 25 a second, at which a camera is looked at."""
    rest, looks, held = Rest(), [], 0
    for number, size in enumerate(sizes):
        held = 1 if number % gop == 0 else held + 1
        rest.hear(number / 25, size, number % gop == 0)
        if not rest.goes_on(number / 25, held) and number % 5 == 0:
            rest.look(number / 25, unchanged=number < changed_from)
            looks, held = [*looks, number], 0
    return looks


@given(st.integers(2, 300), st.integers(0, 99))
def test_a_still_camera_rests_and_is_never_blind_for_long(gop, seed):
    looks = decoded_at(np.random.default_rng(seed).integers(200, 300, 1500), gop)
    assert len(looks) < 60
    assert np.diff(looks).max() <= stillness.MAX_RESTING_S * 25 + 5


@given(st.integers(100, 400))
def test_larger_packets_wake_it_within_two_frames_that_are_due(start):
    looks = decoded_at([200] * start + [900] * 50, 50, changed_from=start)
    assert [one for one in looks if one >= start + 7] == [*range(start + 7, start + 50)][
        -(start + 7) % 5 :: 5
    ]


@given(st.integers(2, 50))
def test_where_sizes_tell_nothing_it_is_looked_at_about_every_two_seconds(gop):
    assert np.diff(decoded_at([9000] * 900, gop)).max() <= stillness.KEYFRAME_EVERY_S * 25 + 5


def shots_of(answered, count=80):
    """Of a still camera whose detector answers `answered(frame, age)`."""
    lens, shots, raw = Lens(), [], None
    settings = Settings(StreamModel("m", "", (), Size(128, 96)), Query(), lazy=True)
    for index in range(count):
        if not lens.unchanged or index % 10 == 0:
            raw = av.VideoFrame.from_ndarray(SCENE)
        shots.append(
            lens.shoot(Frame(raw, Orientation(), index, index / 5), None, settings, live=True)
        )
        assert not shots[-1].like or shots[-1].like.found
        for one in shots:
            if not one.like and answered(one.frame, index - one.frame):
                one.found = NOTHING
    return shots


def test_boxes_are_carried_only_from_a_frame_that_has_them():
    def sent(answered):
        return [one.frame for one in shots_of(answered) if not one.like]

    assert sent(lambda frame, age: True) == [0, 50]
    assert sent(lambda frame, age: age >= 3) == [0, 1, 2, 3, 50]
    assert sent(lambda frame, age: frame == 2) == [0, 1, 2, 50]
    assert sent(lambda frame, age: False) == [*range(80)]


def test_one_that_sends_only_keyframes_never_rests():
    assert len(decoded_at([9000] * 500, 1)) == 100
