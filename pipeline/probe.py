"""A short look at a source: what it sends, or why it does not."""

import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import av

from tinywatch.model.layout import Size
from tinywatch.pipeline.container import READ_TIMEOUT_S, VideoError, cause_of, check_size, demux
from tinywatch.pipeline.feed import FIRST_FRAME_TIMEOUT_S
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.video import Video

ENOUGH_S = 2.0


@dataclass(frozen=True)
class Sample:
    codec: str
    size: Size
    fps: float | None = None
    """As measured, for a camera."""
    keyframe_every_s: float | None = None
    """None if a camera sent no second keyframe while we looked."""


def probe(source: Source) -> Sample:
    """Raises VideoError."""
    with Video(source) as video:
        codec = video.track.codec_context.name
        if not video.live:
            return Sample(codec, next(video.frames()).size)
        try:
            return _watch(video, codec)
        except av.FFmpegError as error:
            raise VideoError(cause_of(error)) from None


def _watch(video: Video, codec: str) -> Sample:
    started_s = time.monotonic()
    arrivals_s: list[float] = []
    keyframes_s: list[float] = []
    size = None
    for packet in demux(video.container):
        now_s = time.monotonic()
        if packet.size and packet.stream is video.track and (keyframes_s or packet.is_keyframe):
            arrivals_s.append(now_s)
            keyframes_s += [now_s] * packet.is_keyframe
            with suppress(av.FFmpegError):  # a stream gets over a bad packet too
                for raw in video.track.decode(packet):
                    check_size(*(size := Size(raw.width, raw.height)))
        if not size and now_s - started_s > FIRST_FRAME_TIMEOUT_S:
            break
        if size and now_s - keyframes_s[0] > (ENOUGH_S if keyframes_s[1:] else READ_TIMEOUT_S):
            break
    if not size:
        raise VideoError("it sends no pictures")
    gaps_s = [later - earlier for earlier, later in pairwise(keyframes_s)]
    later_s = arrivals_s[len(arrivals_s) // 4 :]  # the first ones were waiting, and come at once
    fps = (len(later_s) - 1) / (later_s[-1] - later_s[0] or 1)
    return Sample(codec, size, fps, max(gaps_s, default=None))
