"""One reader against real cameras. The pictures' own numbers and pixels are the truth."""

import time
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest

from tests.command import wait_until
from tests.rig import proxy
from tests.rig.clip import encode, number_in, stamp
from tests.rig.http import http_camera
from tests.watching import SIZE, watching
from tinywatch.pipeline import reconnect
from tinywatch.pipeline.decoder import Decoder
from tinywatch.pipeline.health import is_blank

FRAMES = 50


@pytest.fixture(scope="module")
def pictures():
    """A pattern that moves, so that a picture decoded from the wrong ones is far off."""
    y, x = np.mgrid[: SIZE.height, : SIZE.width]
    waves = [
        [np.sin((x + 9 * n) / (9 + c)) * np.cos((y - 5 * n) / 13) for c in range(3)]
        for n in range(FRAMES)
    ]
    return [(128 + 100 * np.dstack(one)).astype(np.uint8) for one in waves]


@pytest.fixture(scope="module")
def camera(rtsp, pictures):
    with rtsp.publish("waves", encode(pictures, gop=10)) as player:
        yield player


def assert_sound(shots, pictures):
    for shot in shots:
        number = number_in(shot.picture)
        assert np.abs(shot.picture.astype(int) - stamp(pictures[number], number)).mean() < 8


def steps(shots):
    return np.diff([number_in(shot.picture) for shot in shots]) % FRAMES


def test_each_codec_gives_every_fifth_picture_from_its_first_keyframe(rtsp, pictures):
    with ExitStack() as stack:
        watches = []
        for codec, b_frames in ("h264", 0), ("h264", 2), ("hevc", 0), ("hevc", 3):
            clip = encode(pictures, codec, b_frames=b_frames)
            stack.enter_context(rtsp.publish(path := f"{codec}{b_frames}", clip))
            watches.append(stack.enter_context(watching(rtsp.url(path))))
        watches.append(
            stack.enter_context(watching(stack.enter_context(http_camera(encode(pictures))).url))
        )
        wait_until(lambda: all(len(watch.shots) > 15 for watch in watches))
    for watch in watches:
        shots = watch.shots
        assert_sound(shots, pictures)
        assert number_in(shots[0].picture) % 25 == shots[0].frame == 0
        assert set(steps(shots[2:])) == {5}
        assert np.array_equal(steps(shots), np.diff([shot.frame for shot in shots]))
        assert [change.type for change in watch.changes] == ["stream.online"]


def test_holding_packets_gives_the_pictures_of_decoding_each_at_once(rtsp, camera):
    with (
        watching(rtsp.url("waves"), fps=2.5) as held,
        watching(rtsp.url("waves"), fps=100) as plain,
    ):
        sampled = held.next_shots(6)
        every = {number_in(shot.picture): shot.picture for shot in plain.shots}
    assert len(every) == FRAMES
    assert all(np.array_equal(shot.picture, every[number_in(shot.picture)]) for shot in sampled)


def test_a_lazy_camera_decodes_little_of_a_still_scene_and_catches_up(rtsp, pictures, monkeypatch):
    decode, decoded = Decoder.decode, []
    monkeypatch.setattr(Decoder, "decode", lambda *given: decoded.append(0) or decode(*given))
    scene = [pictures[0]] * 112 + pictures[1:39]
    with (
        rtsp.publish("still", encode(scene, numbers=False), started_s=time.time() + 1.5),
        watching(rtsp.url("still"), lazy=True) as watch,
    ):
        wait_until(lambda: len(watch.shots) >= 30)
    shots = watch.shots[:30]
    assert set(np.diff([shot.frame for shot in shots[2:]])) == {5}
    assert np.diff([shot.pts_s for shot in shots[2:]]) == pytest.approx(0.2, abs=0.05)
    assert all(shot.like for shot in shots[3:23])
    assert not any(shot.like for shot in shots[23:])
    assert all(np.abs(one.picture.astype(int) - scene[one.frame]).mean() < 8 for one in shots)
    assert len(decoded) < 90


def test_a_resting_camera_whose_rate_is_changed_gives_no_frame_twice(rtsp, pictures):
    with (
        rtsp.publish(
            "still", encode([pictures[0]] * 50, gop=50, numbers=False), started_s=time.time() + 0.5
        ),
        watching(rtsp.url("still"), lazy=True) as watch,
    ):
        wait_until(lambda: watch.shots and watch.shots[-1].frame > 70)
        watch.stream.settings = replace(watch.stream.settings, fps=10)
        watch.next_shots(5)
    assert np.diff([shot.frame for shot in watch.shots]).min() > 0


def test_motion_jpeg_is_sampled_by_the_clock_through_a_change_of_size(pictures):
    halves = [np.ascontiguousarray(picture[::2, ::2]) for picture in pictures]
    clips = [encode(one, "mjpeg", fps=10) for one in (pictures, halves)]
    with http_camera(*clips, frames_each=10) as server, watching(server.url) as watch:
        shots = watch.next_shots(14)
    assert np.median(np.diff([shot.frame for shot in shots])) == 2  # FFmpeg says 25 a second
    assert {shot.size for shot in shots} == {(320, 180), (160, 90)}
    assert_sound(shots, pictures)


def test_h264_keeps_its_pictures_through_a_change_of_size(pictures):
    halves = [np.ascontiguousarray(picture[::2, ::2]) for picture in pictures]
    clips = encode(pictures), encode(halves)
    with http_camera(*clips, frames_each=25) as server, watching(server.url) as watch:
        shots = watch.next_shots(12)
    assert {shot.size for shot in shots} == {(320, 180), (160, 90)}
    assert_sound(shots, pictures)


