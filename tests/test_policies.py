"""The service's decisions, as functions of values."""

import threading
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinywatch.pipeline import reconnect
from tinywatch.pipeline.health import Counts, Health
from tinywatch.pipeline.pace import Backlog, Turns
from tinywatch.pipeline.service.budget import LEAST_KEPT, History, share_out
from tinywatch.pipeline.service.merge import merge, without_secrets
from tinywatch.pipeline.service.spec import Spec

names = st.integers(0, 50).map(str)

specs = st.none() | st.builds(
    Spec,
    source=st.sampled_from(["rtsp://u:s3cret@a/", "rtsp://u:s3cret@b/"]),
    fps=st.sampled_from([None, 1.0, 2.0]),
    model=st.sampled_from([None, "m"]),
    min_score=st.none(),
    iou=st.none(),
)


@given(specs, specs, specs)
def test_neither_the_file_nor_a_later_change_is_lost_silently(before, filed, current):
    merged, notes = merge(before and without_secrets(before), filed, current)
    assert "s3cret" not in str(notes)
    if before == current:
        assert merged == filed
    if before == filed:
        assert merged == current
    if filed and merged != filed:
        assert notes
    for key in "source", "fps", "model":
        was, in_use, now = (getattr(one, key, "absent") for one in (before, current, merged))
        if before and was != in_use != now:
            assert notes
    assert merge(filed and without_secrets(filed), filed, merged).spec == merged


def test_changes_to_different_settings_both_hold():
    before = Spec(source="rtsp://a", fps=1, min_score=0.1)
    filed, current = (before.model_copy(update=one) for one in ({"fps": 2}, {"min_score": 0.2}))
    merged = merge(without_secrets(before), filed, current)
    assert merged == (
        Spec(source="rtsp://a", fps=2, min_score=0.2),
        ["min_score stays 0.2; the file has 0.1"],
    )


@given(
    st.integers(0, 10**7),
    st.integers(0, 10**7),
    st.dictionaries(names, st.tuples(st.integers(50, 2000), st.integers(0, 10_000))),
)
def test_live_history_shrinks_before_files_wait(room, files, sizes):
    histories = {name: History(each * count, count) for name, (each, count) in sizes.items()}
    plan = share_out(room, files, histories)
    kept = {name: plan.keep.get(name, count) for name, (_, count) in sizes.items()}
    assert all(min(LEAST_KEPT, count) <= kept[name] <= count for name, (_, count) in sizes.items())
    if files + sum(one.size_bytes for one in histories.values()) <= room:
        assert plan == ({}, False)
    if plan.hold_files:
        assert max(kept.values(), default=0) <= LEAST_KEPT
    else:
        assert files + sum(kept[name] * each for name, (each, _) in sizes.items()) <= room + 1


def troubles(rates, *, dropping=None):
    """What Health says each second, as a camera that should give 5 frames gives so many."""
    health, counts, said = Health(), Counts(), []
    for second, rate in enumerate(rates):
        counts.received += 25 if dropping else rate
        counts.published += rate
        if dropping:
            counts.dropped[dropping] += 5 - rate
        said.append(health.assess(second, counts, 5.0))
    return said


@given(st.lists(st.integers(3, 5), max_size=40))
def test_over_half_the_rate_is_never_degraded(rates):
    assert not any(troubles(rates))


def test_under_half_the_rate_is_degraded_with_its_cause_until_it_recovers():
    said = troubles([2] * 10 + [5] * 10)
    assert said[6] == "under half of 5 frames a second: the camera sends too few"
    assert (said[0], said[-1]) == (None, None)
    assert troubles([1] * 8, dropping="overload")[-1].endswith("is overloaded")


@pytest.mark.parametrize("share", [1, 0.4])
def test_a_cameras_cost_is_what_it_would_take_if_it_dropped_nothing(share):
    health, counts = Health(), Counts()
    for second in range(8):
        counts.received += 25
        counts.skipped += round(25 * (1 - share))
        counts.published += round(5 * share)
        counts.dropped["overload"] += round(5 * (1 - share))
        counts.reading_s += 0.1 * share
        counts.detecting_s += 0.02 * share
        health.assess(second, counts, 5.0)
    assert health.cost == pytest.approx((0.105, 0.02))


@given(st.lists(st.integers(0, 5), max_size=60))
def test_health_does_not_flap(rates):
    said = troubles(rates)
    flips = [second for second in range(1, len(said)) if said[second] != said[second - 1]]
    assert all(later - earlier >= 5 for earlier, later in pairwise(flips))


@given(st.sampled_from([None, 0, 1e-5, 0.02, 0.04, 0.08]), st.floats(0, 0.009))
def test_a_reader_that_keeps_up_has_no_backlog_whatever_the_timestamps(step_s, work_s):
    backlog = Backlog()
    for number in range(500):
        backlog.observe(None if step_s is None else number * step_s, work_s, 0.04 - work_s)
    assert backlog.seconds < 0.05


def test_the_backlog_is_the_work_that_outran_the_video():
    backlog = Backlog()
    for number in range(50):
        backlog.observe(number * 0.04, 0.06, 0.0)
    assert 0.9 < backlog.seconds < 1.1
    for number in range(50, 80):
        backlog.observe(number * 0.04, 0.0, 0.0)
    assert backlog.seconds == 0


def test_catching_up_after_a_rest_is_forgiven_for_a_while():
    backlog = Backlog()
    backlog.observe(0.0, 0.6, 0.0)
    assert backlog.is_behind(10.6)
    backlog.forgive(10.0, 10.6)
    assert (backlog.is_behind(10.6), backlog.is_behind(14.0)) == (False, True)


def test_turns_go_in_order_but_first_to_a_camera_that_has_had_less():
    turns, order = Turns(1), []

    def decode(name, served):
        with turns.turn(served):
            order.append(name)

    readers = [threading.Thread(target=decode, args=one) for one in enumerate([1, 1, 0, 1])]
    with turns.turn(1):
        for reader in readers:
            reader.start()
            reader.join(0.05)
    for reader in readers:
        reader.join()
    assert order == [2, 0, 1, 3]


def test_attempts_go_on_for_ever_soon_and_short_but_a_camera_that_flaps_is_slowed():
    attempts = reconnect.Attempts()
    waits = [attempts.failed(0) for _ in range(2000)]
    assert 0 < min(waits) < max(waits) <= reconnect.LONGEST_WAIT_S
    assert len(set(waits)) > 1000
    assert attempts.patience_s == 3
    assert attempts.failed(0.1, gave_pictures=True) > 0.9
    assert attempts.failed(60, gave_pictures=True) < 0.2
    assert attempts.failed(0, refused=True) == 1800
