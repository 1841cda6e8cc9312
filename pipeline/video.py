"""An open source, and one pass over it if it is a file. `feed.py` reads cameras."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import UTC, datetime
from typing import Self, TypeAlias

import av

from tinywatch.model.layout import MAX_MEGAPIXELS
from tinywatch.pipeline.container import (
    READ_TIMEOUT_S,
    VideoError,
    check_size,
    kind_of,
    open_container,
    video_stream,
)
from tinywatch.pipeline.frames import Frame, Orientation
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.timing import FrameClock, FrameCounter
from tinywatch.pipeline.truncation import Extent

FALLBACK_STEP_S = 0.04

Turn: TypeAlias = Callable[[], AbstractContextManager[None]]


class Video:
    """Only the thread that reads it may close it: closing from another crashes FFmpeg."""

    def __init__(self, source: Source, patience_s: float = READ_TIMEOUT_S) -> None:
        self.container = open_container(source, patience_s)
        try:
            self.track = video_stream(self.container)
        except VideoError:
            self.container.close()
            raise
        self.track.codec_context.thread_count = 1
        self.track.codec_context.options = {"max_pixels": str(MAX_MEGAPIXELS * 1_050_000)}
        self.kind = kind_of(self.container)
        self._is_url = source.is_url
        # Some cameras send Motion JPEG with a made-up Content-Length.
        sized = (self.container.size or 0) > 0 and "jpeg" not in self.kind
        self.live = source.is_url and (
            self.kind == "rtsp" or not (self.container.duration or sized)
        )
        self.on_packet: Callable[[av.Packet[av.VideoStream]], None] = lambda _: None
        """Whoever reads the video calls it with each of its packets."""
        self._counter = FrameCounter()
        self._bad_packets = 0
        self._bad_pictures = 0
        self._damaged_at: int | None = None
        self._extent = Extent(self.container, self.track)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.on_packet = lambda _: None  # or a cycle would keep its decoder until a collection
        self.container.close()

    @property
    def damaged(self) -> int:
        """Frames so far that were lost or broken."""
        return self._bad_pictures + max(self._bad_packets, self._counter.skipped)

    @property
    def expected_frames(self) -> int | None:
        """What the file declares. Good for a progress bar, and for nothing that must be exact."""
        if self.live:
            return None
        seconds = (self.container.duration or 0) / av.time_base
        return self.track.frames or round(seconds * (self.track.average_rate or 0)) or None

    @property
    def recorded_at(self) -> datetime | None:
        with suppress(KeyError, ValueError, OverflowError):
            moment = datetime.fromisoformat(self.container.metadata["creation_time"])
            if 1970 < moment.year < 9000:  # a device without a clock writes its epoch
                return moment.replace(tzinfo=moment.tzinfo or UTC)
        return None

    def frames(self, turn: Turn = nullcontext) -> Iterator[Frame]:
        """Every sound picture, in order. Raises VideoError after the last if the rest is lost.

        Each packet is decoded within a `turn()`.
        """
        clock = FrameClock()
        orientation = None
        for raw in self._decode(turn):
            check_size(raw.width, raw.height)
            if orientation is None:
                orientation = Orientation.of(raw)
            step_s = raw.duration * float(raw.time_base or 0) or FALLBACK_STEP_S
            # AVI has only decoding times, from which FFmpeg guesses `pts` wrongly for B-frames.
            stamp = raw.dts if self.kind == "avi" else raw.pts
            stamp_s = None if stamp is None else stamp * float(raw.time_base or 0)
            pts_s = clock.read(stamp_s, step_s)
            if raw.is_corrupt:
                self._bad_pictures += 1
                self._damaged_at = self._counter.index
            index = self._counter.count(pts_s, damaged=self._damaged_at is not None)
            if not raw.is_corrupt:
                yield Frame(raw, orientation, index, pts_s)
        count = self._counter.index + 1
        if not count and self._is_url and self.kind == "mov":
            raise VideoError("this MP4 has its index at the end, so its server must allow ranges")
        since_damage = None if self._damaged_at is None else count - 1 - self._damaged_at
        if self._extent.is_cut_short(since_damage):
            raise VideoError(f"the file is cut short, after {count} frames")
        if not count:
            raise VideoError("none of its pictures can be decoded")

    def _decode(self, turn: Turn) -> Iterator[av.VideoFrame]:
        for packet in self._video_packets():
            try:
                with turn():
                    pictures = self.track.decode(packet)
            except av.FFmpegError:
                self._bad_packets += 1
                self._damaged_at = self._counter.index
            else:
                yield from pictures

    def _video_packets(self) -> Iterator["av.Packet[av.VideoStream] | None"]:
        """Ends with None, which has the decoder give up the pictures that it holds back."""
        try:
            for packet in self.container.demux():
                self._extent.add(packet)
                if packet.size and packet.stream is self.track:
                    self.on_packet(packet)  # type: ignore[arg-type]
                    yield packet  # type: ignore[misc]
        except av.FFmpegError:
            self._extent.tear()
        yield None
