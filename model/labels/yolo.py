"""YOLO: a text file for each picture, under a `data.yaml` or Darknet's names and lists."""

import math
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from tinywatch.model.errors import UsageError, show_path
from tinywatch.model.labels.cells import count_numbers, number, split_cells
from tinywatch.model.labels.records import Box, Entry, Listing, Place
from tinywatch.model.labels.sidecars import gather, lines_of, read_list
from tinywatch.model.labels.tree import Tree, is_picture, split_named
from tinywatch.model.labels.yolo_settings import YoloSettings, class_number

HEADER = re.compile(r"\W*(class|label)", re.IGNORECASE)  # any other title needs rows under it
NAME_FILES = ("classes.txt", "labels.txt", "_darknet.labels")
MAX_FRACTION = 2  # a larger number is no stray box, but a box in pixels


def is_yolo_label(start: str) -> bool:
    rows = map(split_cells, start.splitlines()[:5])
    return any(len(cells) >= 5 and count_numbers(cells[1:]) == len(cells) - 1 for cells in rows)


def read_yolo(tree: Tree, settings: YoloSettings | None, starts: dict[Path, str]) -> Listing:
    """`starts` holds the beginning of each text file."""
    names = (settings and settings.names()) or _darknet_names(tree)
    has_points = bool(settings and "kpt_shape" in settings.nodes)
    labelled, lists = [], []
    for path, start in starts.items():
        if path.name.casefold() in NAME_FILES:
            continue
        if any(is_picture(PurePosixPath(line.strip())) for line in start.splitlines()[:1]):
            lists.append(path)
        elif tree.has_picture(path.stem) or is_yolo_label(start):
            picture = tree.picture(path.stem, Place(path))
            split = tree.split_of(path.parent) or tree.split_of(picture.parent)
            boxes = parse_yolo(path, names, has_points=has_points)
            labelled.append(Entry(picture, Place(path), boxes, split, in_fractions=True))
    notes: list[str] = []
    listed = [*settings.listed(tree, notes)] if settings else []
    for path in () if listed else lists:
        listed += read_list(tree, path, split_named(path.stem))
    listing = gather(tree, labelled, listed)
    listing.classes, listing.numbered = list(names.values()), not names
    listing.notes += notes
    return listing


def parse_yolo(path: Path, names: dict[int, str], *, has_points: bool = False) -> list[Box]:
    """Rows of `class, centre x, centre y, width, height`, or of a class and a polygon."""
    boxes: list[Box] = []
    lines = [*lines_of(path)]
    for place, line in lines:
        cells = split_cells(line)
        is_words = not cells or (count_numbers(cells) < 2 and math.isnan(number(cells[0])))
        if is_words and not boxes and (place != lines[-1][0] or HEADER.match(line)):
            continue
        values = [number(cell) for cell in cells[1:]]
        is_box = has_points or len(values) in (4, 5)
        values = values[:4] if is_box else values
        if len(values) < 4 or len(values) % 2 or any(map(math.isnan, values)):
            raise place.error("a row is a class number, then centre x, centre y, width and height")
        if max(values) > MAX_FRACTION:
            raise place.error(f"{max(values):g} is no fraction of the picture: is it in pixels?")
        xs, ys = values[::2], values[1::2]
        if is_box:
            xs, ys = ([centre - side / 2, centre + side / 2] for centre, side in (xs, ys))
        else:
            xs, ys = [min(xs), max(xs)], [min(ys), max(ys)]
        boxes.append(Box(_class_name(cells[0], names, place), [xs[0], ys[0], xs[1], ys[1]]))
    return boxes


def _class_name(cell: str, names: dict[int, str], place: Place) -> str:
    value = class_number(cell, place)
    if names and value not in names:
        raise place.error(f"class {value} has no name; the names are for 0 to {max(names)}")
    return names[value] if names else str(value)


def _darknet_names(tree: Tree) -> dict[int, str]:
    def holding_names(paths: Sequence[Path]) -> list[Path]:
        return [p for p in paths if p.name.casefold() in NAME_FILES or p.suffix.lower() == ".names"]

    paths = holding_names(tree.files)
    if not paths and "label" in tree.root.absolute().name.casefold():
        paths = holding_names([*(tree.root / "..").iterdir()])
    lists = {tuple(line for _, line in lines_of(path)): path for path in paths}
    if len(lists) > 1:
        first, second, *_ = lists.values()
        raise UsageError(f"{show_path(first)} and {show_path(second)} name different classes")
    return dict(enumerate(next(iter(lists), ())))
