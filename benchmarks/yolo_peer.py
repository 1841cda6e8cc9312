"""Runs in an environment that has Ultralytics: trains briefly, exports, and writes its own boxes.

python benchmarks/yolo_peer.py FOLDER
"""

import json
import shutil
import sys
from pathlib import Path

import torch
from ultralytics import YOLO

SIDE_PX = 160
MIN_SCORE = 0.25


def as_v5(path, side_px):
    """Ultralytics no longer exports v5's layout, so its v8 output is rearranged into that."""
    import onnx
    import onnx.parser

    model = onnx.load(path)
    cells = sum((side_px // stride) ** 2 for stride in (8, 16, 32))
    tail = onnx.parser.parse_graph(f"""
        v5 (float[1, 6, {cells}] columns) => (float[1, {3 * cells}, 7] rows)
        <int64[2] cut = {{4, 2}}, int64[1] one = {{1}},
         int64[6] more = {{0, 0, 0, 0, {2 * cells}, 0}}>
        {{
            boxes, scores = Split <axis = 1> (columns, cut)
            sure = ReduceMax (scores, one)
            shares = Div (scores, sure)
            all = Concat <axis = 1> (boxes, sure, shares)
            turned = Transpose <perm = [0, 2, 1]> (all)
            rows = Pad (turned, more)
        }}""")
    model.graph.CopyFrom(onnx.compose.merge_graphs(model.graph, tail, [("output0", "columns")]))
    onnx.save(model, path.with_name("v5.onnx"))


def main(folder):
    torch.set_num_threads(1)
    settings = {"imgsz": SIDE_PX, "device": "cpu", "verbose": False}
    trained = YOLO("yolo26n.yaml")
    trained.train(
        data=folder / "data.yaml",
        project=folder,
        epochs=10,
        batch=8,
        nbs=8,
        optimizer="AdamW",
        lr0=0.003,
        warmup_epochs=1,
        mosaic=0,
        hsv_h=0,
        workers=0,
        val=False,
        plots=False,
        amp=False,
        **settings,
    )
    exports = {
        "v8": {"end2end": False},
        "v8-dynamic": {"end2end": False, "dynamic": True},
        "nms-free": {"end2end": True},
    }
    pictures, boxes = sorted((folder / "unseen").iterdir()), {}
    for name, options in exports.items():
        weights = YOLO(trained.trainer.last)
        exported = weights.export(format="onnx", opset=18, simplify=False, **options, **settings)
        shutil.move(exported, path := folder / f"{name}.onnx")
        peer = YOLO(path, task="detect")
        for iou, key in [(0.7, name), *[(0.45, "v5")] * (name == "v8")]:
            found = (peer(one, conf=MIN_SCORE, iou=iou, **settings)[0].boxes for one in pictures)
            boxes[key] = [one.data.tolist() for one in found]
    as_v5(folder / "v8.onnx", SIDE_PX)
    (folder / "boxes.json").write_text(json.dumps(boxes))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
