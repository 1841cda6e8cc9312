"""A source's latest packets, from which clips and stills are cut without encoding again."""

import io
import math
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple
from weakref import WeakSet

import av

from tinywatch.pipeline.evidence.link import EvidenceError
from tinywatch.pipeline.frames import Frame, Orientation

MAX_BYTES = 128 << 20
SPARE_S = 2.0  # a frame is looked at a little after its packet came
TIME_BASE = Fraction(1, 90_000)
LEAST_STEP_S = 0.001
LAST_STEP_S = 0.04


class Recorded(NamedTuple):
    payload: bytes
    is_keyframe: bool
    stamp_s: float | None
    at_s: float
    """By the tape's clock: `time.monotonic` for a camera, and its own for a file."""


@dataclass(eq=False)
class Cue:
    """A moment of a tape. For as long as the cue exists, the tape keeps what came from `from_s`."""

    tape: "Tape"
    from_s: float
    at_s: float


class Tape:
    """Of one connection or file. It is made and filled by the thread that reads that."""

    def __init__(self, track: av.VideoStream, *, timed: bool = True) -> None:
        """Raises EvidenceError for a codec that cannot be cut."""
        # A copy of the track's parameters, as the track goes when its source is closed.
        self._holder = av.open(io.BytesIO(), "w", "nut")
        self._kind = track.codec_context.codec.canonical_name
        try:
            self._track = self._holder.add_stream_from_template(track, opaque=True)
        except ValueError:
            raise self._unfit() from None
        self._codec, self._header = track.codec_context.name, track.codec_context.extradata
        self._tick_s = float(track.time_base or 0) * timed
        self._groups: deque[list[Recorded]] = deque()
        self._cues: WeakSet[Cue] = WeakSet()
        self._lock = threading.Lock()
        self._bytes = 0
        self.latest_s = -math.inf
        """Infinite once it has ended."""

    def add(self, packet: "av.Packet[av.VideoStream]", at_s: float, keep_s: float) -> None:
        stamp_s = packet.pts * self._tick_s if packet.pts is not None and self._tick_s else None
        with self._lock:
            groups = self._groups
            if packet.is_keyframe or self._bytes > MAX_BYTES:
                needed_s = min((cue.from_s for cue in self._cues), default=math.inf)
                needed_s = min(needed_s, at_s - keep_s - SPARE_S)
                while groups and (
                    self._bytes > MAX_BYTES or (len(groups) > 1 and groups[1][0].at_s <= needed_s)
                ):
                    self._bytes -= sum(len(one.payload) for one in groups.popleft())
            if packet.is_keyframe:
                groups.append([])
            if groups:
                groups[-1].append(Recorded(bytes(packet), packet.is_keyframe, stamp_s, at_s))
                self._bytes += packet.size
            self.latest_s = at_s

    def end(self) -> None:
        self.latest_s = math.inf

    def cue(self, at_s: float, before_s: float) -> Cue | None:
        """None before the first keyframe."""
        with self._lock:
            if not self._groups or self._groups[0][0].at_s > at_s + SPARE_S:
                return None
            self._cues.add(cue := Cue(self, at_s - before_s, at_s))
            return cue

    def clip(self, from_s: float, to_s: float) -> bytes:
        """An MP4 that starts at the keyframe before `from_s`. Raises EvidenceError."""
        packets, file = self._between(from_s, to_s), io.BytesIO()
        shown = [round(seconds / TIME_BASE) for seconds in _showing_times_s(packets)]
        # Pictures that come before their keyframe lean on the group before, which is not there.
        kept = [(one, pts) for one, pts in zip(packets, shown, strict=True) if pts >= 0]
        order = sorted(pts for _, pts in kept)
        delay = max(due - pts for due, (_, pts) in zip(order, kept, strict=True))
        order.append(order[-1] + round(LAST_STEP_S / TIME_BASE))
        try:
            with av.open(file, "w", "mp4") as container:
                track = container.add_stream_from_template(self._track, opaque=True)
                track.time_base = TIME_BASE
                if self._kind == "hevc":
                    track.codec_context.codec_tag = "hvc1"  # the one that browsers play
                for place, (one, pts) in enumerate(kept):
                    packet = av.Packet(one.payload)
                    packet.stream, packet.time_base = track, TIME_BASE
                    packet.pts, packet.dts = pts, order[place] - delay
                    packet.duration = order[place + 1] - order[place]
                    packet.is_keyframe = one.is_keyframe
                    container.mux(packet)
        except (av.FFmpegError, ValueError):
            raise self._unfit() from None
        return file.getvalue()

    def still(self, at_s: float) -> Frame:
        """The picture of that moment. Raises EvidenceError."""
        decoder, pictures = av.CodecContext.create(self._codec, "r"), deque[av.VideoFrame](maxlen=1)
        assert isinstance(decoder, av.VideoCodecContext)
        decoder.extradata, decoder.thread_count = self._header, 1
        try:
            for one in self._between(at_s, at_s):
                pictures += decoder.decode(av.Packet(one.payload))
            pictures += decoder.decode(None)
        except av.FFmpegError:
            pictures.clear()
        if not pictures or pictures[0].is_corrupt:
            raise EvidenceError("its picture is broken")
        return Frame(pictures[0], Orientation.of(pictures[0]), 0, 0.0)

    def _unfit(self) -> EvidenceError:
        return EvidenceError(f"its {self._kind} video cannot be put in an MP4")

    def _between(self, from_s: float, to_s: float) -> list[Recorded]:
        with self._lock:
            groups = [group for group in self._groups if group[0].at_s <= to_s]
            first = max((n for n, group in enumerate(groups) if group[0].at_s <= from_s), default=0)
            packets = [one for group in groups[first:] for one in group if one.at_s <= to_s]
        if not packets:
            raise EvidenceError("its video is no longer held")
        return packets


def _showing_times_s(packets: Sequence[Recorded]) -> list[float]:
    """From the first packet's. Timestamps that make no sense give way to even steps."""
    length_s = packets[-1].at_s - packets[0].at_s
    step_s = max(length_s / max(1, len(packets) - 1), LEAST_STEP_S)
    stamps = [one.stamp_s for one in packets[1:] if one.stamp_s is not None]
    if stamps and len(stamps) == len(packets) - 1:
        first = packets[0].stamp_s  # RTSP gives a connection's first packet none
        stamps.insert(0, min(stamps) - step_s if first is None else first)
        distinct = len({round(stamp / LEAST_STEP_S) for stamp in stamps}) == len(stamps)
        if distinct and abs(max(stamps) - min(stamps) - length_s) < SPARE_S:
            return [stamp - stamps[0] for stamp in stamps]
    return [place * step_s for place in range(len(packets))]
