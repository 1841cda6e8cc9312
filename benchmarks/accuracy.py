"""Trains for ten minutes, and scores pictures that took no part: on BCCD and on PETS 2009 S2.L1.

python -m benchmarks.accuracy DATA, the folder of public footage. Models and reports are kept.
"""

import argparse
import contextlib
import io
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks.processes import TINYWATCH, cpu_name


def score(events, labels):
    """AP and AP50 by the evaluator's own defaults, through none of tinywatch's scoring code."""
    frames = {event["frame"] for event in events}
    rows = [row for row in np.loadtxt(labels, delimiter=",").tolist() if row[0] - 1 in frames]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": frame} for frame in frames],
        "categories": [{"id": 1}],
        "annotations": [
            {
                "id": number,
                "image_id": int(row[0]) - 1,
                "category_id": 1,
                "bbox": row[2:6],
                "area": row[4] * row[5],
                "iscrowd": row[6] == 0,
            }
            for number, row in enumerate(rows, 1)
        ],
    }
    found = [
        {
            "image_id": event["frame"],
            "category_id": 1,
            "bbox": [left, top, right - left, bottom - top],
            "score": one["score"],
        }
        for event in events
        for one in event["detections"]
        for left, top, right, bottom in [one["box"]]
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        truth.createIndex()
        evaluator = COCOeval(truth, truth.loadRes(found), "bbox")
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    return evaluator.stats[:2]


def blood_cells(data, model, recipe):
    subprocess.run([TINYWATCH, "train", data / "bccd", *recipe, "--out", model], check=True)
    wanted = "--split", "test", "--json", "--report", f"{model}.eval.html"
    scored = json.loads(subprocess.check_output([TINYWATCH, "eval", model, data / "bccd", *wanted]))
    return f"BCCD's test split: AP50 {scored['ap50']:.3f} (target 0.88), AP {scored['ap']:.3f}"


def plaza(data, model, recipe):
    video = data / "scenes/pets09-s2l1.mp4"
    train = TINYWATCH, "train", video, "--frames", "0:560", *recipe, "--out", model
    subprocess.run(train, check=True)
    wanted = "--frames", "600:795", "--min-score", "0.02"
    printed = subprocess.check_output([TINYWATCH, "detect", video, "--model", model, *wanted])
    ap, ap50 = score([*map(json.loads, printed.splitlines())], video.with_suffix(".gt.txt"))
    return f"PETS, frames 600 to 794: AP50 {ap50:.3f} (target 0.93), AP {ap:.3f}"


def main():
    sets = {"bccd": blood_cells, "pets": plaza}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=sets)
    parser.add_argument("--seed", default="0")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="accuracy-"))
    for name in [options.only] if options.only else sets:
        line = sets[name](options.data, folder / name, ("--minutes", "10", "--seed", options.seed))
        print(f"{cpu_name()}. {line}", flush=True)


if __name__ == "__main__":
    main()
