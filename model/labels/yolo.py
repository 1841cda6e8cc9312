"""YOLO: a text file for each picture, under a `data.yaml` or Darknet's names and lists."""

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import yaml

from tinywatch.model.errors import UsageError, show_path
from tinywatch.model.labels.cells import count_numbers, number, split_cells
from tinywatch.model.labels.records import Box, Entry, Listing, Place
from tinywatch.model.labels.sidecars import Listed, gather, lines_of, read_list
from tinywatch.model.labels.tree import SPLITS, Tree, is_picture, split_named
from tinywatch.model.userfile import read_text

NAME_FILES = ("classes.txt", "labels.txt", "_darknet.labels")
MAX_FRACTION = 2  # a larger number is no stray box, but a box in pixels
MAX_NUMBER = 100_000


def is_yolo_label(start: str) -> bool:
    rows = map(split_cells, start.splitlines()[:5])
    return any(len(cells) >= 5 and count_numbers(cells[1:]) == len(cells) - 1 for cells in rows)


def is_yolo_settings(start: str) -> bool:
    return any(line.casefold().startswith(("names", "train", "nc")) for line in start.splitlines())


def read_yolo(tree: Tree, settings_path: Path | None, starts: dict[Path, str]) -> Listing:
    """`starts` holds the beginning of each text file."""
    settings = _Settings(settings_path) if settings_path else None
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
    listed = [*settings.listed(tree)] if settings else []
    for path in () if listed else lists:
        listed += read_list(tree, path, split_named(path.stem))
    listing = gather(tree, labelled, listed)
    listing.classes, listing.numbered = list(names.values()), not names
    return listing


def parse_yolo(path: Path, names: dict[int, str], *, has_points: bool = False) -> list[Box]:
    """Rows of `class, centre x, centre y, width, height`, or of a class and a polygon."""
    boxes: list[Box] = []
    for place, line in lines_of(path):
        cells = split_cells(line)
        if not cells or (not boxes and count_numbers(cells) < 2 and math.isnan(number(cells[0]))):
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
    if not ((value := number(cell)).is_integer() and 0 <= value < MAX_NUMBER):
        raise place.error(f"{cell[:20]!r} is no class number")
    if names and value not in names:
        raise place.error(f"class {value:g} has no name; the names are for 0 to {max(names)}")
    return names[int(value)] if names else str(int(value))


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


class _Settings:
    """A `data.yaml`. Its scalars stay text, so that a class called `no` keeps its name."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            root = yaml.compose(read_text(path), yaml.SafeLoader)
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            problem = f"this is not YAML: {getattr(error, 'problem', 'it cannot be parsed')}"
            raise Place(path, mark.line + 1 if mark else 1).error(problem) from None
        pairs = root.value if isinstance(root, yaml.MappingNode) else ()
        self.nodes = {self._text(key).casefold(): value for key, value in pairs}

    def names(self) -> dict[int, str]:
        node = self.nodes.get("names")
        if not isinstance(node, yaml.MappingNode):
            return dict(enumerate(map(self._text, self._items(node))))
        names = {}
        for key, value in node.value:
            names[int(_class_name(self._text(key), {}, self._place(key)))] = self._text(value)
        return dict(sorted(names.items()))

    def listed(self, tree: Tree) -> Iterator[Listed]:
        for key, node in self.nodes.items():
            for item in self._items(node) if key in SPLITS else ():
                place, found = self._place(item), self._find(self._text(item))
                if found and found.is_dir():
                    inside = f"{os.path.abspath(found)}{os.sep}"  # noqa: PTH100
                    paths = (p for p in tree.pictures if os.path.abspath(p).startswith(inside))  # noqa: PTH100
                    yield from (Listed(path, place, SPLITS[key]) for path in paths)
                elif found:
                    yield from read_list(tree, found, SPLITS[key])
                elif SPLITS[key] == "train":  # Roboflow names the other two, even if they are empty
                    raise place.error(f"{self._text(item)} is missing")

    def _find(self, reference: str) -> Path | None:
        """The path may start with folders of the machine that wrote it."""
        base = self._text(self.nodes["path"]) if "path" in self.nodes else ""
        parts = PurePosixPath(base.replace("\\", "/"), reference.replace("\\", "/")).parts
        tails = (self._path.parent.joinpath(*parts[start:]) for start in range(len(parts)))
        found = [Path(os.path.normpath(path)) for path in tails if os.path.exists(path)]  # noqa: PTH110
        within = (p for p in found if p.resolve().is_relative_to(self._path.parent.resolve()))
        return next(within, found[0] if found else None)

    def _items(self, node: yaml.Node | None) -> list[yaml.Node]:
        if isinstance(node, yaml.SequenceNode):
            return list(node.value)
        return [node] if node and not node.tag.endswith(":null") else []

    def _text(self, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise self._place(node).error("plain text belongs here")
        return str(node.value).strip()

    def _place(self, node: yaml.Node) -> Place:
        return Place(self._path, node.start_mark.line + 1)
