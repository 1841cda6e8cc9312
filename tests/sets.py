"""One small labelled set, written as each annotation tool exports it."""

import json
from typing import NamedTuple

import numpy as np
from PIL import Image

from tinywatch.model.dataset import ignored_label
from tinywatch.model.labels.loading import Request
from tinywatch.pipeline.footage import load_labelled

WIDTH, HEIGHT = 80, 60
CLASSES = "cat", "no"  # which YAML would read as false


class Shot(NamedTuple):
    name: str
    split: str
    boxes: list


def noise(seed, size=(WIDTH, HEIGHT)):
    blocks = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(blocks).resize(size, Image.Resampling.BICUBIC)


SHOTS = [
    Shot(
        f"shot {n}",
        "train" if n < 6 else "val" if n < 8 else "test",
        [(CLASSES[k], 4 + n, 2 * k + 5, 30.5 + n + k, 40) for k in range(n % 3)],
    )
    for n in range(10)
]
EXPECTED = {shot.name: sorted(shot.boxes) for shot in SHOTS}
SPLITS = {shot.name: shot.split for shot in SHOTS}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def pictures(folder, shots=SHOTS, suffix=".jpg"):
    folder.mkdir(parents=True, exist_ok=True)
    for shot in shots:
        noise(SHOTS.index(shot)).save(folder / f"{shot.name}{suffix}")


def part(split):
    return [shot for shot in SHOTS if shot.split == split]


def voc(shot, size=(WIDTH, HEIGHT)):
    objects = "".join(
        f"<object>\n<name>{name}</name><difficult>0</difficult>\n<bndbox>\n<xmin>{a}</xmin>"
        f"<ymin>{b}</ymin>\n<xmax>{c}</xmax><ymax>{d}</ymax></bndbox>\n"
        "<attributes><attribute><name>rotation</name></attribute></attributes></object>\n"
        for name, a, b, c, d in shot.boxes
    )
    return (
        f'<?xml version="1.0"?>\n<annotation>\n<filename>{shot.name}.jpg</filename>\n'
        f"<size><width>{size[0]}</width><height>{size[1]}</height></size>\n{objects}</annotation>"
    )


def yolo(shot):
    return "".join(
        f"{CLASSES.index(name)} {(a + c) / 2 / WIDTH:.6f} {(b + d) / 2 / HEIGHT:.6f}"
        f" {(c - a) / WIDTH:.6f} {(d - b) / HEIGHT:.6f}\n"
        for name, a, b, c, d in shot.boxes
    )


def coco(shots, prefix=""):
    images = [
        {"id": n, "file_name": f"{prefix}{shot.name}.jpg", "width": WIDTH, "height": HEIGHT}
        for n, shot in enumerate(shots)
    ]
    annotations = [
        {"image_id": n, "category_id": CLASSES.index(name) + 1, "bbox": [a, b, c - a, d - b]}
        for n, shot in enumerate(shots)
        for name, a, b, c, d in shot.boxes
    ]
    categories = [{"id": n, "name": name} for n, name in enumerate(["animals", *CLASSES])]
    document = {"images": images, "categories": categories, "annotations": annotations}
    return json.dumps(document, indent=1)


def table(shots=SHOTS):
    rows = [
        ",".join(map(str, (f"{shot.name}.jpg", *box)))
        for shot in shots
        for box in shot.boxes or [[""] * 5]
    ]
    return "\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows, ""])


def labelimg_voc(root):
    pictures(root, suffix=".JPG")
    for shot in SHOTS:
        if shot.boxes:
            write(root / f"{shot.name}.xml", voc(shot))


def labelimg_yolo(root):
    pictures(root, suffix=".png")
    write(root / "classes.txt", "\n".join(CLASSES))
    for shot in SHOTS:
        if shot.boxes:
            write(root / f"{shot.name}.txt", yolo(shot))


