"""Opening a source and finding its video, with errors that never hold the URL."""

import errno
import os
import ssl
import time
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.stream import Disposition

from tinywatch.model.errors import TinywatchError, UsageError
from tinywatch.model.layout import past_the_limit
from tinywatch.pipeline.fence import check_host
from tinywatch.pipeline.sources import Source

READ_TIMEOUT_S = 8.0
NO_ANSWER = "it does not answer"
NOT_VIDEO = {"tty", "bin", "xbin", "adf", "idf", "image2", "concat"}  # text, stills, lists
# None of these can name another file or address, as playlists do.
PLAIN_CONTAINERS = (
    "asf,avi,dhav,flv,h264,hevc,jpeg_pipe,live_flv,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,"
    "mpjpeg,mxf,ogg,yuv4mpegpipe"
)
PROTOCOLS = {
    "file": "file",
    "rtsp": "tcp",
    "rtsps": "tcp,tls",
    "http": "http,tcp",
    "https": "https,tcp,tls",
}
REFUSALS = (av.HTTPUnauthorizedError, av.HTTPForbiddenError)


class VideoError(TinywatchError):
    """The message is the cause alone. It never holds the URL."""


class NotVideoError(VideoError):
    """The source answers, but with nothing that can be used."""


class NoAnswerError(VideoError):
    """It said nothing for as long as we waited."""


class RefusedError(VideoError):
    """Wrong credentials. Trying again would get us locked out."""


def open_container(
    source: Source, patience_s: float, accel: HWAccel | None = None
) -> InputContainer:
    """`patience_s` bounds connecting to a URL, and then again the wait for its first packets."""
    is_rtsp = source.scheme.startswith("rtsp")
    options = {"protocol_whitelist": "file"}
    if source.is_url:
        options = {
            "protocol_whitelist": "http,https,rtsp,rtsps,rtp,tcp,tls,crypto",
            "rtsp_transport": "tcp",
            "allowed_media_types": "video",
            "timeout": str(int(max(patience_s, READ_TIMEOUT_S) * 1e6)),
            # RTSP declares its tracks. In FLV, the video shows up among the first packets.
            "analyzeduration": "100000" if is_rtsp else "500000",
        }
    if _has_certificate(source):
        trusted = ssl.get_default_verify_paths().cafile
        options |= {"tls_verify": "1"} | ({"ca_file": trusted} if trusted else {})
    started_s = time.monotonic()
    try:
        if source.confined:
            options |= _confinement(source)
        if not source.is_url:
            _check_file(Path(source.location))
        return av.open(
            source.location,
            container_options=options,
            metadata_errors="replace",
            hwaccel=accel,
            timeout=(patience_s, READ_TIMEOUT_S) if source.is_url else None,
        )
    except REFUSALS:
        raise RefusedError("it refused the user name or password") from None
    except (av.FFmpegError, OSError) as error:
        # FFmpeg calls it invalid data when an answer breaks off, even if we gave up waiting.
        if source.is_url and time.monotonic() - started_s >= patience_s:
            raise NoAnswerError(NO_ANSWER) from None
        raise _explained(error, source) from None


def _has_certificate(source: Source) -> bool:
    """Whether it could have a trusted one. No authority vouches for an address on a LAN."""
    if source.scheme not in ("https", "rtsps"):
        return False
    host = urlsplit(source.location).hostname or ""
    with suppress(ValueError):
        return not ip_address(host)
    return not host.endswith(".local")


def _check_file(path: Path) -> None:
    """Here the system's errors mean what they say. FFmpeg gives the same ones for damage."""
    if path.stat().st_size == 0:
        raise VideoError("the file is empty")
    path.open("rb").close()


def _explained(error: av.FFmpegError | OSError, source: Source) -> VideoError:
    cause, is_invalid = cause_of(error), isinstance(error, av.InvalidDataError | av.EOFError)
    if error.errno == errno.EIO and _has_certificate(source):
        return VideoError(
            f"its certificate is not trusted, or it breaks off{' or redirects' * source.confined}"
        )
    if source.scheme.startswith("rtsp"):
        return VideoError("it hangs up, or does not speak RTSP" if is_invalid else cause)
    if is_invalid:
        return NotVideoError("not a video, or cut short before its index")
    if source.confined and error.errno == errno.EINVAL:
        return NotVideoError(
            "it is a playlist or an unusual container, which only the command line accepts"
        )
    if not source.is_url and isinstance(error, av.FFmpegError):
        return NotVideoError(f"it is damaged, or of a kind that FFmpeg cannot read ({cause})")
    if source.confined and error.errno == errno.EIO:
        return NotVideoError(
            "it breaks off or redirects, and only the command line's sources follow a redirect"
        )
    return (NotVideoError if isinstance(error, av.HTTPNotFoundError) else VideoError)(cause)


def _confinement(source: Source) -> dict[str, str]:
    """FFmpeg's options. Raises VideoError if the source has become another since it was let in."""
    if source.is_url:
        try:
            check_host(source, look_up=True)
        except UsageError as error:
            raise VideoError(str(error)) from None
    elif os.path.realpath(source.location) != source.location:
        raise NotVideoError("its path has become a link")
    return {
        "protocol_whitelist": PROTOCOLS[source.scheme],
        "format_whitelist": "rtsp" if source.scheme.startswith("rtsp") else PLAIN_CONTAINERS,
        "max_redirects": "0",
    }


def cause_of(error: av.FFmpegError | OSError) -> str:
    """Only `strerror`: the error's full text holds the URL."""
    return NO_ANSWER if isinstance(error, av.ExitError) else str(error.strerror)


def video_stream(container: InputContainer) -> av.VideoStream:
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
    check_size(stream.width, stream.height)
    return stream


def demux(container: InputContainer) -> Iterator["av.Packet[Any]"]:
    """Of every track that it had at first. Raises FFmpegError."""
    with suppress(IndexError):  # after the last packet, PyAV trips over a track that began late
        yield from container.demux()


def check_size(width: int, height: int) -> None:
    if problem := past_the_limit(width, height):
        raise NotVideoError(f"its pictures are {problem}")


def kind_of(container: InputContainer) -> str:
    """FFmpeg's first name for the format: "mov" for MP4, "matroska" for WebM."""
    return container.format.name.split(",")[0]
