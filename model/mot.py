"""MOT label files: rows of `frame, id, left, top, width, height[, flag[, class, visibility]]`."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tinywatch.model.dataset import IGNORED, Truth
from tinywatch.model.errors import UsageError
from tinywatch.model.layout import Size

COLUMNS = "frame, id, left, top, width, height"
COLUMNS_WITH_CLASS = (8, 9)  # files of 2015 have ten columns, with a place in the world there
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
    rows = defaultdict(list)
    for line_number, cells in _data_lines(text):
        if len(cells) < 6:
            raise UsageError(f"line {line_number} has {len(cells)} columns; it needs {COLUMNS}")
        used = cells[: 8 if len(cells) in COLUMNS_WITH_CLASS else 7]
        numbers = [_number(cell) for cell in used]
        if bad := [cell for cell, number in zip(used, numbers, strict=True) if math.isnan(number)]:
            raise UsageError(f"line {line_number} has {bad[0][:20]!r} where a number belongs")
        frame, _, left, top, width, height, flag, class_number = [*numbers, 1, 1][:8]
        if not (frame.is_integer() and 1 <= frame < MAX_FRAME):
            raise UsageError(f"line {line_number} is for frame {cells[0]}; frames count from 1")
        rows[int(frame) - 1].append(Row(left, top, width, height, int(class_number), flag == 0))
    if not rows:
        raise UsageError(f"it has no rows of {COLUMNS}")
    return MotLabels(dict(rows))


def _data_lines(text: str) -> Iterator[tuple[int, list[str]]]:
    """Passes over empty rows, comments, and the titles and header above the data."""
    in_data = False
    for line_number, line in enumerate(text.splitlines(), 1):
        cells = _cells(line)
        if not cells or cells[0].startswith("#"):
            continue
        if not in_data and sum(not math.isnan(_number(cell)) for cell in cells) < 4:
            _check_header(line_number, cells)
            continue
        in_data = True
        yield line_number, cells


def _cells(line: str) -> list[str]:
    # Semicolons and tabs come first, because numbers between them may have a decimal comma.
    separator = next((mark for mark in ";\t," if mark in line.strip()), None)
    cells = [cell.strip().strip('"').strip() for cell in line.split(separator)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _check_header(line_number: int, cells: list[str]) -> None:
    """A header that shows other columns than MOT's means that the numbers would be misread."""
    names = [cell.casefold() for cell in cells]
    if len(names) < 6 or not any("frame" in name for name in names):
        return
    expected = ("frame", "", "left|x", "top|y", "width|w$", "height|h$")
    if not all(re.search(pattern, name) for pattern, name in zip(expected, names, strict=False)):
        raise UsageError(f"the header on line {line_number} does not start with {COLUMNS}")


def _number(cell: str) -> float:
    """NaN for anything but a finite number."""
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan
