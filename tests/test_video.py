import itertools
import os
from datetime import UTC, datetime

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.media import number_of, numbered, write_turned, write_video
from tinywatch.model.layout import Size
from tinywatch.pipeline.container import VideoError
from tinywatch.pipeline.encoder import Encoder, is_ours
from tinywatch.pipeline.frames import Scaler
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.timing import FrameClock, FrameCounter, Sampler
from tinywatch.pipeline.video import Video


def read(path):
    """The upright pictures, and the error that ended them, if any."""
    pictures, scaler = [], Scaler()
    try:
        with Video(Source.parse(path)) as video:
            pictures.extend(scaler.picture(frame, frame.size) for frame in video.frames())
    except VideoError as error:
        return pictures, str(error)
    return pictures, None


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_every_orientation_comes_out_upright(degrees, mirrored, tmp_path):
    upright = np.zeros((48, 80, 3), np.uint8)
    upright[:16, :32] = 255
    (picture,), _ = read(write_turned(tmp_path / "turned.mp4", [upright], degrees, mirrored))
    assert np.abs(picture.astype(int) - upright).mean() < 2


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuvj420p", "yuv444p", "yuv420p10le"])
@pytest.mark.parametrize("turn", [None, (90, True)])
def test_colours_are_the_same_in_every_range_and_depth(turn, pix_fmt, tmp_path):
    flat = np.full((32, 32, 3), (230, 120, 20), np.uint8)
    (picture,), _ = read(write_video(tmp_path / "flat.mp4", [flat], pix_fmt=pix_fmt, display=turn))
    assert np.abs(picture.astype(int) - flat).max() <= 4


CONTAINERS = [
    ("mp4", {"movflags": "faststart"}),
    ("mp4", {"movflags": "frag_keyframe+empty_moov"}),
    ("mkv", {}),
    ("avi", {"codec": "mpeg4"}),
    ("flv", {}),
    ("ts", {}),
    ("mpg", {"codec": "mpeg2video"}),
    ("wmv", {"codec": "wmv2"}),
]


