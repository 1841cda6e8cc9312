"""One pass over a file, or one connection to a camera."""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import av
from av.container import InputContainer
from av.stream import Disposition

from tinywatch.model.errors import TinywatchError
from tinywatch.pipeline.frames import Frame, Orientation
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.timing import FrameClock, FrameCounter

MAX_SIDE_PX = 16_384
MAX_MEGAPIXELS = 70
OPEN_TIMEOUT_S = 10.0
READ_TIMEOUT_S = 8.0
FIRST_FRAME_TIMEOUT_S = 30.0
FALLBACK_STEP_S = 0.04
SHORTFALL_S = 0.25  # how much of its declared length a whole file may lack
UNKNOWN_AVI_LENGTH = 1 << 30  # what a writer that cannot go back leaves in the header
LAST_FEW = 3  # parsers and decoders hold back a few, so a cut need not show in the very last
NOT_VIDEO = {"tty", "bin", "xbin", "adf", "idf", "image2", "concat"}  # text, stills, lists
REFUSALS = (av.HTTPUnauthorizedError, av.HTTPForbiddenError)


class VideoError(TinywatchError):
    """The message is the cause alone. It never holds the URL."""


class NotVideoError(VideoError):
    """The source answers, but with nothing that can be used."""


class RefusedError(VideoError):
    """Wrong credentials. Trying again would get us locked out."""


class Video:
    """Open, read and close it in one thread: closing from another crashes FFmpeg."""

    def __init__(self, source: Source) -> None:
        self._container = _open(source)
        try:
            self._stream = _video_stream(self._container)
        except VideoError:
            self._container.close()
            raise
        self._stream.codec_context.thread_count = 1
        self._stream.codec_context.options = {"max_pixels": str(MAX_MEGAPIXELS * 1_050_000)}
        self._kind = self._container.format.name.split(",")[0]
        self._is_url = source.is_url
        # Some cameras send Motion JPEG with a made-up Content-Length.
        sized = (self._container.size or 0) > 0 and "jpeg" not in self._kind
        self.live = source.is_url and (
            self._kind == "rtsp" or not (self._container.duration or sized)
        )
        self._counter = FrameCounter()
        self._bad_packets = 0
        self._bad_pictures = 0
        self._damaged_at: int | None = None
        self._packets = 0
        self._read_until_s = 0.0
        self._torn_at_packet: int | None = None
        self._deadline_s = time.monotonic() + FIRST_FRAME_TIMEOUT_S

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    @property
    def damaged(self) -> int:
        """Frames so far that were lost or broken."""
        return self._bad_pictures + max(self._bad_packets, self._counter.skipped)

    @property
    def expected_frames(self) -> int | None:
        """What the file declares. Good for a progress bar, and for nothing that must be exact."""
        if self.live:
            return None
        seconds = (self._container.duration or 0) / av.time_base
        return self._stream.frames or round(seconds * (self._stream.average_rate or 0)) or None

    @property
    def recorded_at(self) -> datetime | None:
        if self.live:
            return None
        with suppress(KeyError, ValueError, OverflowError):
            moment = datetime.fromisoformat(self._container.metadata["creation_time"])
            if 1970 < moment.year < 9000:  # a device without a clock writes its epoch
                return moment.replace(tzinfo=moment.tzinfo or UTC)
        return None

    def frames(self) -> Iterator[Frame]:
        """Every sound picture, in order. Raises VideoError after the last if the rest is lost."""
        clock = FrameClock()
        orientation = None
        arrived_s = time.monotonic()
        for raw in self._decode():
            _check_size(raw.width, raw.height)
            if orientation is None:
                orientation = Orientation.of(raw)
            if self.live:
                step_s = time.monotonic() - arrived_s
                arrived_s += step_s
                self._deadline_s = arrived_s + READ_TIMEOUT_S
            else:
                step_s = raw.duration * float(raw.time_base or 0) or FALLBACK_STEP_S
            # AVI has only decoding times, from which FFmpeg guesses `pts` wrongly for B-frames.
            stamp = raw.dts if self._kind == "avi" else raw.pts
            stamp_s = None if stamp is None else stamp * float(raw.time_base or 0)
            pts_s = clock.read(stamp_s, step_s)
            if raw.is_corrupt:
                self._bad_pictures += 1
                self._damaged_at = self._counter.index
            index = self._counter.count(pts_s, damaged=self._damaged_at is not None)
            if not raw.is_corrupt:
                yield Frame(raw, orientation, index, pts_s)
        count = self._counter.index + 1
        if self.live:
            raise VideoError("the stream ended")
        if not count and self._is_url and self._kind == "mov":
            raise VideoError("this MP4 has its index at the end, so its server must allow ranges")
        if self._is_cut_short():
            raise VideoError(f"the file is cut short, after {count} frames")
        if not count:
            raise VideoError("none of its pictures can be decoded")

    def _decode(self) -> Iterator[av.VideoFrame]:
        waiting_for_keyframe = self.live
        for packet in self._video_packets():
            if waiting_for_keyframe and (packet is None or not packet.is_keyframe):
                continue
            waiting_for_keyframe = False
            try:
                yield from self._stream.decode(packet)
            except av.FFmpegError:
                self._bad_packets += 1
                self._damaged_at = self._counter.index
                waiting_for_keyframe = self.live

    def _video_packets(self) -> Iterator["av.Packet[av.VideoStream] | None"]:
        """Ends with None, which has the decoder give up the pictures that it holds back."""
        try:
            # Sound is read too: a file's declared length is that of its longest track.
            for packet in self._container.demux():
                if self.live and time.monotonic() > self._deadline_s:
                    raise VideoError("it sends no pictures")
                if not packet.size:
                    self._packets += packet.dts is not None and packet.stream is self._stream
                    continue
                if packet.is_corrupt:
                    self._torn_at_packet = self._packets
                if packet.pts is not None and packet.time_base:
                    end_s = (packet.pts + (packet.duration or 0)) * float(packet.time_base)
                    self._read_until_s = max(self._read_until_s, end_s)
                if packet.stream is self._stream:
                    self._packets += 1
                    yield packet  # type: ignore[misc]
        except av.FFmpegError as error:
            if self.live:
                raise VideoError(_cause(error)) from None
            self._torn_at_packet = self._packets
        yield None

    def _is_cut_short(self) -> bool:
        container, stream = self._container, self._stream
        if self._torn_at_packet is not None and self._torn_at_packet >= self._packets - LAST_FEW:
            return True
        match self._kind:
            case "mov":
                return self._packets < len(stream.index_entries)
            case "avi" if stream.frames < UNKNOWN_AVI_LENGTH:  # its count has dropped frames too
                declared_s = stream.frames * float(stream.time_base or 0)
            case "matroska" | "flv":
                declared_s = (container.duration or 0) / av.time_base
            case "mpegts":  # declares no length, but is made of packets of one size
                return all(max(container.size or 0, 0) % size for size in (188, 192, 204))
            case _:  # all that tells is damage to the last pictures
                last = self._counter.index - LAST_FEW
                return self._damaged_at is not None and self._damaged_at >= last
        return self._read_until_s < declared_s - SHORTFALL_S - float(
            1 / (stream.guessed_rate or 25)
        )


