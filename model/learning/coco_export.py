"""A teacher's labels as a COCO data set, to be corrected and trained on."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tinywatch.model.learning.lesson import Lesson
from tinywatch.model.userfile import write_whole

MODEL_LABELLED = "model-labelled"


def write_coco(
    folder: Path, splits: dict[str, Sequence[Lesson]], classes: Sequence[str], teacher: str
) -> None:
    """`SPLIT/` and `annotations/instances_SPLIT.json`. Unsure boxes are marked as crowds."""
    ids = {name.casefold(): number for number, name in enumerate(classes, 1)}
    (folder / "annotations").mkdir(parents=True, exist_ok=True)
    for split, lessons in splits.items():
        (folder / split).mkdir(exist_ok=True)
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        ordered = sorted(lessons, key=lambda one: (one.view.source, one.view.at_s))
        for number, lesson in enumerate(ordered, 1):
            view, (width, height) = lesson.view, lesson.view.size
            name = f"{split}{number:05}-{view.source}-{view.frame}.jpg"
            (folder / split / name).write_bytes(view.jpeg)
            images.append({"id": number, "file_name": name, "width": width, "height": height})
            for box in (one for one in lesson.boxes if one.name.casefold() in ids):
                left, top, right, bottom = box.corners
                bbox = left * width, top * height, (right - left) * width, (bottom - top) * height
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": number,
                        "category_id": ids[box.name.casefold()],
                        "bbox": [round(value, 1) for value in bbox],
                        "area": round(bbox[2] * bbox[3], 1),
                        "iscrowd": int(not box.sure),
                        "attributes": {"origin": MODEL_LABELLED, "score": round(box.score, 4)},
                    }
                )
        content = {
            "info": {"description": f"{MODEL_LABELLED} by {teacher}, and not checked by a person"},
            "images": images,
            "categories": [{"id": ids[name.casefold()], "name": name} for name in classes],
            "annotations": annotations,
        }
        path = folder / "annotations" / f"instances_{split}.json"
        write_whole(path, json.dumps(content).encode())
