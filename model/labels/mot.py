"""MOT label files: rows of `frame, id, left, top, width, height[, flag[, class, visibility]]`."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from tinywatch.model.errors import UsageError, show_path
from tinywatch.model.labels.cells import count_numbers, header_places, number, split_cells
from tinywatch.model.labels.records import MAX_LABELS_MB, Box
from tinywatch.model.userfile import read_text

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
MAX_FRAME = 2**31


@dataclass(frozen=True)
class MotLabels:
    boxes: dict[int, list[Box]]
    """By the video's frame index, from 0. Their names are the class numbers."""
    lines: dict[int, int] = field(compare=False)
    """Each frame's first."""

    def labelled_frames(self) -> range:
        """First to last labelled frame, at the labels' own step.

        A frame in this range without a row is empty. Nothing is known of the others.
        """
        first = min(self.boxes)
        step = math.gcd(*(frame - first for frame in self.boxes)) or 1
        return range(first, max(self.boxes) + 1, step)


def read_mot(path: Path) -> MotLabels:
    """Raises UsageError, with the line, for a file that cannot be read without guessing."""
    text = read_text(path, MAX_LABELS_MB)
    try:
        return parse_mot(text)
    except UsageError as error:
        raise UsageError(f"{show_path(path)}, {error}") from None


def parse_mot(text: str) -> MotLabels:
    boxes: dict[int, list[Box]] = defaultdict(list)
    lines: dict[int, int] = {}
    places: dict[str, int] = {}
    for line_number, line in enumerate(text.splitlines(), 1):
        cells = split_cells(line)
        if not cells:
            continue
        try:
            most = 1 if count_numbers(cells[:1]) else 3  # numbers that a title may have
            if not boxes and count_numbers(cells) <= min(most, len(cells) - 1):
                places = header_places(cells, HEADER_NAMES, REQUIRED) or places
            elif not cells[0].startswith("#"):
                places = places or _places_by_order(cells)
                frame, box = _row(cells, places)
                boxes[frame].append(box)
                lines.setdefault(frame, line_number)
        except UsageError as error:
            raise UsageError(f"line {line_number}: {error}") from None
    if not boxes:
        raise UsageError(f"line 1: there are no rows of {COLUMNS}")
    return MotLabels(dict(boxes), lines)


def _row(cells: list[str], places: dict[str, int]) -> tuple[int, Box]:
    if len(cells) <= max(places.values()):
        raise UsageError(f"it has {len(cells)} columns, and needs {max(places.values()) + 1}")
    values = {name: number(cells[place]) for name, place in places.items()}
    for name, value in values.items():
        if math.isnan(value) or (name in ("frame", "class") and not value.is_integer()):
            raise UsageError(f"it has {cells[places[name]][:20]!r} where the {name} belongs")
    if not 1 <= values["frame"] < MAX_FRAME:
        raise UsageError(f"it is for frame {cells[places['frame']]}; frames count from 1")
    left, top, width, height = (values[name] for name in REQUIRED[1:])
    ignored = values.get("flag") == 0
    name = "" if ignored else str(int(values.get("class", 1)))
    return int(values["frame"]) - 1, Box(name, (left, top, left + width, top + height), ignored)


def _places_by_order(cells: list[str]) -> dict[str, int]:
    places = dict(zip(REQUIRED, (0, 2, 3, 4, 5), strict=True))
    if len(cells) > 6:
        places["flag"] = 6
    # Files of 2015 have -1 or a place in the world where later ones have the class.
    in_world = len(cells) == 10 and count_numbers(cells[7:]) == 3 and cells[8:] != ["-1", "-1"]
    if (
        len(cells) > 7
        and not in_world
        and (eighth := number(cells[7])).is_integer()
        and eighth >= 0
    ):
        places["class"] = 7
    return places
