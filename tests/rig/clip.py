"""Encoded video that can be played in a loop, and whose pictures tell their own number."""

import io
import time
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, count

import av
import numpy as np

BITS = 10
STRIP = 12  # the number takes this part of the height
ENCODERS = {
    "h264": ("libx264", "yuv420p", {"preset": "veryfast", "x264-params": "scenecut=0"}),
    "hevc": (
        "libx265",
        "yuv420p",
        {"preset": "ultrafast", "x265-params": "log-level=none:scenecut=0"},
    ),
    "mjpeg": ("mjpeg", "yuvj420p", {"b": "4M"}),
}


def stamp(picture, number):
    height, width, _ = picture.shape
    bits = number >> (np.arange(width) * BITS // width) & 1
    stamped = picture.copy()
    stamped[: height // STRIP] = 255 * bits[:, None]
    return stamped


def number_in(picture):
    """At any size."""
    height, width, _ = picture.shape
    row = picture[height // STRIP // 2, :, 1]
    return sum(int(row[width * (2 * bit + 1) // (2 * BITS)] > 127) << bit for bit in range(BITS))


@dataclass(frozen=True)
class Clip:
    content: bytes
    """A NUT file."""
    frames: int
    fps: int
    gop: int

    def open(self):
        return av.open(io.BytesIO(self.content))


def encode(pictures, codec="h264", *, fps=25, gop=25, b_frames=0, numbers=True, rate_mbps=None):
    """As cameras do: a keyframe at a fixed interval, with the parameter sets in front of it."""
    name, pix_fmt, options = ENCODERS[codec]
    if rate_mbps:  # a constant rate, where otherwise the quality is constant
        options = options | dict.fromkeys(("b", "maxrate", "bufsize"), f"{rate_mbps}M")
    buffer, pictures = io.BytesIO(), iter(pictures)
    first = next(pictures)
    with av.open(buffer, "w", "nut") as container:
        stream = container.add_stream(name, fps, options | {"g": str(gop), "bf": str(b_frames)})
        stream.height, stream.width = first.shape[:2]
        stream.pix_fmt = pix_fmt
        for number, picture in enumerate(chain([first], pictures)):
            frame = av.VideoFrame.from_ndarray(stamp(picture, number) if numbers else picture)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return Clip(buffer.getvalue(), number + 1, fps, 1 if codec == "mjpeg" else gop)


class Player:
    """Gives a clip's packets, each at its moment and round and round, and checks its pace."""

    def __init__(self, clip, stop, started_s=None):
        self.clip = clip
        self.started_s = started_s or time.time()
        """When frame 0 is due. Frame n is due n / fps later."""
        self.sent = 0
        self.worst_delay_s = 0.0
        self._stop = stop
        self._next = None

    def change(self, clip):
        """Plays another clip of the same kind, from the next keyframe on, and returns when."""
        self._next = self._read(clip)
        return self.keyframe_after(time.time())

    def packets(self):
        clip = self.clip
        stored, first = self._read(clip), 0
        for number in count():
            due_s = self.started_s + number / clip.fps
            if self._stop.wait(due_s - time.time()):
                return
            if self._next and not number % clip.gop:
                stored, self._next, first = self._next, None, number
            place = (number - first) % len(stored)
            payload, is_keyframe, tick = stored[place]
            packet = av.Packet(payload)
            packet.time_base, packet.is_keyframe = Fraction(1, clip.fps), is_keyframe
            packet.dts, packet.pts = number, number - place + tick
            yield packet
            self.sent += 1
            self.worst_delay_s = max(self.worst_delay_s, time.time() - due_s)

    @staticmethod
    def _read(clip):
        with clip.open() as container:
            # With the parameter sets, a reader can follow a change of clip at any keyframe.
            header = container.streams.video[0].codec_context.extradata or b""
            return [
                (header * one.is_keyframe + bytes(one), one.is_keyframe, tick)
                for one in container.demux()
                if one.size
                for tick in [round(one.pts * one.time_base * clip.fps)]
            ]

    def check_rate(self):
        """A rig that falls behind would pass for a slow camera, or flatter the pipeline."""
        due = (time.time() - self.started_s) * self.clip.fps
        assert self.sent >= 0.99 * due - self.clip.fps / 2, f"sent {self.sent} of {due:.0f} frames"

    def keyframe_after(self, moment_s):
        period_s = self.clip.gop / self.clip.fps
        return self.started_s - (self.started_s - moment_s) // period_s * period_s
