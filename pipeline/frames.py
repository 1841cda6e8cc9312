"""A decoded frame, and its picture as a player shows it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple, Self, TypeAlias

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import Interpolation, VideoReformatter

from tinywatch.model.arrays import Picture
from tinywatch.model.errors import TinywatchError
from tinywatch.model.framing import WHOLE, Region, crop_px
from tinywatch.model.layout import Size

KEPT_GRAPHS = 2  # for a region and for the whole picture

Pixels: TypeAlias = Mapping[str, Any]
RGB: Pixels = {"format": "rgb24"}
JPEG: Pixels = {"format": "yuvj420p", "dst_colorspace": "ITU601", "dst_color_range": "JPEG"}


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


@dataclass(frozen=True, slots=True)
class Moment:
    """A frame that is not decoded yet."""

    index: int
    pts_s: float


def is_on_gpu(raw: av.VideoFrame) -> bool:
    return raw.format.name == "cuda"


class Scaler:
    """One for each stream: it keeps FFmpeg's tables from frame to frame."""

    def __init__(self) -> None:
        self._resizer = VideoReformatter()
        self._converter = VideoReformatter()
        self._graphs: dict[tuple[str, Orientation, Region], Graph] = {}

    def picture(self, frame: Frame, size: Size, region: Region = WHOLE) -> Picture:
        """Upright RGB of the region, at `size`."""
        if is_on_gpu(frame.raw) and region == WHOLE and not any(frame.orientation):
            from tinywatch.pipeline.planes import scaled_rgb  # it imports PyTorch

            if frame.raw.sw_format and frame.raw.sw_format.name == "nv12":
                with suppress(RuntimeError):  # the GPU is short of memory
                    return scaled_rgb(frame.raw, size)
        return np.ascontiguousarray(self.convert(frame, size, region).to_ndarray(), np.uint8)

    def convert(
        self, frame: Frame, size: Size, region: Region = WHOLE, pixels: Pixels = RGB
    ) -> av.VideoFrame:
        try:
            # Turning comes first: scaling colour is not symmetric, and would move the boxes.
            as_stored = region == WHOLE and not any(frame.orientation)
            upright = frame.raw if as_stored else self._show(frame, region)
            # FFmpeg has vector code for these two steps, which take a third of one pass's time.
            scaled = self._resizer.reformat(
                upright, *size, "yuv420p", interpolation=Interpolation.AREA, threads=1
            )
            return self._converter.reformat(scaled, threads=1, **pixels)
        except av.FFmpegError:
            raise TinywatchError("FFmpeg cannot convert the video's colour space") from None

    def _show(self, frame: Frame, region: Region) -> av.VideoFrame:
        """Turns and crops. Cropping copies no pixels."""
        raw = frame.raw.reformat(format="yuv420p") if is_on_gpu(frame.raw) else frame.raw
        settings = (
            f"video_size={raw.width}x{raw.height}:pix_fmt={raw.format.name}:time_base=1/1"
            f":colorspace={int(raw.colorspace)}:range={int(raw.color_range)}"
        )
        if (key := (settings, frame.orientation, region)) not in self._graphs:
            if len(self._graphs) == KEPT_GRAPHS:
                self._graphs.clear()
            graph = Graph()
            graph.threads = 1
            names = compress(("transpose", "hflip", "vflip"), frame.orientation)
            steps = [graph.add("buffer", settings), *map(graph.add, names)]
            if region != WHOLE:
                left, top, (width, height) = crop_px(region, frame.size)
                steps.append(graph.add("crop", f"w={width}:h={height}:x={left}:y={top}:exact=1"))
            graph.link_nodes(*steps, graph.add("buffersink")).configure()
            self._graphs[key] = graph
        self._graphs[key].vpush(raw)
        return self._graphs[key].vpull()
