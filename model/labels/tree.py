"""A data set's files, and which picture a label means."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import groupby
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from tinywatch.model.errors import UsageError
from tinywatch.model.labels.records import MAX_PICTURES, Place
from tinywatch.model.names import fold
from tinywatch.model.userfile import PICTURE_SUFFIXES

SPLITS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
PICTURE_FOLDER = re.compile(r"image|img|picture|photo|frame|^(train|val|test)", re.IGNORECASE)
FILLER = re.compile(
    r"(annotation|anno|box|boxe|data|dataset|file|frame|image|img|label|list|photo|picture|set)s?"
    r"|coco|csv|final|gt|json|new|split|tsv|txt|v|voc|xml|yolo"
)
MANY_NAMESAKES = 8
MAX_FILES = 3 * MAX_PICTURES


@lru_cache(4096)
def split_named(text: str) -> str | None:
    """Of the last part of a path that names one: `pets_train2017` does, and `test_tubes` not."""
    for part in reversed(PurePosixPath(text.casefold()).parts):
        words = [word for word in re.findall("[a-z]+", part) if not FILLER.fullmatch(word)]
        if words and words[-1] in SPLITS:
            return SPLITS[words[-1]]
    return None


def is_picture(path: Path | PurePosixPath) -> bool:
    return bool(PICTURE_SUFFIXES.fullmatch(path.suffix))


def in_natural_order(paths: Iterable[Path]) -> list[Path]:
    """frame9 comes before frame10."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(24), str(path)))


class Tree:
    """`labels` is a file or a folder. Pictures are under `pictures`, or else near the labels."""

    def __init__(self, labels: Path, pictures: Path | None = None) -> None:
        self.given = labels
        self.root = labels if labels.is_dir() else labels.parent
        self._pictures_root = pictures
        self._nearest_folders: dict[tuple[PurePosixPath, Path], set[Path]] = {}

    @cached_property
    def files(self) -> list[Path]:
        return in_natural_order(_walk(self.root))

    def with_suffix(self, *suffixes: str) -> list[Path]:
        """The label files of a kind: the one that was named, or all in the folder."""
        files = self.files if self.given == self.root else [self.given]
        return [path for path in files if path.suffix.casefold() in suffixes]

    @cached_property
    def pictures(self) -> list[Path]:
        if self._pictures_root:
            return in_natural_order(filter(is_picture, _walk(self._pictures_root)))
        if own := [path for path in self.files if is_picture(path)]:
            return own
        beside: list[Path] = []
        for path in Path(os.path.normpath(self.root / "..")).iterdir():
            beside += _walk(path) if PICTURE_FOLDER.search(path.name) and path.is_dir() else [path]
        return in_natural_order(filter(is_picture, beside))

    def pictures_under(self, folder: Path) -> list[Path]:
        return self._by_ancestor.get(Path(os.path.abspath(folder)), [])  # noqa: PTH100, as links stay

    def split_of(self, path: Path) -> str | None:
        """By the part of the path that lies within the set."""
        return _split_within(path, self.root)

    def has_picture(self, stem: str) -> bool:
        return fold(stem) in self._by_stem

    def picture(self, reference: str, place: Place) -> Path:
        """Label files keep the paths of the machine that wrote them, so the name decides.

        Raises UsageError if there is no such picture, or several that fit as well.
        """
        given = PurePosixPath(reference.strip().replace("\\", "/"))
        direct = (self._pictures_root or place.path.parent) / given
        if is_picture(given) and os.path.isfile(direct):  # noqa: PTH113, as a long name raises
            return Path(os.path.normpath(direct))
        stem = given.stem if is_picture(given) else given.name
        key = fold(stem) if self.has_picture(stem) else fold(unquote(stem))
        by_folder = self._by_stem.get(key, {})
        folders: Iterable[Path] = by_folder
        if len(by_folder) > MANY_NAMESAKES:  # as when each clip's frames count from 1
            folders = self._nearest(given.parent, place.path.parent) & by_folder.keys() or by_folder
        splits = {split_named(str(given.parent)), self.split_of(place.path)} - {None}
        if splits and splits <= self._splits_with_folders:
            folders = [one for one in folders if self.split_of(one) in (*splits, None)]
        found = [path for folder in folders for path in by_folder[folder]]
        if not found:
            raise place.error(f"the picture {reference[-200:]} is missing")

        def fit(path: Path) -> tuple[int, ...]:
            return (
                _shared(path.parent, given.parent),
                path.suffix.casefold() == given.suffix.casefold(),
                _shared(path.parent, place.path.parent),
                bool(PICTURE_FOLDER.search(path.parent.name)),
                path.stem == stem,
            )

        best, *others = sorted(found, key=fit, reverse=True) if found[1:] else found
        if others and fit(others[0]) == fit(best):
            raise place.error(f"{reference[-200:]} may mean {best} or {others[0]}")
        return best

    def _nearest(self, given: PurePosixPath, labels: Path) -> set[Path]:
        if (given, labels) not in self._nearest_folders:
            known = self._folders_by_name
            named = sorted(filter(None, map(known.get, _names(given) | _names(labels))), key=len)
            # One that has all of these names is as near as can be, which spares trying the rest.
            folders = (named and set.intersection(*named)) or self._folders
            fits = {one: (_shared(one, given), _shared(one, labels)) for one in folders}
            best = max(fits.values())
            self._nearest_folders[given, labels] = {one for one in fits if fits[one] == best}
        return self._nearest_folders[given, labels]

    @cached_property
    def _by_stem(self) -> dict[str, dict[Path, list[Path]]]:
        """Then by folder."""
        by_stem: dict[str, dict[Path, list[Path]]] = defaultdict(dict)
        for path in self.pictures:
            by_stem[fold(path.stem)].setdefault(path.parent, []).append(path)
        return by_stem

    @cached_property
    def _folders(self) -> set[Path]:
        return {path.parent for path in self.pictures}

    @cached_property
    def _folders_by_name(self) -> dict[str, set[Path]]:
        by_name = defaultdict(set)
        for folder in self._folders:
            for name in _names(folder):
                by_name[name].add(folder)
        return by_name

    @cached_property
    def _by_ancestor(self) -> dict[Path, list[Path]]:
        by_ancestor: dict[Path, list[Path]] = defaultdict(list)
        for folder, paths in groupby(self.pictures, lambda path: path.parent):
            own, whole = list(paths), Path(os.path.abspath(folder))  # noqa: PTH100
            for ancestor in whole, *whole.parents:
                by_ancestor[ancestor] += own
        return by_ancestor

    @cached_property
    def _splits_with_folders(self) -> set[str | None]:
        return {self.split_of(folder) for folder in self._folders}


@lru_cache(4096)
def _split_within(path: Path, root: Path) -> str | None:
    return split_named(os.path.relpath(path, root))


def _shared(folder: Path, other: Path | PurePosixPath) -> int:
    return len(_names(folder) & _names(other))


@lru_cache(1 << 16)
def _names(folder: Path | PurePosixPath) -> set[str]:
    return set(map(fold, folder.parts))


def _walk(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise UsageError(f"cannot read the folder {error.filename}: {error.strerror}")

    seen, count = set(), 0
    for parent, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(
            name for name in folders if not name.startswith((".", "__MACOSX", "lost+found"))
        )
        if (count := count + len(files)) > MAX_FILES:
            raise UsageError(f"{root} holds more than the limit of {MAX_FILES:,} files")
        yield from (Path(parent, name) for name in files if not name.startswith("."))
