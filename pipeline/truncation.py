"""Telling a file that was cut short from one that has ended."""

from typing import Any

import av
from av.container import InputContainer

from tinywatch.pipeline.container import kind_of

SHORTFALL_S = 0.25  # how much of its declared length a whole file may lack, beside one frame
UNKNOWN_AVI_LENGTH = 1 << 30  # what a writer that cannot go back leaves in the header
LAST_FEW = 3  # parsers and decoders hold back a few, so a cut need not show in the very last
TS_PACKET_BYTES = (188, 192, 204)


class Extent:
    """How far a file's packets reach, to hold against what the file declares."""

    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        self._container = container
        self._stream = stream
        self._declared_s = _declared_s(container, stream)
        self._video_packets = 0
        self._reaches_s = 0.0
        self._torn_at: int | None = None

    def add(self, packet: "av.Packet[Any]") -> None:
        """Takes every track's packets: a file's declared length is that of its longest."""
        if packet.is_corrupt:
            self.tear()
        if self._declared_s and packet.pts is not None and packet.time_base:
            end_s = (packet.pts + (packet.duration or 0)) * float(packet.time_base)
            self._reaches_s = max(self._reaches_s, end_s)
        if packet.stream is self._stream and (packet.size or packet.dts is not None):
            self._video_packets += 1

    def tear(self) -> None:
        self._torn_at = self._video_packets

    def is_cut_short(self, frames_since_damage: int | None) -> bool:
        container, stream = self._container, self._stream
        if self._torn_at is not None and self._torn_at >= self._video_packets - LAST_FEW:
            return True
        if self._declared_s is not None:
            frame_s = float(1 / (stream.guessed_rate or 25))
            return self._reaches_s < self._declared_s - SHORTFALL_S - frame_s
        match kind_of(container):
            case "mov":
                return self._video_packets < len(stream.index_entries)
            case "mpegts":  # declares no length, but is made of packets of one size
                return all((container.size or 0) % size for size in TS_PACKET_BYTES)
            case _:  # all that tells is damage to the last pictures
                return frames_since_damage is not None and frames_since_damage <= LAST_FEW


def _declared_s(container: InputContainer, stream: av.VideoStream) -> float | None:
    """None for a kind of file whose length is not declared, but guessed from what is there."""
    kind = kind_of(container)
    if kind == "avi" and stream.frames < UNKNOWN_AVI_LENGTH:  # its count has dropped frames too
        return stream.frames * float(stream.time_base or 0)
    return (container.duration or 0) / av.time_base if kind in ("matroska", "flv") else None
