"""Clips and snapshots, whose pictures tell their own number, and the archive that keeps them."""

import io
import threading
import time
from contextlib import contextmanager

import av
import numpy as np
import pytest
from PIL import Image

from tests.browser import played
from tests.command import wait_until
from tests.media import number_of, numbered, write_turned, write_video
from tests.rig.clip import encode, number_in
from tests.watching import Watch
from tinywatch.model.decoding import Query
from tinywatch.model.errors import UsageError
from tinywatch.pipeline.evidence import archive, clerk, link
from tinywatch.pipeline.evidence.archive import Archive, keep_archive
from tinywatch.pipeline.evidence.link import EvidenceError, Link, fetch
from tinywatch.pipeline.evidence.orders import Darkroom
from tinywatch.pipeline.evidence.tape import Tape
from tinywatch.pipeline.frames import Frame, Orientation
from tinywatch.pipeline.pace import Turns
from tinywatch.pipeline.reader import Reader
from tinywatch.pipeline.service.wanted import Limits
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.store import Claim, Position, Store
from tinywatch.pipeline.stream import Settings, Shot, Stream, StreamModel
from tinywatch.pipeline.video import Video
from tinywatch.pipeline.watch.rules import Rules

GREY = [np.full((180, 320, 3), 100 + number % 50, np.uint8) for number in range(150)]
MB = 1 << 20


def name(number, kind="jpg"):
    return f"{number:032x}.{kind}"


def taped(source, keep_s=100.0, *, timed=True):
    """The source is closed before anything is cut."""
    with source as container:
        tape = Tape(container.streams.video[0], timed=timed)
        for number, packet in enumerate(one for one in container.demux(video=0) if one.size):
            tape.add(packet, number / 25, keep_s)
    return tape


def numbers_in(content):
    with av.open(io.BytesIO(content)) as clip:
        frames = [*clip.decode(video=0)]
    assert np.allclose(np.diff([frame.time for frame in frames]), 0.04, atol=1e-3)
    return [number_in(frame.to_ndarray(format="rgb24")) for frame in frames]


@pytest.mark.parametrize(
    ("codec", "b_frames", "timed"),
    [
        ("h264", 0, True),
        ("h264", 2, True),
        ("h264", 0, False),
        ("hevc", 0, True),
        ("mjpeg", 0, False),
    ],
)
def test_a_clip_runs_from_the_keyframe_before_and_a_still_is_of_its_moment(codec, b_frames, timed):
    tape = taped(encode(GREY, codec, b_frames=b_frames).open(), timed=timed)
    assert numbers_in(tape.clip(1.4, 3.97)) == [*range(35 if codec == "mjpeg" else 25, 100)]
    still = Image.open(io.BytesIO(Darkroom().jpeg(tape.still(2.41))))
    assert abs(number_in(np.asarray(still)) - 60) <= b_frames


def test_a_clip_holds_the_sources_own_packets_and_stays_upright(tmp_path):
    path = write_turned(tmp_path / "turned.mp4", numbered(30), 90, False)
    (tmp_path / "clip.mp4").write_bytes(taped(av.open(str(path))).clip(0, 9))
    with av.open(str(path)) as source, av.open(str(tmp_path / "clip.mp4")) as clip:
        assert [*map(bytes, clip.demux(video=0))] == [*map(bytes, source.demux(video=0))]
    with Video(Source.parse(tmp_path / "clip.mp4")) as video:
        jpegs = [Darkroom().jpeg(frame) for frame in video.frames()]
    assert [number_of(np.asarray(Image.open(io.BytesIO(one)))) for one in jpegs] == [*range(30)]


def test_clips_play_in_chromium(data):
    clips = [taped(encode(GREY, b_frames=count).open()).clip(1.4, 3.97) for count in (0, 2)]
    clips.append(taped(av.open(str(data / "awkward/sample_h264.ts"))).clip(0, 9))
    results = played(*clips)
    assert [(one["error"], one["width"], one["frames"]) for one in results] == [
        *((None, 320, 75), (None, 320, 75), (None, 854, 30))
    ]
    assert results[0]["seconds"] == pytest.approx(3, abs=0.05)


def test_a_tape_keeps_only_what_a_cue_or_the_next_event_needs():
    with encode(GREY).open() as container:
        tape, cue = Tape(container.streams.video[0]), None
        packets = [one for one in container.demux() if one.size]
        for number, packet in enumerate(packets * 3):
            tape.add(packet, number / 25, 1.0)
            cue = cue or (tape.cue(number / 25, 1.0) if number == 60 else None)
            if number == 280:
                assert numbers_in(tape.clip(cue.from_s, 1.97)) == [*range(25, 50)]
                cue = True
    with pytest.raises(EvidenceError, match="no longer"):
        tape.clip(0, 13)


