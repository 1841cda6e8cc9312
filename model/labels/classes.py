"""A data set's classes: which there are, in what order, and by what names."""

import re
import unicodedata
from collections.abc import Sequence

from tinywatch.model.errors import UsageError
from tinywatch.model.labels.records import Listing
from tinywatch.model.names import fold, nearest

MOT_CLASS = "person"
MAX_CLASSES = 1000


def choose_classes(
    listing: Listing, kind: str, wanted: Sequence[str], likely: Sequence[str]
) -> tuple[tuple[str, ...], dict[str, int], list[str]]:
    """The classes, the label from 1 for each folded name in the files, and notes for the user."""
    if len({fold(name) for name in wanted}) != len(wanted):
        raise UsageError("--classes names a class twice")
    used = {box.name for entry in listing.entries for box in entry.boxes if box.name}
    if not used:
        raise UsageError("the labels have no box, or only boxes to ignore")
    notes = []
    if listing.numbered:
        names = _name_numbers(sorted(map(int, used)), kind, wanted, likely)
        if likely and not wanted:
            taken = ", ".join(f"{number} as {name}" for number, name in names.items())
            notes.append(f"The labels only number their classes. Taken from the model: {taken}")
    else:
        names = {}
        for name in *listing.classes, *sorted(used, key=lambda name: (fold(name), name)):
            names.setdefault(fold(name), unicodedata.normalize("NFC", name))
        folded = {fold(name) for name in used}
        if len(folded) < len(used):
            notes.append("Classes whose names differ only in case count as one")
        names = {key: name for key, name in names.items() if key in folded}
        for name in wanted:
            if fold(name) not in names:
                known = nearest(name, names.values())
                raise UsageError(f"the labels have no box of class {name!r}; they have {known}")
        names = {key: names[key] for key in map(fold, wanted)} or names
    if re.search("[\ud800-\udfff]", "".join(names.values())):  # JSON and YAML can spell these
        raise UsageError("the name of a class holds half a character")
    if len(names) > MAX_CLASSES:
        raise UsageError(f"the labels have {len(names)} classes, past the limit of {MAX_CLASSES}")
    return tuple(names.values()), {key: label for label, key in enumerate(names, 1)}, notes


def _name_numbers(
    numbers: list[int], kind: str, wanted: Sequence[str], likely: Sequence[str]
) -> dict[str, str]:
    """YOLO's numbers are places in the list of names. MOT's take the names in rising order."""
    names = wanted or likely
    if kind == "yolo" and numbers[-1] < len(names):
        return {str(number): names[number] for number in numbers}
    if kind == "mot" and len(numbers) == 1 and not wanted and len(likely) != 1:
        names = [MOT_CLASS]
    if len(names) != len(numbers):
        raise UsageError(
            f"the labels have the class numbers {numbers[:20]}: give --classes one name for each"
        )
    return dict(zip(map(str, numbers), names, strict=True))
