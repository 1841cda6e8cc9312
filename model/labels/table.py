"""A CSV file with a row for each box: its picture's file, its class and its corners."""

import math
from itertools import islice
from pathlib import Path, PurePosixPath

from tinywatch.model.errors import UsageError, show_path
from tinywatch.model.labels.cells import count_numbers, declared_size, header_places, number
from tinywatch.model.labels.records import CORNERS, MAX_LABELS_MB, Box, Entry, Listing, Place
from tinywatch.model.labels.tree import Tree, is_picture, split_named
from tinywatch.model.userfile import MAX_TITLE_ROWS, SEPARATORS, csv_rows, read_text

REQUIRED = ("file", "class", *CORNERS)
HEADER_NAMES = {
    "file": "file filename filepath path imagepath imagefile imagename imagenames image img"
    " picture photo imageid frame",
    "class": "classname labelname categoryname class label category name type classid",
    "xmin": "xmin x1 left minx",
    "ymin": "ymin y1 top miny",
    "xmax": "xmax x2 right maxx",
    "ymax": "ymax y2 bottom maxy",
    "width": "imagewidth imgwidth",
    "height": "imageheight imgheight",
    "split": "split set subset",
    "ignored": "ignore ignored difficult iscrowd",
}


def is_table(start: str) -> bool:
    try:
        return _layout(start.rpartition("\n")[0] or start) is not None
    except UsageError:
        return True  # reading it will say what is wrong


def read_tables(tree: Tree, paths: list[Path]) -> Listing:
    return Listing([entry for path in paths for entry in _read_table(tree, path)])


def _read_table(tree: Tree, path: Path) -> list[Entry]:
    text = read_text(path, MAX_LABELS_MB)
    try:
        if not (layout := _layout(text)):
            raise UsageError(f"line 1: it needs a header row with {', '.join(REQUIRED)}")
        separator, first_line, places, columns = layout
        rows = [row for row in csv_rows(text, separator, strict=True) if row[0] >= first_line]
    except UsageError as error:
        raise UsageError(f"{show_path(path)}, {error}") from None
    entries: dict[tuple[str, str], Entry] = {}
    for line, cells in rows:
        if not any(cells) or cells[0].startswith("#"):
            continue
        place = Place(path, line)
        if any(cells[columns:]):
            raise place.error("it has more cells than the first row: put quotes around a comma")
        values = {name: cells[at] if at < len(cells) else "" for name, at in places.items()}
        if (key := (values["file"], values.get("split", ""))) not in entries:
            entries[key] = _entry(tree, values, place)
        if any(values[name] for name in REQUIRED[1:]):
            entries[key].boxes.append(_box(values, place))
    largest = max((max(box.xyxy) for one in entries.values() for box in one.boxes), default=0)
    for entry in entries.values():
        entry.in_fractions = largest < 2
    return list(entries.values())


def _entry(tree: Tree, values: dict[str, str], place: Place) -> Entry:
    if not values["file"]:
        raise place.error("it names no picture")
    picture = tree.picture(values["file"], place)
    if (named := values.get("split", "")) and not split_named(named):
        raise place.error(f"the split is train, val or test, not {named[:20]!r}")
    split = split_named(named) or tree.split_of(place.path) or tree.split_of(picture.parent)
    size = declared_size(values.get(side) for side in ("width", "height"))
    return Entry(picture, place, [], split, size)


def _box(values: dict[str, str], place: Place) -> Box:
    if not values["class"]:
        raise place.error("the box has no class")
    corners = [number(values[name]) for name in CORNERS]
    for name, corner in zip(CORNERS, corners, strict=True):
        if math.isnan(corner):
            raise place.error(f"{name} must be a number, not {values[name][:20]!r}")
    ignored = values.get("ignored", "").casefold() in ("1", "true", "yes")
    return Box(values["class"], corners, ignored)


def _layout(text: str) -> tuple[str, int, dict[str, int], int] | None:
    """The separator, the first line with data, each column's place, and how many there are."""
    for separator in SEPARATORS:
        for line, cells in islice(csv_rows(text, separator, strict=False), MAX_TITLE_ROWS):
            try:
                if places := header_places(cells, HEADER_NAMES, REQUIRED):
                    return separator, line + 1, places, len(cells)
                if places := _places_by_order(cells):
                    return separator, _first_row(text, separator), places, len(cells)
            except UsageError as error:
                raise UsageError(f"line {line}: {error}") from None
    return None


def _places_by_order(cells: list[str]) -> dict[str, int]:
    if len(cells) < 6 or not is_picture(PurePosixPath(cells[0])) or count_numbers(cells) < 4:
        return {}
    if count_numbers(cells) > 4 or any(cells[6:]):
        raise UsageError(f"its columns are unclear: add a header row with {', '.join(REQUIRED)}")
    order = REQUIRED if math.isnan(number(cells[1])) else ("file", *CORNERS, "class")
    return {name: place for place, name in enumerate(order)}


def _first_row(text: str, separator: str) -> int:
    """Of a file without a header. Under one that is unknown, the numbers may be no corners."""
    for line, cells in csv_rows(text, separator, strict=False):
        if cells and is_picture(PurePosixPath(cells[0])):
            return line
        if sum(map(bool, cells)) >= len(REQUIRED):
            break
    raise UsageError(f"the header above needs the columns {', '.join(REQUIRED)}")
