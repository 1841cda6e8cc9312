"""Networks as data. A model stores its layout, so it opens the same after the presets change."""

from dataclasses import dataclass
from typing import NamedTuple

MAX_SIDE_PX = 16_384
MAX_MEGAPIXELS = 70


class Size(NamedTuple):
    width: int
    height: int


def past_the_limit(width: int, height: int) -> str | None:
    """For a message, if a picture of this size is too large."""
    if max(width, height) <= MAX_SIDE_PX and width * height <= MAX_MEGAPIXELS * 1e6:
        return None
    return (
        f"{width}×{height}, past the limit of {MAX_SIDE_PX} pixels a side"
        f" and {MAX_MEGAPIXELS} megapixels"
    )


@dataclass(frozen=True)
class Conv:
    """Convolution, BatchNorm and ReLU, then a 2×2 max pool if `pool`."""

    channels: int
    kernel: int = 3
    stride: int = 1
    pool: bool = False

    @property
    def padding(self) -> int:
        return (self.kernel - self.stride + 1) // 2

    def output_side(self, side: int) -> int:
        side = (side + 2 * self.padding - self.kernel) // self.stride + 1
        return side // 2 if self.pool else side


@dataclass(frozen=True)
class Layout:
    stages: tuple[tuple[Conv, ...], ...]
    """Each gives a feature map, with a head on it."""
    merged: int = 0
    """So many of the finest maps take in the next coarser one, which sees more of the scene."""
    head_kernel: int = 3
    pooled_head: bool = True
    """Whether there is one more head, on a global max pool."""


def _pooled(channels: int) -> tuple[Conv, ...]:
    return Conv(channels), Conv(channels, pool=True)


def _strided(channels: int) -> tuple[Conv, ...]:
    return Conv(channels, stride=2), Conv(channels)


TEXTBOOK = "tinyssd"
FAST = "tinyssd-fast"
TEXTBOOK_SIZE = Size(256, 256)
_COARSE = (*_strided(64), Conv(64)), _strided(64), _strided(64)
LAYOUTS = {
    TEXTBOOK: Layout((_pooled(16) + _pooled(32) + _pooled(64), *[_pooled(128)] * 3)),
    # Most of the cost lies in the large early maps, so one strided layer goes straight to 1/4.
    FAST: Layout(((Conv(16, kernel=4, stride=4), *_strided(48)), *_COARSE), 2, 1, False),
}
FAST_AND_FINE = Layout(((Conv(24, kernel=4, stride=4),), _strided(48), *_COARSE), 2, 1, False)
"""With a head at 1/4 too, for boxes that stay tiny at the largest input."""


def feature_maps(layout: Layout, input_size: Size) -> list[Size]:
    """The size of the map under each head, in cells."""
    maps = []
    size = input_size
    for stage in layout.stages:
        for conv in stage:
            size = Size(conv.output_side(size.width), conv.output_side(size.height))
        maps.append(size)
    return maps + [Size(1, 1)] * layout.pooled_head
