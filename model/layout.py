"""Networks as data. A model stores its layout, so it opens the same after the presets change."""

import math
from dataclasses import dataclass
from typing import NamedTuple

MAX_SIDE_PX = 16_384
MAX_MEGAPIXELS = 70
MAX_CHANNELS = 1024
MAX_KERNEL = 7


class Size(NamedTuple):
    width: int
    height: int


def shrunk(size: Size, side_px: int) -> Size:
    """The same shape, with no side over `side_px`."""
    scale = side_px / max(size)
    return size if scale >= 1 else Size(*(max(2, 2 * round(side * scale / 2)) for side in size))


def past_the_limit(width: int, height: int) -> str | None:
    """For a message, if a picture of this size is too large."""
    if max(width, height) <= MAX_SIDE_PX and width * height <= MAX_MEGAPIXELS * 1e6:
        return None
    return (
        f"{width}×{height}, past the limit of {MAX_SIDE_PX} pixels a side"
        f" and {MAX_MEGAPIXELS} megapixels"
    )


def _check_count(value: object, least: int, most: int) -> None:
    if type(value) is not int or not least <= value <= most:
        raise ValueError(f"a layout needs a number from {least} to {most}")


@dataclass(frozen=True)
class Conv:
    """Convolution, BatchNorm and ReLU, then a 2×2 max pool if `pool`."""

    channels: int
    kernel: int = 3
    stride: int = 1
    pool: bool = False

    def __post_init__(self) -> None:
        _check_count(self.channels, 1, MAX_CHANNELS)
        _check_count(self.kernel, 1, MAX_KERNEL)
        _check_count(self.stride, 1, self.kernel)

    @property
    def padding(self) -> int:
        return (self.kernel - self.stride + 1) // 2

    def output_side(self, side: int) -> int:
        side = (side + 2 * self.padding - self.kernel) // self.stride + 1
        return side // 2 if self.pool else side


class Backbone(NamedTuple):
    name: str
    """In timm."""
    maps: int
    """So many of its maps get heads, from the one at 1/8 on."""


@dataclass(frozen=True)
class Layout:
    stages: tuple[tuple[Conv, ...], ...]
    """Each gives a feature map, with a head on it."""
    merged: int = 0
    """So many of the finest maps take in the next coarser one, which sees more of the scene."""
    head_kernel: int = 3
    pooled_head: bool = True
    """Whether there is one more head, on a global max pool."""
    backbone: Backbone | None = None
    """It comes before the stages."""

    def __post_init__(self) -> None:
        if self.backbone not in (None, _MOBILENET):  # timm would fetch whatever a name points to
            raise ValueError("a layout has an unknown backbone")
        maps = len(self.stages) + (self.backbone.maps if self.backbone else 0)
        _check_count(self.merged, 0, maps - 1)
        _check_count(self.head_kernel, 1, MAX_KERNEL)


def _pooled(channels: int) -> tuple[Conv, ...]:
    return Conv(channels), Conv(channels, pool=True)


def _strided(channels: int) -> tuple[Conv, ...]:
    return Conv(channels, stride=2), Conv(channels)


TEXTBOOK = "tinyssd"
FAST = "tinyssd-fast"
MOBILENET = "tinyssd-mobilenet"
TEXTBOOK_SIZE = Size(256, 256)
_COARSE = (*_strided(64), Conv(64)), _strided(64), _strided(64)
_MOBILENET = Backbone("mobilenetv4_conv_small.e2400_r224_in1k", 2)
LAYOUTS = {
    TEXTBOOK: Layout((_pooled(16) + _pooled(32) + _pooled(64), *[_pooled(128)] * 3)),
    # Most of the cost lies in the large early maps, so one strided layer goes straight to 1/4.
    FAST: Layout(((Conv(16, kernel=4, stride=4), *_strided(48)), *_COARSE), 2, 1, False),
    MOBILENET: Layout(_COARSE[1:], 2, 1, False, _MOBILENET),
}
FAST_AND_FINE = Layout(((Conv(24, kernel=4, stride=4),), _strided(48), *_COARSE), 2, 1, False)
"""With a head at 1/4 too, for boxes that stay tiny at the largest input."""


def feature_maps(layout: Layout, input_size: Size) -> list[Size]:
    """The size of the map under each head, in cells."""
    steps = [8 << number for number in range(layout.backbone.maps if layout.backbone else 0)]
    maps = [Size(*(math.ceil(side / step) for side in input_size)) for step in steps]
    size = maps[-1] if maps else input_size
    for stage in layout.stages:
        for conv in stage:
            size = Size(conv.output_side(size.width), conv.output_side(size.height))
        maps.append(size)
    return maps + [Size(1, 1)] * bool(layout.pooled_head)
