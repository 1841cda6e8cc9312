"""COCO JSON: labels, and a detector's results."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tinywatch.model.errors import UsageError, show_path
from tinywatch.model.labels.cells import declared_size, number
from tinywatch.model.labels.records import MAX_LABELS_MB, Box, Entry, Listing, Place, around_turned
from tinywatch.model.labels.tree import Tree
from tinywatch.model.userfile import read_text

SECTIONS = ("images", "annotations", "categories")
OTHER_TASKS = ("captions", "person_keypoints", "image_info", "stuff", "panoptic")  # in COCO itself
GAP = re.compile(r"[\s,]*")


@dataclass(frozen=True, slots=True)
class Item(Place):
    """A place in a list. Its line is costly to find, so that waits for an error."""

    section: str = ""
    index: int = 0

    def error(self, problem: str) -> UsageError:
        text = read_text(self.path, MAX_LABELS_MB)
        opening = re.search(rf'"{self.section}"\s*:\s*\[' if self.section else r"\[", text)
        at = opening.end() if opening else 0
        for skipped in range(self.index + 1 if opening else 0):
            at = json.JSONDecoder().raw_decode(text, at)[1] if skipped else at
            at = gap.end() if (gap := GAP.match(text, at)) else at
        place = Place(self.path, text.count("\n", 0, at) + 1)
        return place.error(f"{self.section}[{self.index}]: {problem}")


def is_coco(start: str) -> bool:
    keys = "|".join((*SECTIONS, "licenses", "info"))
    return not start.lstrip().startswith("[") and bool(re.search(rf'"({keys})"\s*:', start))


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path, MAX_LABELS_MB))
    except json.JSONDecodeError as error:
        problem = f"this is not JSON at column {error.colno}: {error.msg}"
        raise Place(path, error.lineno).error(problem) from None
    except (RecursionError, ValueError):
        raise UsageError(f"{show_path(path)} nests too deep, or holds a huge number") from None


def read_coco(tree: Tree, paths: list[Path]) -> Listing:
    listing = Listing([])
    classes: list[str] = []
    for path in [path for path in paths if not path.name.startswith(OTHER_TASKS)] or paths:
        document = read_json(path)
        if not isinstance(document, dict) or not all(key in document for key in SECTIONS[:2]):
            if path == tree.given:
                raise UsageError(f"{show_path(path)} is not COCO: it needs images and annotations")
            listing.notes.append(f"Left out, as it lacks images or annotations: {path}")
            continue
        names = class_names(path, document)
        entries = _entries(tree, path, document)
        for item, record in records(path, document, "annotations"):
            entry = looked_up(entries, record, "image_id", item)
            ignored = any(record.get(key) in (1, "1") for key in ("iscrowd", "ignore"))
            area_px = number(str(record.get("area")))
            name = looked_up(names, record, "category_id", item)
            more = record.get("attributes")
            degrees = number(str(more.get("rotation") if isinstance(more, dict) else ""))
            box = around_turned(corners(record, item), degrees)
            entry.boxes.append(Box(name, box, ignored, area_px if area_px > 0 else None))
        listing.entries += entries.values()
        listing.coco_classes |= names
        classes += names.values()
    listing.classes = classes
    return listing


def records(path: Path, document: Any, section: str) -> Iterator[tuple[Item, dict[str, Any]]]:
    """Of a section, or with "" of the document itself."""
    listed = document.get(section, []) if section else document
    if not isinstance(listed, list):
        raise UsageError(f"{show_path(path)}: its {section} must be a list")
    for index, record in enumerate(listed):
        item = Item(path, section=section, index=index)
        if not isinstance(record, dict):
            raise item.error("it must be an object")
        yield item, record


def class_names(path: Path, document: dict[str, Any]) -> dict[object, str]:
    return {
        key_of(record, "id", item): text_of(record, "name", item)
        for item, record in records(path, document, "categories")
    }


def key_of(record: dict[str, Any], field: str, item: Item) -> object:
    """7, 7.0 and "7" are one id."""
    return text_of(record, field, item).removesuffix(".0")


def text_of(record: dict[str, Any], field: str, item: Item) -> str:
    if not isinstance(value := record.get(field), str | int | float) or not str(value).strip():
        raise item.error(f"it has no {field}")
    return str(value).strip()


def looked_up(known: Mapping[object, Any], record: dict[str, Any], field: str, item: Item) -> Any:
    if (key := key_of(record, field, item)) not in known:
        raise item.error(f"its {field}, {str(key)[:40]}, is not declared")
    return known[key]


def corners(record: dict[str, Any], item: Item) -> list[float]:
    given = record.get("bbox")
    values = [number(str(value)) for value in given] if isinstance(given, list) else []
    if len(values) != 4 or any(map(math.isnan, values)):
        raise item.error("its bbox must be four numbers: left, top, width, height")
    left, top, width, height = values
    return [left, top, left + width, top + height]


def _entries(tree: Tree, path: Path, document: dict[str, Any]) -> dict[object, Entry]:
    entries = {}
    for item, record in records(path, document, "images"):
        if (key := key_of(record, "id", item)) in entries:
            raise item.error(f"another picture has the id {str(key)[:40]} too")
        picture = tree.picture(text_of(record, "file_name", item), item)
        size = declared_size(record.get(side) for side in ("width", "height"))
        split = tree.split_of(path) or tree.split_of(picture.parent)
        entries[key] = Entry(picture, item, [], split, size, coco_id=key)
    return entries
