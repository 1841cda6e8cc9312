"""A YOLO set's `data.yaml`: its class names and splits."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import yaml

from tinywatch.model.labels.cells import number
from tinywatch.model.labels.records import Place
from tinywatch.model.labels.sidecars import Listed, read_list
from tinywatch.model.labels.tree import SPLITS, Tree
from tinywatch.model.userfile import read_text

MAX_NUMBER = 100_000


def is_yolo_settings(start: str) -> bool:
    return any(line.casefold().startswith(("names", "train", "nc")) for line in start.splitlines())


def class_number(cell: str, place: Place) -> int:
    if not ((value := number(cell)).is_integer() and 0 <= value < MAX_NUMBER):
        raise place.error(f"{cell[:20]!r} is no class number")
    return int(value)


class YoloSettings:
    """Its scalars stay text, so that a class called `no` keeps its name."""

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
            names[class_number(self._text(key), self._place(key))] = self._text(value)
        return dict(sorted(names.items()))

    def root_outside(self, folder: Path) -> Path | None:
        """The set's own folder, if `path` names one and the pictures are not in `folder`."""
        if "path" not in self.nodes:
            return None
        root = self._path.parent / self._text(self.nodes["path"])
        found = [self._find(self._text(item)) for item in self._items(self.nodes.get("train"))]
        inside = any(one and one.resolve().is_relative_to(folder.resolve()) for one in found)
        return Path(os.path.normpath(root)) if os.path.isdir(root) and not inside else None  # noqa: PTH112

    def listed(self, tree: Tree, notes: list[str]) -> Iterator[Listed]:
        for key, node in self.nodes.items():
            for item in self._items(node) if key in SPLITS else ():
                place, found = self._place(item), self._find(self._text(item))
                if found and found.is_dir():
                    paths = tree.pictures_under(found)
                    yield from (Listed(path, place, SPLITS[key]) for path in paths)
                elif found:
                    yield from read_list(tree, found, SPLITS[key])
                elif SPLITS[key] == "train":
                    raise place.error(f"{self._text(item)} is missing")
                else:  # Roboflow names splits that are empty
                    notes.append(str(place.error(f"{self._text(item)} is missing, and left out")))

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
