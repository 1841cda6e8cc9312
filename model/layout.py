"""Networks as data. A model stores its layout, so it opens the same after the presets change."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias


class Size(NamedTuple):
    width: int
    height: int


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


Layout: TypeAlias = tuple[tuple[Conv, ...], ...]
"""The layers of each stage. Every stage feeds a head, and so does a last global max pool."""


def _pooled(channels: int) -> tuple[Conv, ...]:
    return Conv(channels), Conv(channels, pool=True)


def _strided(channels: int) -> tuple[Conv, ...]:
    return Conv(channels, stride=2), Conv(channels)


TEXTBOOK = "tinyssd"
FAST = "tinyssd-fast"
TEXTBOOK_SIZE = Size(256, 256)
LAYOUTS: dict[str, Layout] = {
    TEXTBOOK: (_pooled(16) + _pooled(32) + _pooled(64), _pooled(128), _pooled(128), _pooled(128)),
    # Most of the cost lies in the large early maps, so one strided layer goes straight to 1/4.
    FAST: (
        (Conv(32, kernel=4, stride=4), *_strided(48), Conv(48)),
        _strided(64),
        _strided(64),
        _strided(64),
    ),
}


def feature_maps(layout: Layout, input_size: Size) -> list[Size]:
    """The size of the map under each head, in cells."""
    maps = []
    size = input_size
    for stage in layout:
        for conv in stage:
            size = Size(conv.output_side(size.width), conv.output_side(size.height))
        maps.append(size)
    return [*maps, Size(1, 1)]
