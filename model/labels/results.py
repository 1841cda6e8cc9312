"""Another detector's boxes, in COCO's form, to be scored against a labelled set."""

import math
from collections import defaultdict
from pathlib import Path, PureWindowsPath

import numpy as np

from tinywatch.model.dataset import Sample
from tinywatch.model.decoding import Detections
from tinywatch.model.errors import UsageError, show_path
from tinywatch.model.labels.cells import number
from tinywatch.model.labels.coco import (
    class_names,
    corners,
    key_of,
    looked_up,
    read_json,
    records,
    text_of,
)
from tinywatch.model.labels.loading import LabelledSet
from tinywatch.model.names import fold


def read_results(path: Path, data: LabelledSet, samples: list[Sample]) -> list[Detections]:
    """Each sample's detections, with the set's class indices.

    A file with its own images and categories is matched by names, and a bare list by the ids of
    a COCO set.
    """
    document = read_json(path)
    places: dict[object, int | None]
    if has_own_ids := isinstance(document, dict):
        names, places = class_names(path, document), _places_by_name(path, document, data, samples)
    elif data.coco_classes:
        names, places = data.coco_classes, dict.fromkeys(one.coco_id for one in data.samples)
        places |= {one.coco_id: place for place, one in enumerate(samples)}
        if len({one.coco_id for one in samples}) < len(samples):
            raise UsageError(
                "the set's COCO files use the same ids: name the one that was detected"
            )
    else:
        raise UsageError(
            f"{show_path(path)} has only ids, so it needs the COCO labels that gave them"
        )
    known = {fold(name): class_id for class_id, name in enumerate(data.classes)}
    if not known.keys() & {fold(name) for name in names.values()}:
        raise UsageError(f"{show_path(path)} has none of the labels' classes")
    rows = defaultdict(list)
    for item, record in records(path, document, "annotations" if has_own_ids else ""):
        name = fold(looked_up(names, record, "category_id", item))
        if math.isnan(score := number(str(record.get("score")))):
            raise item.error("it has no score")
        if (place := looked_up(places, record, "image_id", item)) is not None and name in known:
            rows[place].append((*corners(record, item), score, known[name]))
    found = []
    for place, sample in enumerate(samples):
        table = np.reshape(sorted(rows[place], key=lambda row: -row[4]), (-1, 6))
        boxes = (table[:, :4] / [*sample.size, *sample.size]).astype(np.float32)
        found.append(Detections(boxes, table[:, 4].astype(np.float32), table[:, 5].astype(int)))
    return found


def _places_by_name(
    path: Path, document: dict[str, object], data: LabelledSet, samples: list[Sample]
) -> dict[object, int | None]:
    by_name: dict[str, list[int | None]] = {fold(one.path.name): [] for one in data.samples}
    for place, sample in enumerate(samples):
        by_name[fold(sample.path.name)].append(place)
    places = {}
    for item, record in records(path, document, "images"):
        name = PureWindowsPath(text_of(record, "file_name", item)).name
        if fold(name) not in by_name or len(fitting := by_name[fold(name)]) > 1:
            raise item.error(f"the labelled set has no picture {name[-200:]}, or several")
        places[key_of(record, "id", item)] = next(iter(fitting), None)
    return places
