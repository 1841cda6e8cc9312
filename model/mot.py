"""MOT label files: rows of `frame, id, left, top, width, height[, flag[, class, visibility]]`."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tinywatch.model.dataset import IGNORED, Truth
from tinywatch.model.errors import UsageError
from tinywatch.model.layout import Size

COLUMNS = "frame, id, left, top, width, height"
REQUIRED = ("frame", "left", "top", "width", "height")
HEADER_NAMES = {
    "frame": "frame frameid framenumber frameno frameindex",
    "left": "left bbleft bboxleft xmin x1 x",
    "top": "top bbtop bboxtop ymin y1 y",
    "width": "width bbwidth bboxwidth w",
    "height": "height bbheight bboxheight h",
    "flag": "flag conf confidence notignored consider active score",
    "class": "class classid category categoryid",
}
MAX_LABELS_MB = 256
MAX_FRAME = 2**31


class Row(NamedTuple):
    left: float
    top: float
    width: float
    height: float
    class_number: int
    ignored: bool


@dataclass(frozen=True)
class MotLabels:
    rows: dict[int, list[Row]]
    """By the video's frame index, from 0."""

    def labelled_frames(self) -> range:
        """First to last labelled frame, at the labels' own step.

        A frame in this range without a row is empty. Nothing is known of the others.
        """
        first = min(self.rows)
        step = math.gcd(*(frame - first for frame in self.rows)) or 1
        return range(first, max(self.rows) + 1, step)

    def class_numbers(self) -> list[int]:
        rows = (row for rows in self.rows.values() for row in rows)
        return sorted({row.class_number for row in rows if not row.ignored})

    def truths(self, frames: list[int], picture: Size) -> list[Truth]:
        """Boxes are clipped to the picture, and left out if nothing remains."""
        labels_of = {number: label for label, number in enumerate(self.class_numbers(), 1)}
        truths = []
        for frame in frames:
            rows = self.rows.get(frame, [])
            boxes = np.array([row[:4] for row in rows], np.float64).reshape(-1, 4)
            boxes[:, 2:] += boxes[:, :2]
            corners = (boxes / [*picture, *picture]).clip(0, 1).astype(np.float32)
            labels = [IGNORED if row.ignored else labels_of[row.class_number] for row in rows]
            visible = (corners[:, 2:] > corners[:, :2]).all(axis=1)
            truths.append(Truth(corners[visible], np.array(labels, np.int64)[visible]))
        return truths


def read_mot(path: Path) -> MotLabels:
    """Raises UsageError, with the line, for a file that cannot be read without guessing."""
    try:
        if path.stat().st_size > MAX_LABELS_MB << 20:
            raise UsageError(f"it is larger than the limit of {MAX_LABELS_MB} MB")
        return parse_mot(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read the labels {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"cannot read the labels {path}: save the file as UTF-8 text") from None
    except UsageError as error:
        raise UsageError(f"cannot read the labels {path}: {error}") from None


def parse_mot(text: str) -> MotLabels:
    rows: dict[int, list[Row]] = defaultdict(list)
    places: dict[str, int] = {}
    for line_number, line in enumerate(text.splitlines(), 1):
        cells = _cells(line)
        if not cells:
            continue
        try:
            if not rows and _is_heading(cells):
                places = _places_by_header(cells) or places
            elif not cells[0].startswith("#"):
                places = places or _places_by_order(cells)
                frame, row = _row(cells, places)
                rows[frame].append(row)
        except UsageError as error:
            raise UsageError(f"line {line_number} {error}") from None
    if not rows:
        raise UsageError(f"it has no rows of {COLUMNS}")
    return MotLabels(dict(rows))


def _row(cells: list[str], places: dict[str, int]) -> tuple[int, Row]:
    if len(cells) <= max(places.values()):
        raise UsageError(f"has {len(cells)} columns; it needs {max(places.values()) + 1}")
    values = {name: _number(cells[place]) for name, place in places.items()}
    for name, value in values.items():
        if math.isnan(value) or (name in ("frame", "class") and not value.is_integer()):
            raise UsageError(f"has {cells[places[name]][:20]!r} where the {name} belongs")
    if not 1 <= values["frame"] < MAX_FRAME:
        raise UsageError(f"is for frame {cells[places['frame']]}; frames count from 1")
    left, top, width, height = (values[name] for name in REQUIRED[1:])
    row = Row(left, top, width, height, int(values.get("class", 1)), values.get("flag") == 0)
    return int(values["frame"]) - 1, row


def _is_heading(cells: list[str]) -> bool:
    words = sum(math.isnan(_number(cell)) for cell in cells)
    return words > 0 and len(cells) - words < 4


def _places_by_header(cells: list[str]) -> dict[str, int]:
    """Empty for a title. A header that lacks a column is refused, as its numbers may be corners."""
    names = [re.sub(r"[^a-z0-9]", "", cell.casefold()) for cell in cells]
    places = {}
    for column, spellings in HEADER_NAMES.items():
        # By the order of the spellings: `x` means left only where no better name does.
        found = (names.index(name) for name in spellings.split() if name in names)
        if (place := next(found, None)) is not None:
            places[column] = place
    if len(places) < 3:
        return {}
    if missing := [column for column in REQUIRED if column not in places]:
        raise UsageError(f"is a header with no column for {', '.join(missing)}")
    return places


def _places_by_order(cells: list[str]) -> dict[str, int]:
    places = dict(zip(REQUIRED, (0, 2, 3, 4, 5), strict=True))
    if len(cells) > 6:
        places["flag"] = 6
    # Files of 2015 have -1 or a place in the world where later ones have the class.
    if len(cells) > 7 and (eighth := _number(cells[7])).is_integer() and eighth >= 0:
        places["class"] = 7
    return places


def _cells(line: str) -> list[str]:
    # Semicolons and tabs come first, because numbers between them may have a decimal comma.
    separator = next((mark for mark in ";\t," if mark in line.strip()), None)
    cells = [cell.strip().strip('"').strip() for cell in line.split(separator)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _number(cell: str) -> float:
    """NaN for anything but a finite number."""
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan
