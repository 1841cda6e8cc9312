"""A video, encoded again as cameras do. That takes a while, so the clips are kept in build/."""

from itertools import islice, repeat
from pathlib import Path

import av
import numpy as np

from tests import media
from tests.rig.clip import Clip, encode

KEPT = Path("build/footage")
CAMERA_FPS = 25
FRAMES = {360: 500, 1080: 250}
RATE_MBPS = {360: None, 1080: 4}
GRAIN_LEVELS = 3.0


def pictures_at(height, video, count):
    with av.open(str(video)) as container:
        for frame in islice(container.decode(video=0), count):
            yield frame.to_ndarray(width=height * 16 // 9, height=height, format="rgb24")


def grainy(pictures):
    """With a sensor's noise, which footage loses when it is scaled up or held still."""
    random, grain = np.random.default_rng(0), None
    for picture in pictures:
        if grain is None:
            grain = random.normal(0, GRAIN_LEVELS, 2 * picture.size // 3).round().astype(np.int16)
        start = random.integers(picture.size // 3)
        noise = grain[start : start + picture.size // 3].reshape(*picture.shape[:2], 1)
        yield (picture + noise).clip(0, 255).astype(np.uint8)


def kept_clip(name, pictures, *, fps=CAMERA_FPS, gop=CAMERA_FPS, rate_mbps=None):
    """At a constant rate, it has grain too."""
    if not (path := KEPT / f"{name}-{gop}-{rate_mbps}.nut").exists():
        pictures = grainy(pictures) if rate_mbps else pictures
        clip = encode(pictures, fps=fps, gop=gop, numbers=False, rate_mbps=rate_mbps)
        KEPT.mkdir(parents=True, exist_ok=True)
        path.write_bytes(clip.content)
    with av.open(str(path)) as container:
        frames = sum(bool(packet.size) for packet in container.demux())
    return Clip(path.read_bytes(), frames, fps, gop)


def camera_clip(video, height, *, still=False):
    """25 frames a second, with a keyframe each second. A still one holds the first picture."""
    with av.open(str(video)) as container:
        count = min(FRAMES[height], container.streams.video[0].frames // CAMERA_FPS * CAMERA_FPS)
    pictures = pictures_at(height, video, count)
    pictures = repeat(next(pictures), count) if still else pictures
    name = f"{video.stem}-{height}{'-still' * still}"
    return kept_clip(name, pictures, rate_mbps=RATE_MBPS[height])


def as_file(clip, path, frames):
    """An MP4 that repeats the clip, to so many frames or more."""
    (nut := path.with_suffix(".nut")).write_bytes(clip.content)
    once = media.repeat(nut, path.with_suffix(".once.mp4"), 1)
    return media.repeat(once, path, -(-frames // clip.frames))