def cvat_voc(root):
    pictures(root / "JPEGImages")
    pictures(root / "SegmentationClass", suffix=".png")
    for shot in SHOTS:
        write(root / f"Annotations/{shot.name}.xml", voc(shot))
    for name, split in ("Train", "train"), ("Validation", "val"), ("Test", "test"):
        write(root / f"ImageSets/Main/{name}.txt", "\n".join(shot.name for shot in part(split)))


def cvat_coco(root):
    for name, split in ("Train", "train"), ("Validation", "val"), ("Test", "test"):
        pictures(root / "images" / name, part(split))
        write(root / f"annotations/instances_{name}.json", coco(part(split)))


def cvat_darknet(root):
    write(root / "obj.names", "\n".join(CLASSES))
    write(root / "obj.data", "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\n")
    for name, split in ("train", "train"), ("valid", "val"), ("test", "test"):
        pictures(folder := root / f"obj_{name}_data", part(split))
        lines = (f"data/{folder.name}/{shot.name}.jpg\n" for shot in part(split))
        write(root / f"{name}.txt", "".join(lines))
        for shot in part(split):
            write(folder / f"{shot.name}.txt", yolo(shot))


def label_studio_coco(root):
    pictures(root / "images")
    write(root / "result.json", coco(SHOTS, "..\\..\\media\\upload\\1/"))


def label_studio_yolo(root):
    pictures(root / "images")
    write(root / "classes.txt", "\n".join(CLASSES))
    write(root / "notes.json", '{"categories": [{"id": 0, "name": "cat"}], "info": {}}')
    for shot in SHOTS:
        write(root / f"labels/{shot.name}.txt", yolo(shot))


def roboflow_yolo(root):
    settings = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    write(root / "data.yaml", f"{settings}\nnc: 2\nnames: [cat, no]\n")
    write(root / "README.roboflow.txt", "This dataset was exported on May 1, 2026\n")
    for name, split in ("train", "train"), ("valid", "val"), ("test", "test"):
        pictures(root / name / "images", part(split))
        for shot in part(split):
            write(root / f"{name}/labels/{shot.name}.txt", yolo(shot))


def ultralytics(root):
    settings = "path: ../datasets/pets\ntrain: images/train\nval: [images/val]\ntest: images/test\n"
    write(root / "pets.yml", f"{settings}names:\n  1: no\n  0: cat\n")
    for shot in SHOTS:
        pictures(root / "images" / shot.split, [shot])
        write(root / f"labels/{shot.split}/{shot.name}.txt", yolo(shot))


def roboflow_coco(root):
    for name, split in ("train", "train"), ("valid", "val"), ("test", "test"):
        pictures(root / name, part(split))
        write(root / name / "_annotations.coco.json", coco(part(split)))


def roboflow_csv(root):
    for name, split in ("train", "train"), ("valid", "val"), ("test", "test"):
        pictures(root / name, part(split))
        write(root / name / "_annotations.csv", table(part(split)))


def spreadsheet(root):
    pictures(root / "photos")
    write(root / "labels.csv", table())


WITH_SPLITS = cvat_voc, cvat_coco, cvat_darknet, roboflow_yolo, roboflow_coco, roboflow_csv
WITH_SPLITS += (ultralytics,)
WITHOUT = labelimg_voc, labelimg_yolo, label_studio_coco, label_studio_yolo, spreadsheet


def load(path, **more):
    return load_labelled(Request(path, **more))


def boxes_of(labelled):
    """By picture, in pixels. Ignored boxes count, under their class."""

    def name(label):
        return labelled.classes[(label if label > 0 else ignored_label(label)) - 1]

    return {
        one.path.stem: sorted(
            (name(label), *(box.astype(float) * [*one.size, *one.size]).round(2).tolist())
            for box, label in zip(one.truth.boxes_xyxy, one.truth.labels, strict=True)
        )
        for one in labelled.samples
    }


def splits_of(labelled):
    return {one.path.stem: name for name, split in labelled.splits.items() for one in split}
