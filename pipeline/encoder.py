"""Writing H.264 video that browsers play."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import av
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from tinywatch.model.arrays import Picture
from tinywatch.model.errors import TinywatchError
from tinywatch.model.layout import Size

TIME_BASE = Fraction(1, 90_000)
SIGNATURE = "made by tinywatch"


def is_ours(path: Path) -> bool:
    """Whether an Encoder wrote this file, so that writing over it loses no footage."""
    options = {"protocol_whitelist": "file"}
    with (
        suppress(av.FFmpegError),
        av.open(
            str(path.absolute()), format="mp4", options=options, metadata_errors="replace"
        ) as v,
    ):
        return v.metadata.get("comment") == SIGNATURE
    return False


class Encoder:
    """The file appears at `close`, whole. Methods raise TinywatchError if it cannot be written."""

    def __init__(self, path: Path, size: Size) -> None:
        self._path = path
        self._partial = path.absolute().with_name(f".{path.name}.part")
        self._reformatter = VideoReformatter()
        self._last_pts = -1
        self._step = round(0.04 / TIME_BASE)
        with self._errors():
            self._container = av.open(
                str(self._partial), "w", format="mp4", container_options={"movflags": "faststart"}
            )
            self._container.metadata["comment"] = SIGNATURE
            # zerolatency has no B-frames and no look-ahead, which would hold 40 pictures.
            options = {"preset": "superfast", "tune": "zerolatency", "crf": "21"}
            self._stream = self._container.add_stream("libx264", 25, options)
            self._stream.time_base = self._stream.codec_context.time_base = TIME_BASE
            self._stream.width, self._stream.height = (side + side % 2 for side in size)
            self._stream.pix_fmt = "yuv420p"
            self._stream.codec_context.colorspace = Colorspace.ITU709
            self._stream.codec_context.color_range = ColorRange.MPEG

    def add(self, picture: Picture, seconds: float) -> None:
        with self._errors():
            frame = self._reformatter.reformat(
                av.VideoFrame.from_ndarray(picture, "rgb24"),
                self._stream.width,
                self._stream.height,
                "yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
                threads=1,
            )
            pts = max(self._last_pts + 1, round(seconds / TIME_BASE))
            if self._last_pts >= 0:
                self._step = pts - self._last_pts
            frame.pts, frame.time_base, self._last_pts = pts, TIME_BASE, pts
            self._write(frame)

    def close(self) -> None:
        with self._errors():
            self._write(None)
            self._container.close()
            self._partial.replace(self._path)

    def _write(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._step  # players leave out a last frame that has none
            self._container.mux(packet)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (av.FFmpegError, OSError) as error:
            with suppress(OSError):
                self._partial.unlink()
            raise TinywatchError(f"cannot write {self._path}: {error.strerror}") from None
