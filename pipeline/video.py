"""An open source, and one pass over it if it is a file. `feed.py` reads cameras."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import UTC, datetime
from itertools import chain, islice
from typing import Self, TypeAlias

import av
from av.codec.hwaccel import HWAccel

from tinywatch.model.layout import MAX_MEGAPIXELS
from tinywatch.pipeline.container import (
    READ_TIMEOUT_S,
    VideoError,
    check_size,
    demux,
    kind_of,
    open_container,
    video_stream,
)
from tinywatch.pipeline.frames import Frame, Moment, Orientation
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.thinning import LOOK_AHEAD, Packet, Thinner, can_thin
from tinywatch.pipeline.timing import MAX_REORDER_S, FrameClock, FrameCounter
from tinywatch.pipeline.truncation import Extent

FALLBACK_STEP_S = 0.04
THREADED_FROM_PX = 1280 * 720
MAX_THREADS = 4

Turn: TypeAlias = Callable[[], AbstractContextManager[None]]


class Video:
    """Only the thread that reads it may close it: closing from another crashes FFmpeg."""

    def __init__(
        self, source: Source, patience_s: float = READ_TIMEOUT_S, accel: HWAccel | None = None
    ) -> None:
        self.container = open_container(source, patience_s, accel)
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
        self._tick_s = float(self.track.time_base or 0)
        self._turn: Turn = nullcontext
        self._thinner: Thinner | None = None
        self._orientation: Orientation | None = None
        self._all_lost = False
        self._clock = FrameClock()
        self._counter = FrameCounter()
        self._bad_packets = 0
        self._bad_pictures = 0
        self._damaged_at: int | None = None
        self._stamp: int | None = None
        self._hole = range(0)
        """The stamps of the frames that were just counted as lost."""
        self._extent = Extent(self.container, self.track)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.on_packet = lambda _: None  # or a cycle would keep its decoder until a collection
        self._thinner = None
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

    def spread_over(self, cores: int) -> None:
        """Before the first frame. Threads cost more CPU, so only large pictures get them."""
        large = self.track.width * self.track.height >= THREADED_FROM_PX
        if cores > 1 and large and not self.track.codec_context.is_hwaccel:
            self.track.codec_context.thread_type = "FRAME"
            self.track.codec_context.thread_count = min(cores, MAX_THREADS)

    def frames(self, turn: Turn = nullcontext) -> Iterator[Frame]:
        """Every sound picture, in order. Raises VideoError after the last if the rest is lost.

        Each packet is decoded within a `turn()`.
        """
        self._turn = turn
        return self._frames(self._taped(self._video_packets()))

    def moments(self, turn: Turn = nullcontext) -> Iterator[Frame | Moment]:
        """As `frames`, for a caller that wants few: `look_at` decodes those that are moments."""
        self._turn, packets, context = turn, self._video_packets(), self.track.codec_context
        first = [*islice(packets, LOOK_AHEAD)] if self.kind == "mov" else []
        packets = self._taped(chain(first, packets))
        if not can_thin(context, first):
            yield from self._frames(packets)
            return
        self._thinner = Thinner(context, packets, self._decode)
        for stamp, duration in self._thinner.stamps():
            yield Moment(*self._place(stamp, duration))
        self._check_whole()

    def look_at(self, moment: Frame | Moment, rest_s: float) -> Frame | None:
        """Takes the latest of `moments`. The caller wants none of those in the next `rest_s`.

        None if its picture is damaged.
        """
        if isinstance(moment, Frame):
            return moment
        assert self._thinner
        raw = self._thinner.picture(int(rest_s / self._tick_s))
        self._all_lost = raw is None and self._orientation is None
        return None if raw is None else self._frame(raw, moment.index, moment.pts_s)

    def _frames(self, packets: Iterator[Packet]) -> Iterator[Frame]:
        self._all_lost = True
        for packet in chain(packets, [None]):  # None gets the pictures that are held back
            for raw in self._decode(packet):
                if raw.is_corrupt:
                    self._damaged_at = self._counter.index
                # AVI has only decoding times, from which FFmpeg guesses `pts` wrongly for B-frames.
                stamp = raw.dts if self.kind == "avi" else raw.pts
                if stamp is not None and stamp in self._hole:  # it was held back across the hole
                    continue
                if frame := self._frame(raw, *self._place(stamp, raw.duration)):
                    self._all_lost = False
                    yield frame
        self._check_whole()

    def _place(self, stamp: int | None, duration: int) -> tuple[int, float]:
        """The next frame's number and seconds."""
        stamp_s = None if stamp is None else stamp * self._tick_s
        pts_s = self._clock.read(stamp_s, duration * self._tick_s or FALLBACK_STEP_S)
        before = self._counter.index
        index = self._counter.count(pts_s, damaged=self._damaged_at is not None)
        if index > before + 1 and stamp is not None and self._stamp is not None:
            self._hole = range(max(self._stamp, stamp - int(MAX_REORDER_S / self._tick_s)), stamp)
        elif stamp is not None and stamp > self._hole.stop + len(self._hole):
            self._hole = range(0)
        self._stamp = stamp
        return index, pts_s

    def _frame(self, raw: av.VideoFrame, index: int, pts_s: float) -> Frame | None:
        check_size(raw.width, raw.height)
        if self._orientation is None:
            self._orientation = Orientation.of(raw)
        self._bad_pictures += raw.is_corrupt
        return None if raw.is_corrupt else Frame(raw, self._orientation, index, pts_s)

    def _check_whole(self) -> None:
        count = self._counter.index + 1
        if not count and self._is_url and self.kind == "mov":
            raise VideoError("this MP4 has its index at the end, so its server must allow ranges")
        since_damage = None if self._damaged_at is None else count - 1 - self._damaged_at
        if self._extent.is_cut_short(since_damage):
            raise VideoError(f"the file is cut short, after {count} frames")
        if not count or self._all_lost:
            raise VideoError("none of its pictures can be decoded")

    def _decode(self, packet: "Packet | None") -> list[av.VideoFrame]:
        try:
            with self._turn():
                return self.track.decode(packet)
        except av.FFmpegError:
            self._bad_packets += 1
            self._damaged_at = self._counter.index
            return []

    def _taped(self, packets: Iterator[Packet]) -> Iterator[Packet]:
        """A tape times a packet by how far the reader has come, so none may go to it early."""
        for packet in packets:
            self.on_packet(packet)
            yield packet

    def _video_packets(self) -> Iterator[Packet]:
        try:
            for packet in demux(self.container):
                self._extent.add(packet)
                if packet.size and packet.stream is self.track:
                    if packet.is_corrupt:  # a hole follows, which the decoder may not notice
                        self._damaged_at = self._counter.index
                    yield packet
        except av.FFmpegError:
            self._extent.tear()
