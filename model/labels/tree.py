"""A data set's files, and which picture a label means."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from tinywatch.model.errors import UsageError
from tinywatch.model.labels.records import MAX_PICTURES, Place
from tinywatch.model.userfile import PICTURE_SUFFIXES

SPLITS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
PICTURE_FOLDER = re.compile(r"image|img|picture|photo|frame|^(train|val|test)", re.IGNORECASE)
MAX_FILES = 3 * MAX_PICTURES


@lru_cache(4096)
def split_named(text: str) -> str | None:
    """The split that a path or a name speaks of last."""
    words = reversed(re.findall("[a-z]+", text.casefold()))
    return next((SPLITS[word] for word in words if word in SPLITS), None)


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

    def split_of(self, path: Path) -> str | None:
        """By the part of the path that lies within the set."""
        return _split_within(path, self.root)

    def has_picture(self, stem: str) -> bool:
        return _fold(stem) in self._by_stem

    def picture(self, reference: str, place: Place) -> Path:
        """Label files keep the paths of the machine that wrote them, so the name decides.

        Raises UsageError if there is no such picture, or several that fit as well.
        """
        given = PurePosixPath(reference.strip().replace("\\", "/"))
        direct = (self._pictures_root or place.path.parent) / given
        if is_picture(given) and os.path.isfile(direct):  # noqa: PTH113, as a long name raises
            return Path(os.path.normpath(direct))
        stem = given.stem if is_picture(given) else given.name
        found = self._by_stem.get(_fold(stem)) or self._by_stem.get(_fold(unquote(stem)), [])
        split = split_named(str(given.parent)) or self.split_of(place.path)
        if split in self._splits_with_folders - {None}:
            found = [path for path in found if self.split_of(path.parent) in (split, None)]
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

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        by_stem = defaultdict(list)
        for path in self.pictures:
            by_stem[_fold(path.stem)].append(path)
        return by_stem

    @cached_property
    def _splits_with_folders(self) -> set[str | None]:
        return {self.split_of(folder) for folder in {path.parent for path in self.pictures}}


@lru_cache(4096)
def _split_within(path: Path, root: Path) -> str | None:
    return split_named(os.path.relpath(path, root))


@lru_cache(1 << 16)
def _shared(folder: Path, other: Path | PurePosixPath) -> int:
    return len(set(map(_fold, folder.parts)) & set(map(_fold, other.parts)))


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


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
