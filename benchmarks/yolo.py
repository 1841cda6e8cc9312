"""The YOLO adapter's boxes against those of Ultralytics, which runs with only loopback.

python -m benchmarks.yolo PYTHON, of an environment with ultralytics, onnx and onnxruntime
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.processes import ISOLATED
from tests.toy import rectangles
from tinywatch.model.boxes import xyxy_to_cxcywh
from tinywatch.model.decoding import Query
from tinywatch.model.engine import load_engine
from tinywatch.model.reference import open_model

SIZES = [(640, 360), (301, 457), (128, 96), (1280, 720)]


def write_pictures(folder):
    data = rectangles(160, seed=0)
    for name in "images", "labels", "unseen", "settings/Ultralytics":
        (folder / name).mkdir(parents=True)
    for number, (picture, truth) in enumerate(zip(data.pictures, data.truths, strict=True)):
        Image.fromarray(picture).save(folder / f"images/{number}.png")
        rows = np.column_stack([truth.labels - 1, xyxy_to_cxcywh(truth.boxes_xyxy)])
        np.savetxt(folder / f"labels/{number}.txt", rows, "%g")
    (folder / "data.yaml").write_text("train: images\nval: images\nnames: [red, blue]\n")
    (folder / "settings/Ultralytics/Arial.ttf").touch()  # or it tries to fetch that
    for number, picture in enumerate(rectangles(40, seed=1).pictures):
        Image.fromarray(picture).resize(SIZES[number % 4]).save(folder / f"unseen/{number:02}.png")


def main(python):
    folder = Path(tempfile.mkdtemp(prefix="yolo-"))
    write_pictures(folder)
    quiet = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "ORT_DISABLE_TELEMETRY": "1"}
    env = os.environ | quiet | {"YOLO_CONFIG_DIR": str(folder / "settings")}
    command = [*ISOLATED, python, "-P", Path(__file__).with_name("yolo_peer.py"), folder]
    subprocess.run(command, env=env, cwd=folder, stdout=sys.stderr, check=True)
    pictures = [np.array(Image.open(path)) for path in sorted((folder / "unseen").iterdir())]
    for name, theirs in json.loads((folder / "boxes.json").read_text()).items():
        model = open_model(folder / f"{name}.onnx")
        shifts, gaps, counts = [], [], np.zeros(2, int)
        for picture, rows in zip(pictures, theirs, strict=True):
            (ours,) = load_engine(model).detect([picture], Query())
            size = np.tile(picture.shape[1::-1], 2)
            counts += len(ours.scores), len(rows)
            for *box, score, class_id in rows if len(ours.scores) else ():
                apart = abs(ours.boxes_xyxy - box / size).max(axis=1) + (ours.class_ids != class_id)
                shifts.append(apart.min())
                gaps.append(abs(ours.scores[apart.argmin()] - score))
        print(
            f"{name}, read as {model.arch} with {model.classes}: {counts[0]} boxes to {counts[1]};"
            f" corners differ by {np.median(shifts):.2%} of a side, at most {max(shifts):.2%};"
            f" scores by {np.median(gaps):.4f}, at most {max(gaps):.4f}"
        )


if __name__ == "__main__":
    main(sys.argv[1])