def test_a_broken_clock_changes_neither_the_rate_nor_the_order(rtsp, camera):
    with ExitStack() as stack:
        ways = {}
        for fault in proxy.FROZEN_CLOCK, proxy.CRAWLING_CLOCK, proxy.CLOCK_BACK:
            way = stack.enter_context(proxy.faulty_proxy(rtsp.port))
            ways[fault] = way, stack.enter_context(watching(rtsp.url("waves", way.port)))
        for fault, (way, watch) in ways.items():
            watch.reach("stream.online")
            way.fault = fault
        wait_until(lambda: all(len(watch.shots) > 18 for _, watch in ways.values()))
    for _, watch in ways.values():
        assert 4.5 <= np.mean(steps(watch.shots)) <= 5.5
        assert 0 < min(gaps := np.diff([shot.pts_s for shot in watch.shots])) <= max(gaps) < 1
        assert len(watch.changes) == 1


@pytest.mark.parametrize(("codec", "fault"), [("h264", proxy.CORRUPT), ("hevc", proxy.LOSS)])
def test_no_broken_picture_is_looked_at(codec, fault, rtsp, pictures):
    with (
        rtsp.publish(codec, encode(pictures, codec)),
        proxy.faulty_proxy(rtsp.port) as way,
        watching(rtsp.url(codec, way.port)) as watch,
    ):
        watch.next_shots(2)
        way.fault = fault
        time.sleep(2.5)
        way.fault = None
        watch.next_shots(4)
    assert_sound(watch.shots, pictures)
    assert watch.stream.counts.dropped["damage"] > 0


def test_silences_are_told_apart(rtsp, pictures):
    """Each takes ten seconds or so, so they run side by side."""
    with ExitStack() as stack:
        stack.enter_context(rtsp.publish("rare", encode(pictures * 5, gop=250)))
        stack.enter_context(rtsp.publish("late", encode(pictures), started_s=time.time() + 12))
        flv = stack.enter_context(http_camera(encode(pictures)))
        mute = stack.enter_context(proxy.faulty_proxy(rtsp.port))
        mute.fault = proxy.STALL
        time.sleep(0.3)
        urls = rtsp.url("rare"), rtsp.url("late"), flv.url, rtsp.url("rare", mute.port)
        rare, late, sound_only, silent = (stack.enter_context(watching(url)) for url in urls)
        sound_only.reach("stream.online")
        flv.no_video.set()
        assert sound_only.reach("stream.offline").cause == "it sends no pictures"
        assert silent.reach("stream.offline").cause == "it does not answer"
        for watch in rare, late:
            watch.reach("stream.online")
            assert number_in(wait_until(watch.shots.copy)[0].picture) % 25 == 0
        assert len(rare.changes) == 1


def test_a_camera_that_is_slower_than_a_short_attempt_is_reached(rtsp, camera, monkeypatch):
    monkeypatch.setattr(reconnect, "FIRST_PATIENCE_S", 0.3)
    monkeypatch.setattr(reconnect, "SHORT_PATIENCE_S", 0.3)
    with proxy.faulty_proxy(rtsp.port) as way:
        way.fault = proxy.SLUGGISH
        with watching(rtsp.url("waves", way.port)) as watch:
            watch.next_shots(3)
    assert [change.type for change in watch.changes] == ["stream.offline", "stream.online"]


def test_a_camera_that_is_down_when_it_is_added_is_waited_for(rtsp, pictures):
    with watching(rtsp.url("soon")) as watch:
        assert "404" in watch.reach("stream.offline").cause
        with rtsp.publish("soon", encode(pictures, gop=5)):
            assert_sound(watch.next_shots(2), pictures)


@pytest.mark.parametrize(
    "login",
    ["viewer:s3cret#@word", "percent:100#s3cret", "percent:100%23s3cret", "blank:", "blank"],
)
def test_a_password_works_as_typed(login, rtsp, camera):
    with watching(rtsp.url("waves", login=login)) as watch:
        assert wait_until(lambda: watch.changes)[0].type == "stream.online"


def test_a_wrong_password_is_tried_once(rtsp, camera):
    with (
        proxy.faulty_proxy(rtsp.port) as way,
        watching(rtsp.url("waves", way.port, "viewer:wr0ng")) as watch,
    ):
        assert "password; trying again in 30 minutes" in watch.reach("stream.offline").cause
        time.sleep(1.5)
        assert way.connections == 1


def test_a_reader_that_cannot_keep_up_skips_to_a_keyframe_and_stays_near(rtsp, camera, pictures):
    with watching(rtsp.url("waves")) as watch:
        watch.cost_s = 0.45  # more than twice what there is
        shots = watch.next_shots(8)
    assert_sound(shots, pictures)
    assert watch.stream.counts.dropped["overload"] > 5
    # Reading on in order, the eighth would be two seconds old.
    assert shots[-1].queued_s - shots[0].queued_s - shots[-1].pts_s < 1


def test_every_frame_that_a_stalled_reader_skips_is_counted(rtsp, camera):
    with watching(rtsp.url("waves")) as watch:
        watch.next_shots(2)
        watch.cost_s = 3
        watch.next_shots(1)
        time.sleep(0.1)
        watch.cost_s = 0
        first, *_, last = watch.shots + watch.next_shots(3)
        missing = (last.frame - first.frame) // 5 - watch.shots.index(last)
    assert missing > 10
    assert missing <= watch.stream.counts.dropped["overload"] <= missing + 2


def test_a_blank_picture_is_told_from_a_dark_one(pictures):
    covered = np.random.default_rng(0).integers(14, 20, pictures[0].shape, np.uint8)
    covered[4:12, 4:80] = 255  # the camera's clock
    assert is_blank(covered)
    assert not is_blank(pictures[0] // 6)
