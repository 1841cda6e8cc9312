"""Rows of numbers and their headers, as people save them."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

from tinywatch.model.errors import UsageError

DECIMAL_COMMAS = re.compile(r"[^\s,]+( +[^\s,]+(,\d+)?){4,}")
MAX_NUMBER = 1e18  # the product of two still fits in float32


def split_cells(line: str) -> list[str]:
    line = line.strip()
    # Semicolons and tabs come first, because numbers between them may have a decimal comma.
    marks = ";\t" if DECIMAL_COMMAS.fullmatch(line) else ";\t,"
    separator = next((mark for mark in marks if mark in line), None)
    cells = [cell.strip().strip('"').strip() for cell in line.split(separator)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def number(cell: str) -> float:
    """NaN for anything but a number that a label can hold."""
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return math.nan
    return value if abs(value) < MAX_NUMBER else math.nan


def declared_size(sides: Iterable[object]) -> tuple[float, float] | None:
    """From a width and a height. Tools write 0, or nothing, for a size that they do not know."""
    width, height = (number(str(side)) for side in sides)
    return (width, height) if width >= 1 and height >= 1 else None


def count_numbers(cells: Sequence[str]) -> int:
    return sum(not math.isnan(number(cell)) for cell in cells)


def header_places(
    cells: Sequence[str], spellings: Mapping[str, str], required: Sequence[str]
) -> dict[str, int]:
    """Each column's place; empty for a title. Of a column's spellings, the earliest counts.

    Raises UsageError for a header that lacks a column, as its numbers may mean something else.
    """
    names = [re.sub(r"[^a-z0-9]", "", cell.casefold()) for cell in cells]
    places = {}
    for column, known in spellings.items():
        found = (names.index(name) for name in known.split() if name in names)
        if (place := next(found, None)) is not None:
            places[column] = place
    if len(places) < 3:
        return {}
    if missing := [column for column in required if column not in places]:
        raise UsageError(f"the header has no column for {', '.join(missing)}")
    return places
