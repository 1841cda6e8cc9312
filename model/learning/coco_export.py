"""A teacher's labels as a COCO data set, to be corrected and trained on."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tinywatch.model.boxes import from_within
from tinywatch.model.framing import WHOLE, crop_px
from tinywatch.model.layout import Size
from tinywatch.model.learning.lesson import JPEG_QUALITY, Lesson, View, decode_jpeg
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
            view = lesson.view
            jpeg, (width, height) = _whole_frame(view)
            name = f"{split}{number:05}-{view.source}-{view.frame}.jpg"
            write_whole(folder / split / name, jpeg)
            images.append({"id": number, "file_name": name, "width": width, "height": height})
            for box in (one for one in lesson.boxes if one.name.casefold() in ids):
                left, top, right, bottom = from_within(
                    np.array(box.corners), np.array(view.framing.region)
                ).tolist()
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


def _whole_frame(view: View) -> tuple[bytes, Size]:
    """A region lies in its place on grey, so that training with the same region finds it there."""
    if (region := view.framing.region) == WHOLE:
        return view.jpeg, view.size
    left, top, right, bottom = region
    size = Size(round(view.size.width / (right - left)), round(view.size.height / (bottom - top)))
    whole, file = Image.new("RGB", size, "grey"), io.BytesIO()
    x, y, part = crop_px(region, size)
    whole.paste(Image.fromarray(decode_jpeg(view.jpeg)).resize(part), (x, y))
    whole.save(file, "JPEG", quality=JPEG_QUALITY)
    return file.getvalue(), size
