"""Trains on the first 80 s of PETS 2009 S2.L1, and scores later frames from the printed events.

python -m benchmarks.accuracy SCENE [--model FILE], where SCENE.mp4 and SCENE.gt.txt exist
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene")
    parser.add_argument("--model", help="score this model, and train none")
    parser.add_argument("--seed", default="0")
    options = parser.parse_args()
    video, labels = f"{options.scene}.mp4", f"{options.scene}.gt.txt"
    with tempfile.TemporaryDirectory() as folder:
        model = options.model or Path(folder, "plaza")
        if not options.model:
            recipe = "--frames", "0:560", "--minutes", "4", "--seed", options.seed
            train = TINYWATCH, "train", video, "--labels", labels, *recipe, "--out", model
            subprocess.run(train, check=True)
        wanted = "--frames", "600:795", "--min-score", "0.05"
        printed = subprocess.check_output([TINYWATCH, "detect", video, "--model", model, *wanted])
    ap, ap50 = score([json.loads(line) for line in printed.splitlines()], labels)
    print(f"Frames 600 to 794 on {cpu_name()}: AP50 {ap50:.3f} (target 0.88), AP {ap:.3f}")


if __name__ == "__main__":
    main()
