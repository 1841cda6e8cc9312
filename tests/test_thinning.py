"""A file of which few frames are wanted gives those that decoding all of it would."""

import os

import av
import numpy as np
import pytest

from tests.media import numbered, write_video
from tests.watching import played
from tinywatch.pipeline import thinning, video
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.timing import Sampler
from tinywatch.pipeline.video import Video

ENCODINGS = {
    "B-frames": ("libx264", {"bf": "3", "x264-params": "b-adapt=0:scenecut=0"}),
    "P-frames": ("libx264", {"bf": "0"}),
    "open groups": ("libx264", {"x264-params": "open-gop=1:b-adapt=0:scenecut=0"}),
    "rolling refresh": ("libx264", {"bf": "0", "x264-params": "intra-refresh=1"}),
    "interlaced": ("libx264", {"x264-params": "tff=1"}),
    "H.265, open": ("libx265", {"x265-params": "log-level=none"}),
    "H.265, closed": ("libx265", {"x265-params": "log-level=none:open-gop=0"}),
}
WISHES = [(5, None), (0.4, None), (11, slice(37, 101)), (None, slice(70, None)), (99, None)]


def drifting(path, encoding="B-frames"):
    """Each picture is made from others, so one that lacks them comes out wrong."""
    codec, options = ENCODINGS[encoding]
    sheet = np.random.default_rng(0).integers(0, 255, (16, 64, 3), np.uint8).repeat(4, 0)
    with av.open(str(path), "w") as container:
        options = options | {"g": "20", "preset": "veryfast"}
        stream = container.add_stream(codec, 25, options, width=96, height=64)
        for step in range(130):
            picture = np.ascontiguousarray(sheet.repeat(4, 1)[:, step : step + 96])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode(None))
    return path


def content(shots):
    return [(one.frame, one.pts_s, one.picture.tobytes()) for one in shots]


def picked(shots, fps, frames):
    sampler = Sampler(fps)
    return [one for one in shots[frames or slice(None)] if sampler.is_due(one.pts_s)]


def assert_thins_right(path, **options):
    every = played(path).shots
    for fps, frames in WISHES:
        assert content(played(path, fps, frames, **options).shots) == content(
            picked(every, fps, frames)
        )


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_the_wanted_frames_are_those_of_decoding_everything(encoding, tmp_path):
    assert_thins_right(drifting(tmp_path / "a.mp4", encoding))


def test_so_they_are_with_threads_and_with_little_room(tmp_path, monkeypatch):
    monkeypatch.setattr(video, "THREADED_FROM_PX", 0)
    monkeypatch.setattr(thinning, "MAX_HELD_PACKETS", 7)
    path = drifting(tmp_path / "a.mp4")
    assert_thins_right(path, cores=3)
    assert content(played(path, cores=3).shots) == content(played(path).shots)


def test_so_they_are_in_video_as_devices_save_it(data):
    for path in [*(data / "awkward").glob("*.mp4"), data / "awkward/dolbyVision-hdr.MOV"]:
        every = played(path).shots
        assert content(played(path, 7).shots) == content(picked(every, 7, None)), path.name


@pytest.mark.parametrize(
    ("wishes", "most"), [({"fps": 5}, 90), ({"fps": 0.4}, 30), ({"resumed_at": 125}, 12)]
)
def test_few_pictures_are_decoded(wishes, most, tmp_path, monkeypatch):
    decode, pictures = Video._decode, []

    def counting(self, packet):
        pictures.extend(made := decode(self, packet))
        return made

    monkeypatch.setattr(Video, "_decode", counting)
    assert len(played(drifting(tmp_path / "a.mp4"), **wishes).shots) <= len(pictures) <= most


def test_packets_reach_a_tape_no_sooner_than_their_frames_need(tmp_path):
    with Video(Source.parse(drifting(tmp_path / "a.mp4"))) as opened:
        opened.on_packet = (taped := []).append
        assert max(len(taped) - one.index for one in opened.moments()) <= 5


@pytest.mark.parametrize("cores", [1, 2])
def test_damage_and_a_cut_are_told_and_shift_no_number(cores, tmp_path, monkeypatch):
    monkeypatch.setattr(video, "THREADED_FROM_PX", 0)
    path = write_video(tmp_path / "hurt.mp4", numbered(200), movflags="faststart")
    whole, size = played(path, 5).shots, path.stat().st_size
    with path.open("r+b") as file:
        file.seek(size // 2)
        file.write(bytes(size // 20))
    for fps in 5, None:
        hurt = played(path, fps, cores=cores)
        assert content(picked(hurt.shots, 5, None)[-10:]) == content(whole[-10:])
        assert "damaged frames left out" in hurt.changes[-1].cause
    os.truncate(path, size // 3)
    assert "cut short" in played(path, 5, cores=cores).changes[-1].cause
