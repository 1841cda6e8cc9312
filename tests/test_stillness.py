"""Lazy streams: what counts as a change, when a camera rests, and what its events then say."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinywatch.model.framing import WHOLE
from tinywatch.pipeline import stillness
from tinywatch.pipeline.stillness import Likeness, Rest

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
        rest.hear(size, number % gop == 0)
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


@pytest.mark.parametrize("gop", [25, 50])
def test_at_a_constant_bit_rate_a_keyframe_wakes_it_within_two_seconds(gop):
    looks = decoded_at([9000] * 500, gop, changed_from=301)
    assert 301 < min(one for one in looks if one >= 301) <= 351


def test_one_that_sends_only_keyframes_never_rests():
    assert len(decoded_at([9000] * 500, 1)) == 100