@pytest.mark.parametrize(("suffix", "options"), CONTAINERS)
def test_a_truncated_file_gives_its_frames_and_says_so(suffix, options, tmp_path):
    path = write_video(tmp_path / f"whole.{suffix}", numbered(100), **options)
    pictures, error = read(path)
    assert ([number_of(picture) for picture in pictures], error) == ([*range(100)], None)

    os.truncate(path, path.stat().st_size // 2 + 1)
    pictures, error = read(path)
    assert 30 < len(pictures) < 60
    assert [number_of(picture) for picture in pictures[:30]] == [*range(30)]
    assert "cut short" in error


def test_what_is_no_video_is_refused_with_the_cause(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("not a video\n" * 500)
    (tmp_path / "notes.txt").write_text("FFmpeg would draw this as ANSI art\n" * 500)
    Image.new("RGB", (32, 32)).save(tmp_path / "still.png")
    Image.new("RGB", (32, 32)).save(tmp_path / "still.jpg")
    assert read(tmp_path / "empty.mp4") == ([], "the file is empty")
    assert read(tmp_path / "missing.mp4") == ([], "No such file or directory")
    for name in ("text.mp4", "notes.txt", "still.png", "still.jpg"):
        assert read(tmp_path / name)[1].startswith("not a video")


def test_a_picture_past_the_limit_is_refused(tmp_path):
    for width, cause in ((16_384, None), (16_386, "past the limit of 16384")):
        wide = [np.zeros((16, width, 3), np.uint8)]
        pictures, error = read(write_video(tmp_path / f"{width}.mkv", wide, codec="ffv1"))
        assert cause in error if cause else (len(pictures), error) == (1, None)


def test_tracks_that_begin_late_leave_the_video_whole(tmp_path):
    path = write_video(tmp_path / "late.ts", numbered(200), rate=5)
    elsewhere = {"mpegts_start_pid": "700", "mpegts_pmt_start_pid": "4000"}
    with path.open("ab") as file, av.open(file, "w", "mpegts", elsewhere) as container:
        for track in [container.add_stream("mp2", 44_100) for _ in range(40)]:
            sound = av.AudioFrame.from_ndarray(np.zeros((1, 23_040), np.int16), "s16", "stereo")
            sound.sample_rate = 44_100
            container.mux(track.encode(sound))
    pictures, error = read(path)
    assert (len(pictures), error) == (200, None)


def test_odd_file_names_are_only_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "plain.mp4", numbered(3))
    for name in ("10:15 %d été.mp4", "concat:a|b.mp4", os.fsdecode(b"caf\xe9.mp4")):
        os.link("plain.mp4", name)
        assert len(read(name)[0]) == 3


def test_the_time_of_filming_comes_from_the_metadata(tmp_path):
    with av.open(str(tmp_path / "dated.mp4"), "w") as container:
        container.metadata["creation_time"] = "2026-03-01T10:00:00Z"
        stream = container.add_stream("libx264", 25, width=32, height=32)
        container.mux(stream.encode(av.VideoFrame(32, 32)) + stream.encode(None))
    with Video(Source.parse(tmp_path / "dated.mp4")) as video:
        assert video.recorded_at == datetime(2026, 3, 1, 10, tzinfo=UTC)


def test_written_video_is_what_browsers_play(tmp_path):
    path = tmp_path / "out.mp4"
    encoder = Encoder(path, Size(33, 17))
    for seconds in (0, 0.2, 1):
        encoder.add(np.full((17, 33, 3), (200, 40, 90), np.uint8), seconds)
    assert not path.exists()
    encoder.close()
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        assert (stream.codec.name, stream.pix_fmt, stream.width) == ("h264", "yuv420p", 34)
        assert [frame.time for frame in container.decode(stream)] == pytest.approx([0, 0.2, 1])
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    assert np.abs(read(path)[0][0].astype(int) - (200, 40, 90)).max() <= 4
    assert is_ours(path)
    assert not is_ours(write_video(tmp_path / "footage.mp4", numbered(2)))


@given(st.lists(st.none() | st.floats(-1e4, 1e4), min_size=1, max_size=30))
def test_time_rises_from_0_whatever_the_timestamps(stamps):
    clock = FrameClock()
    times = [clock.read(stamp, 0.04) for stamp in stamps]
    assert times[0] == 0
    assert all(earlier < later for earlier, later in itertools.pairwise(times))


def test_time_keeps_its_pace_after_a_jump_back():
    clock = FrameClock()
    times = [clock.read(stamp, 0.04) for stamp in (10, 10.5, 3, 3.5)]
    assert times == pytest.approx([0, 0.5, 0.54, 1.04])


@given(st.sampled_from([7, 12.5, 25, 30000 / 1001, 60]), st.sampled_from([0.5, 1, 5, 25, 100]))
def test_sampling_gives_the_wanted_rate_or_every_frame(rate, fps):
    sampler = Sampler(fps)
    taken = sum(sampler.is_due(round(index / rate, 3)) for index in range(round(20 * rate)))
    assert abs(taken - 20 * min(rate, fps)) <= 1


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_frames_after_damage_keep_their_numbers(suffix, tmp_path):
    path = write_video(tmp_path / f"hurt.{suffix}", numbered(200))
    size = path.stat().st_size
    with path.open("r+b") as file:
        file.seek(size // 2)
        file.write(bytes(size // 20))
    with Video(Source.parse(path)) as video:
        seen = {frame.index: Scaler().picture(frame, frame.size) for frame in video.frames()}
    assert [number_of(seen[index]) for index in range(150, 200)] == [*range(150, 200)]
    assert video.damaged == 200 - len(seen) > 0


def test_a_hole_that_only_the_container_notices_is_counted(tmp_path):
    whole = write_video(path := tmp_path / "hurt.ts", numbered(60), qp="30").read_bytes()
    for at in range(len(whole) // 4, len(whole) // 2, len(whole) // 20):
        path.write_bytes(whole[:at] + bytes(6000) + whole[at + 6000 :])
        with Video(Source.parse(path)) as video:
            indices = [frame.index for frame in video.frames()]
        assert (indices[-1], video.damaged) == (59, 60 - len(indices))


def test_a_pause_in_a_sound_video_skips_no_number():
    counter = FrameCounter()
    assert [counter.count(seconds, damaged=False) for seconds in (0, 1, 2, 9, 10)] == [*range(5)]


@pytest.mark.parametrize(("suffix", "codec"), [("avi", "libx264"), ("flv", "flv")])
def test_a_slow_video_keeps_its_times_and_is_whole(suffix, codec, tmp_path):
    path = write_video(tmp_path / f"slow.{suffix}", numbered(20), codec=codec, rate=1, qp="20")
    with Video(Source.parse(path)) as video:
        assert [frame.pts_s for frame in video.frames()] == pytest.approx([*range(20)])
