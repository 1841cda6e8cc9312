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
from tinywatch.pipeline.timing import FrameClock

MAX_SIDE_PX = 16_384
MAX_MEGAPIXELS = 70
OPEN_TIMEOUT_S = 10.0
READ_TIMEOUT_S = 8.0
FIRST_FRAME_TIMEOUT_S = 30.0
FALLBACK_STEP_S = 0.04
SHORTFALL_S = 0.5  # how much of its declared length a whole file may lack
NOT_VIDEO = {"tty", "bin", "xbin", "adf", "idf", "image2", "concat"}  # text, stills, lists
REFUSALS = (av.HTTPUnauthorizedError, av.HTTPForbiddenError)


class VideoError(TinywatchError):
    """The message is the cause alone. It never holds the URL."""

    def __init__(self, cause: str, *, lasting: bool = False) -> None:
        super().__init__(cause)
        self.lasting = lasting
        """Whether trying again is pointless, or would get us locked out."""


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
        self.live = source.is_url and (source.scheme[:4] == "rtsp" or not self._container.duration)
        self.damaged = 0
        """Packets and pictures so far that could not be used."""
        self._packets = 0
        self._read_until_s = 0.0
        self._torn = False
        self._deadline_s = time.monotonic() + FIRST_FRAME_TIMEOUT_S

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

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
        index = -1
        arrived_s = time.monotonic()
        for index, raw in enumerate(self._decode()):
            _check_size(raw.width, raw.height)
            if orientation is None:
                orientation = Orientation.of(raw)
            if self.live:
                step_s = time.monotonic() - arrived_s
                arrived_s += step_s
                self._deadline_s = arrived_s + READ_TIMEOUT_S
            else:
                step_s = raw.duration * float(raw.time_base or 0) or FALLBACK_STEP_S
            pts_s = clock.read(raw.time, step_s)
            if raw.is_corrupt:
                self.damaged += 1
            else:
                yield Frame(raw, orientation, index, pts_s)
        if self.live:
            raise VideoError("the stream ended")
        if self._is_cut_short():
            raise VideoError(f"the file is cut short, after {index + 1} frames")
        if index < 0:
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
                self.damaged += 1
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
                self._torn = packet.is_corrupt
                if packet.pts is not None and packet.time_base:
                    end_s = (packet.pts + (packet.duration or 0)) * float(packet.time_base)
                    self._read_until_s = max(self._read_until_s, end_s)
                if packet.stream is self._stream:
                    self._packets += 1
                    yield packet  # type: ignore[misc]
        except av.FFmpegError as error:
            if self.live:
                raise VideoError(_cause(error)) from None
            self._torn = True
        yield None

    def _is_cut_short(self) -> bool:
        container, stream = self._container, self._stream
        match container.format.name.split(",")[0]:
            case _ if self._torn:
                return True
            case "mov":
                return self._packets < len(stream.index_entries)
            case "avi":  # its header counts the frames that were dropped while recording too
                declared_s = stream.frames * float(stream.time_base or 0)
            case "matroska" | "flv":
                declared_s = (container.duration or 0) / av.time_base
            case "mpegts":  # declares no length, but is made of packets of one size
                return all(max(container.size or 0, 0) % size for size in (188, 192, 204))
            case _:
                return False
        return self._read_until_s < declared_s - SHORTFALL_S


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
        raise VideoError("it refused the user name or password", lasting=True) from None
    except (av.FFmpegError, OSError) as error:
        missing = isinstance(error, av.HTTPNotFoundError) and source.scheme[:4] == "http"
        unreadable = isinstance(error, av.InvalidDataError | av.EOFError) and not source.is_url
        cause = "not a video, or cut short before its index" if unreadable else _cause(error)
        raise VideoError(cause, lasting=missing) from None


def _cause(error: av.FFmpegError | OSError) -> str:
    """Only `strerror`: the error's full text holds the URL."""
    return "it does not answer" if isinstance(error, av.ExitError) else str(error.strerror)


def _video_stream(container: InputContainer) -> av.VideoStream:
    kind = container.format.name
    # Motion JPEG is stills one after another, and only its name tells it from a photograph.
    motion = kind == "jpeg_pipe" and not container.name.lower().endswith((".jpg", ".jpeg"))
    if kind in NOT_VIDEO or (kind.endswith("_pipe") and not motion):
        raise VideoError("not a video", lasting=True)
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream) or stream.disposition & Disposition.attached_pic:
        raise VideoError("it has no video", lasting=True)
    if not stream.codec_context:
        raise VideoError("its video codec is not supported", lasting=True)
    _check_size(stream.width, stream.height)
    return stream


def _check_size(width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE_PX or width * height > MAX_MEGAPIXELS * 1e6:
        raise VideoError(
            f"its pictures are {width}×{height}, past the limit of {MAX_SIDE_PX} pixels a side"
            f" and {MAX_MEGAPIXELS} megapixels",
            lasting=True,
        )