def test_a_video_that_cannot_be_cut_is_still_read(tmp_path):
    path = write_video(tmp_path / "a.mov", GREY[:3], codec="prores_ks", pix_fmt="yuv422p10le")
    model, rules = StreamModel("m", "", (), None), Rules(clip=True)
    settings = Settings(model, Query(), rules=rules, evidence=tmp_path)
    watch = Watch(stream := Stream(Source.parse(path), settings, Claim("a", "", Position())))
    Reader(stream, watch, Turns(1)).run()
    assert (len(watch.shots), stream.state) == (3, "stream.finished")
    assert "prores video cannot be put in an MP4" in stream.tape_trouble


def test_the_archive_keeps_within_its_caps_across_restarts_and_touches_nothing_else(tmp_path):
    kept = Archive(tmp_path)
    kept.limits = limits = Limits(evidence_mb=1, evidence_days=1)
    for number in range(5):
        kept.put(name(number), 0, MB // 3, bytes(MB // 3), now_s=1e9 + 3600 * number)
    (tmp_path / "1/00/notes.txt").write_text("mine")
    kept.put(name(9), 0, 10, b"half", now_s=1e9)
    assert sorted(tmp_path.rglob("*.jpg")) == [tmp_path / "1/00" / name(n) for n in (3, 4)]
    kept = Archive(tmp_path)
    kept.limits = limits
    kept.tidy(now_s=1e9 + 86400 + 3600 * 3.5)
    assert {path.name for path in tmp_path.glob("*/*/*")} == {name(4), "notes.txt"}
    for wrong in name(3), "../../notes.txt":
        with pytest.raises(EvidenceError, match="not kept"):
            kept.get(wrong, 0)


@contextmanager
def archiving(redis_url, folder):
    stop, store = threading.Event(), Store(redis_url)
    before = store.redis.pubsub_numsub(link.channel(store))
    thread = threading.Thread(target=keep_archive, args=(store, folder, stop))
    thread.start()
    wait_until(lambda: store.redis.pubsub_numsub(link.channel(store)) != before)
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_evidence_is_reached_through_redis_at_whichever_service_has_it(redis_url, tmp_path):
    store, clip = Store(redis_url), np.random.default_rng(0).bytes(3 * MB + 5)
    with pytest.raises(EvidenceError, match="no `tinywatch serve`"):
        fetch(store, name(1, "mp4"))
    with archiving(redis_url, tmp_path / "first"), Link(store) as way:
        way.put(name(1, "mp4"), clip)
        with archiving(redis_url, tmp_path / "second"):
            assert fetch(store, name(1, "mp4")) == clip
            with pytest.raises(EvidenceError, match="not kept"):
                fetch(store, name(2))
    with pytest.raises(UsageError):
        fetch(store, "/etc/passwd")
    assert not store.redis.keys()


def test_the_clerk_waits_for_a_service_and_counts_what_a_full_disk_or_a_flood_costs(
    redis_url, tmp_path, monkeypatch
):
    monkeypatch.setattr(clerk, "RETRY_S", 0.2)
    settings = Settings(StreamModel("m", "", (), None), Query(), evidence="archive")
    stream, other = (
        Stream(Source.parse("a.mp4"), settings, Claim(one, "", Position()), live=True)
        for one in "ab"
    )
    frame = Frame(av.VideoFrame.from_ndarray(GREY[0]), Orientation(), 0, 0)
    worker = clerk.Clerk(store := Store(redis_url))

    def order(number, of=stream):
        shot = Shot(0, 0, frame.size, None, settings, GREY[0], frame)
        return worker.order(of, shot, f"{number:032x}", True, False)[0]

    assert [order(number) for number in range(17)][15:] == [name(15), None]
    assert order(99, other) == name(99)
    threading.Thread(target=worker.run, daemon=True).start()
    wait_until(lambda: not worker.pending and "serve" in stream.evidence_trouble)
    with archiving(redis_url, tmp_path):
        assert Image.open(io.BytesIO(fetch(store, name(15), 10))).size == (320, 180)
        monkeypatch.setattr(archive, "RESERVE_BYTES", 1 << 60)
        order(20)
        wait_until(lambda: stream.counts.evidence_dropped == 2)
        assert "the disk has under" in stream.evidence_trouble
        monkeypatch.undo()
        time.sleep(0.25)
        assert fetch(store, order(21), 10)