def _open(source: Source) -> InputContainer:
    options = {"protocol_whitelist": "file"}
    if source.is_url:
        options = {
            "protocol_whitelist": "http,https,rtsp,rtsps,rtp,tcp,tls,crypto",
            "rtsp_transport": "tcp",
            "allowed_media_types": "video",
            "timeout": str(int(READ_TIMEOUT_S * 1e6)),
            "analyzeduration": "500000",
        }
    try:
        if not source.is_url and Path(source.location).stat().st_size == 0:
            raise VideoError("the file is empty")
        return av.open(
            source.location,
            container_options=options,
            metadata_errors="replace",
            timeout=(OPEN_TIMEOUT_S, READ_TIMEOUT_S) if source.is_url else None,
        )
    except REFUSALS:
        raise RefusedError("it refused the user name or password") from None
    except (av.FFmpegError, OSError) as error:
        if source.scheme[:4] != "rtsp":
            if isinstance(error, av.InvalidDataError | av.EOFError):
                raise NotVideoError("not a video, or cut short before its index") from None
            if isinstance(error, av.HTTPNotFoundError):
                raise NotVideoError(_cause(error)) from None
        raise VideoError(_cause(error)) from None


def _cause(error: av.FFmpegError | OSError) -> str:
    """Only `strerror`: the error's full text holds the URL."""
    return "it does not answer" if isinstance(error, av.ExitError) else str(error.strerror)


def _video_stream(container: InputContainer) -> av.VideoStream:
    kind = container.format.name
    # Motion JPEG is stills one after another, and only its name tells it from a photograph.
    motion = kind == "jpeg_pipe" and not container.name.lower().endswith((".jpg", ".jpeg"))
    if kind in NOT_VIDEO or (kind.endswith("_pipe") and not motion):
        raise NotVideoError("not a video")
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream) or stream.disposition & Disposition.attached_pic:
        raise NotVideoError("it has no video")
    if not stream.codec_context:
        raise NotVideoError("its video codec is not supported")
    _check_size(stream.width, stream.height)
    return stream


def _check_size(width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE_PX or width * height > MAX_MEGAPIXELS * 1e6:
        raise NotVideoError(
            f"its pictures are {width}×{height}, past the limit of {MAX_SIDE_PX} pixels a side"
            f" and {MAX_MEGAPIXELS} megapixels",
        )
