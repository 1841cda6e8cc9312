"""What VOC and YOLO share: a label file for each picture, and lists that make the splits."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tinywatch.model.labels.records import MAX_LABELS_MB, Entry, Listing, Place
from tinywatch.model.labels.tree import Tree
from tinywatch.model.stills import is_our_drawing
from tinywatch.model.userfile import read_text

MOST_AT_THE_END = 0.2


class Listed(NamedTuple):
    picture: Path
    place: Place
    split: str | None


def lines_of(path: Path) -> Iterator[tuple[Place, str]]:
    """Without empty lines and comments."""
    for number, line in enumerate(read_text(path, MAX_LABELS_MB).splitlines(), 1):
        if (text := line.strip()).strip(",;") and not re.match(r"#(\W|$)", text):
            yield Place(path, number), text


def read_list(tree: Tree, path: Path, split: str | None) -> list[Listed]:
    references = ((place, line.strip('"')) for place, line in lines_of(path))
    return [Listed(tree.picture(line, place), place, split) for place, line in references]


def _not_reached(bare: Sequence[Path], labelled: Collection[Path]) -> set[Path]:
    """Of a set that is half done: as negatives, they would teach that objects are background.

    Tools go through a folder by name, so the rest lies at its end, unless it is most of it.
    """
    if len(bare) > len(labelled):
        return set(bare)

    def place(path: Path) -> tuple[int, str]:
        return len(path.name), path.name  # 9 before 10

    last = max(map(place, labelled), default=(0, ""))
    rest = {path for path in bare if place(path) > last}
    return rest if len(rest) > MOST_AT_THE_END * (len(bare) + len(labelled)) else set()


def gather(tree: Tree, labelled: Sequence[Entry], listed: Sequence[Listed]) -> Listing:
    """The listed pictures; without lists, the labelled ones and their neighbours."""
    known = {entry.picture for entry in labelled}
    notes = []
    if not listed:
        splits = {entry.picture.parent: entry.split for entry in labelled}
        listed = [
            Listed(path, Place(path), splits[path.parent])
            for path in tree.pictures
            if path.parent in splits and path not in known and not is_our_drawing(path)
        ]
        entries = list(labelled)
        if rest := _not_reached([one.picture for one in listed], known):
            notes.append(
                f"Pictures without a label file, left out as not labelled yet: {len(rest)},"
                f" as {min(rest)}. An empty label file makes one a negative"
            )
            listed = [one for one in listed if one.picture not in rest]
    else:
        by_picture: dict[Path, list[Entry]] = {}
        for entry in labelled:
            by_picture.setdefault(entry.picture, []).append(entry)
        entries = [
            Entry(one.picture, own.place, own.boxes, one.split, own.size, own.in_fractions)
            for one in listed
            for own in by_picture.get(one.picture, ())
        ]
        if unlisted := known - {one.picture for one in listed}:
            notes.append(f"Labelled pictures that no split lists, left out: {len(unlisted)}")
    empty = [
        Entry(one.picture, one.place, [], one.split) for one in listed if one.picture not in known
    ]
    if empty:
        count = len({entry.picture for entry in empty})
        notes.append(
            f"Pictures without a label file, taken as empty: {count}, as {empty[0].picture}"
        )
    return Listing(entries + empty, notes=notes)
