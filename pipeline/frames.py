"""A decoded frame, and its picture as a player shows it."""

from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple, Self

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import Interpolation, VideoReformatter

from tinywatch.model.arrays import Picture
from tinywatch.model.errors import TinywatchError
from tinywatch.model.layout import Size


class Orientation(NamedTuple):
    """What makes a stored picture upright: first the transposition, then the flips."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @classmethod
    def of(cls, raw: av.VideoFrame) -> Self:
        matrix = raw.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        # A stored point (x, y) is shown at (a·x + c·y, b·x + d·y).
        a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)


@dataclass(frozen=True, slots=True)
class Frame:
    raw: av.VideoFrame
    orientation: Orientation
    index: int
    pts_s: float

    @property
    def size(self) -> Size:
        """Of the upright picture."""
        width, height = self.raw.width, self.raw.height
        return Size(height, width) if self.orientation.transpose else Size(width, height)


class Scaler:
    """One for each stream: it keeps FFmpeg's tables from frame to frame."""

    def __init__(self) -> None:
        self._resizer = VideoReformatter()
        self._converter = VideoReformatter()
        self._turner = Graph()
        self._turner_for: tuple[str, Orientation] | None = None

    def picture(self, frame: Frame, size: Size) -> Picture:
        """Upright RGB at `size`."""
        try:
            # Turning comes first: scaling colour is not symmetric, and would move the boxes.
            upright = self._turn(frame) if any(frame.orientation) else frame.raw
            # FFmpeg has vector code for these two steps, which take a third of one pass's time.
            scaled = self._resizer.reformat(
                upright, *size, "yuv420p", interpolation=Interpolation.AREA, threads=1
            )
            picture = self._converter.reformat(scaled, format="rgb24", threads=1).to_ndarray()
        except av.FFmpegError:
            raise TinywatchError("FFmpeg cannot convert the video's colour space") from None
        return np.ascontiguousarray(picture, np.uint8)

    def _turn(self, frame: Frame) -> av.VideoFrame:
        raw = frame.raw
        settings = (
            f"video_size={raw.width}x{raw.height}:pix_fmt={raw.format.name}:time_base=1/1"
            f":colorspace={int(raw.colorspace)}:range={int(raw.color_range)}"
        )
        if self._turner_for != (settings, frame.orientation):
            self._turner_for = settings, frame.orientation
            self._turner = graph = Graph()
            graph.threads = 1
            names = compress(("transpose", "hflip", "vflip"), frame.orientation)
            steps = [graph.add("buffer", settings), *map(graph.add, names), graph.add("buffersink")]
            graph.link_nodes(*steps).configure()
        self._turner.vpush(raw)
        return self._turner.vpull()
