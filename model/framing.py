"""Which part of a picture a model looks at, and in how many overlapping tiles."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

from tinywatch.model.errors import UsageError
from tinywatch.model.layout import Size

Region: TypeAlias = tuple[float, float, float, float]
"""x1, y1, x2, y2 in fractions of the upright picture."""
Tiles: TypeAlias = tuple[int, int]
"""Columns and rows."""

WHOLE: Region = (0.0, 0.0, 1.0, 1.0)
ONE_TILE: Tiles = (1, 1)
OVERLAP = 0.2  # of a tile's side
MAX_TILES = 8  # along a side
MIN_REGION = 0.02


def parse_region(given: Any) -> Region:
    """From four numbers, or `x1,y1,x2,y2`. Raises UsageError."""
    parts = re.split(r"[,;\s]+", given.strip("[]() ")) if isinstance(given, str) else given
    try:
        left, top, right, bottom = map(float, parts)
    except (TypeError, ValueError):
        raise UsageError("a region is four numbers: left, top, right and bottom") from None
    if not all(0 <= a <= b - MIN_REGION and b <= 1 for a, b in ((left, right), (top, bottom))):
        raise UsageError(
            "a region is left, top, right and bottom, in fractions of the picture from 0 to 1,"
            f" and at least {MIN_REGION} wide and high"
        )
    return left, top, right, bottom


def parse_tiles(given: Any) -> Tiles:
    """From two numbers, `3x2`, or `2` for `2x2`. Raises UsageError."""
    text = "x".join(map(str, given)) if isinstance(given, list | tuple) else str(given)
    if found := re.fullmatch(r"\s*([0-9]{1,2})\s*(?:[xX×,]\s*([0-9]{1,2})\s*)?", text):
        tiles = int(found[1]), int(found[2] or found[1])
        if all(1 <= count <= MAX_TILES for count in tiles):
            return tiles
    raise UsageError(f"tiles are written COLUMNSxROWS, such as 3x2, with 1 to {MAX_TILES} of each")


def crop_px(region: Region, picture: Size) -> tuple[int, int, Size]:
    """The region's left, top and size in whole pixels, within the picture."""
    starts, sides = [], []
    for start, stop, whole in zip(region[:2], region[2:], picture, strict=True):
        sides.append(min(whole, max(2, round(stop * whole) - round(start * whole))))
        starts.append(min(round(start * whole), whole - sides[-1]))
    return starts[0], starts[1], Size(*sides)


def span(tiles: int) -> float:
    """The length of so many overlapping tiles in a row, in tiles."""
    return tiles - (tiles - 1) * OVERLAP


@dataclass(frozen=True)
class Framing:
    """The region is scaled once, to a canvas in which each tile has the model's input size."""

    region: Region = WHOLE
    tiles: Tiles = ONE_TILE

    def changed(self, region: Any = None, tiles: Any = None) -> Self:
        """With what a user has given in place of a model's own. Raises UsageError."""
        return replace(
            self,
            region=self.region if region is None else parse_region(region),
            tiles=self.tiles if tiles is None else parse_tiles(tiles),
        )

    def region_px(self, picture: Size) -> Size:
        return crop_px(self.region, picture)[2]

    def tile_px(self, picture: Size) -> Size:
        sides = zip(self.region_px(picture), self.tiles, strict=True)
        return Size(*(max(2, round(side / span(count))) for side, count in sides))

    def canvas(self, picture: Size, input_for: Callable[[Size], Size]) -> Size:
        """`input_for` gives the model's input size for a tile of so many pixels."""
        return self.canvas_of(input_for(self.tile_px(picture)))

    def canvas_of(self, tile: Size) -> Size:
        sides = zip(tile, self.tiles, strict=True)
        return Size(*(side if n == 1 else 2 * round(side * span(n) / 2) for side, n in sides))

    @property
    def tile_count(self) -> int:
        return self.tiles[0] * self.tiles[1]

    @property
    def options(self) -> str:
        """As on the command line. Empty for the whole picture in one tile."""
        region = f"--region {','.join(f'{one:g}' for one in self.region)} " * (self.region != WHOLE)
        return (region + "--tiles {}x{}".format(*self.tiles) * (self.tiles != ONE_TILE)).strip()

    def describe(self, network: str) -> str:
        return f"{network}, with {self.options}" if self.options else network
