"""Decoding only those packets of a recording that the wanted pictures need.

An MP4's packets tell each frame's number and time, so a picture can wait until it is asked for.
"""

from collections import deque
from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from itertools import pairwise
from typing import TypeAlias

import av

Packet: TypeAlias = "av.Packet[av.VideoStream]"

LOOK_AHEAD = 32
MAX_HELD_PACKETS = 1000
MAX_HELD_BYTES = 32 << 20
PROGRESSIVE = 1  # FFmpeg's field order
# Where the header tells the size of a unit's length; a unit's kind, from its first byte; the
# kinds that are pictures; and of those, the ones past which nothing refers back (IDR).
SYNTAX: dict[str, tuple[int, Callable[[int], int], range, tuple[int, ...]]] = {
    "h264": (4, lambda byte: byte & 31, range(1, 6), (5,)),
    "hevc": (21, lambda byte: byte >> 1 & 63, range(32), (19, 20)),
}


def starts_afresh(packet: Packet, codec: str, header: bytes) -> bool:
    """A keyframe need not: what follows it may still refer to pictures before it."""
    if not packet.is_keyframe or codec not in SYNTAX:
        return False
    place, kind_of, pictures, fresh = SYNTAX[codec]
    if len(header) <= place or header[0] != 1:
        return False
    content, length_bytes, at = memoryview(packet), (header[place] & 3) + 1, 0
    while at + length_bytes < len(content):
        if (kind := kind_of(content[at + length_bytes])) in pictures:
            return kind in fresh
        at += length_bytes + int.from_bytes(content[at : at + length_bytes])
    return False


def can_thin(context: av.VideoCodecContext, first: list[Packet]) -> bool:
    """Whether an MP4 that begins with these packets has a frame for each, and honest times."""
    if not first or not starts_afresh(first[0], context.name, context.extradata or b""):
        return False
    reordered = any((one.pts or 0) > (other.pts or 0) for one, other in pairwise(first))
    whole_frames = context.name == "hevc" or context.field_order == PROGRESSIVE
    return whole_frames and reordered == context.has_b_frames


class Thinner:
    """Times are the packets' own ticks."""

    def __init__(
        self,
        context: av.VideoCodecContext,
        packets: Iterator[Packet],
        decode: Callable[["Packet | None"], list[av.VideoFrame]],
    ) -> None:
        self._context = context
        self._header = context.extradata or b""
        self._packets = packets
        self._decode = decode
        self._held: deque[Packet] = deque()
        self._held_bytes = 0
        self._fresh: deque[Packet] = deque()
        """Those among the held that start afresh."""
        self._unshown: list[tuple[int, int]] = []
        self._pictures: deque[av.VideoFrame] = deque()
        self._read_to = self._shown = -(1 << 63)
        self._drained = False

    def stamps(self) -> Iterator[tuple[int, int]]:
        """Each frame's time and duration, in the order of showing."""
        while self._read() or self._unshown:
            # No packet is shown before it is decoded, so none that is yet to come precedes these.
            while self._unshown and self._unshown[0][0] <= self._read_to:
                self._shown, duration = heappop(self._unshown)
                yield self._shown, duration
            while len(self._held) > MAX_HELD_PACKETS or self._held_bytes > MAX_HELD_BYTES:
                self._pass_over_groups()
                self._feed(lambda stamp: stamp <= self._shown)

    def picture(self, rest: int) -> av.VideoFrame | None:
        """That of the latest stamp, unless it is lost. None is wanted for `rest` ticks after it."""
        wanted, pictures = self._shown, self._pictures
        self._pass_over_groups()
        while not (pictures and (pictures[-1].pts or 0) >= wanted) and not self._drained:
            self._feed(lambda stamp: stamp != wanted and stamp < wanted + rest)
        self._forget_shown()
        return pictures.popleft() if pictures and pictures[0].pts == wanted else None

    def _read(self) -> bool:
        if (packet := next(self._packets, None)) is None:
            self._read_to = 1 << 63
            return False
        self._held.append(packet)
        self._held_bytes += packet.size
        if not packet.is_discard:  # else an edit list cuts it
            heappush(self._unshown, (packet.pts or 0, packet.duration or 0))
            if starts_afresh(packet, self._context.name, self._header):
                self._fresh.append(packet)
        self._read_to = packet.dts or 0
        return True

    def _take(self) -> Packet:
        packet = self._held.popleft()
        self._held_bytes -= packet.size
        if self._fresh and self._fresh[0] is packet:
            self._fresh.popleft()
        return packet

    def _pass_over_groups(self) -> None:
        begun = [one for one in self._fresh if (one.pts or 0) <= self._shown]
        while begun and self._held[0] is not begun[-1]:
            self._take()

    def _feed(self, is_unwanted: Callable[[int], bool]) -> None:
        packet = self._take() if self._held or self._read() else None
        self._drained = packet is None
        # In H.265, a picture that is marked so may still serve a higher layer.
        spare = packet is not None and self._context.name == "h264" and is_unwanted(packet.pts or 0)
        self._context.skip_frame = "NONREF" if spare else "DEFAULT"
        self._pictures += self._decode(packet)
        self._forget_shown()

    def _forget_shown(self) -> None:
        while self._pictures and (self._pictures[0].pts or 0) < self._shown:
            self._pictures.popleft()
