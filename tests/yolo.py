"""A YOLO-shaped ONNX file whose every cell reports how red and how blue it is."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

STRIDES = (8, 16, 32)


def write_yolo(path, layout, *, width=96, height=64, names=("red", "blue"), dynamic=False):
    """Its boxes are the 8-pixel cells, so they tell where in its canvas a colour has landed."""
    count = len(names)
    grids = [
        [(x + s / 2, y + s / 2, s, s) for y in range(0, height, s) for x in range(0, width, s)]
        for s in STRIDES
    ]
    cells = np.float32([one for grid in grids for one in grid]).T[None]
    fine = len(grids[0])
    kernel = (
        np.float32([[1, -1, 0], [0, -1, 1]])[:count, :, None, None] * np.ones((8, 8), "f4") / 64
    )
    values = {
        "kernel": kernel,
        "shape": np.int64([1, count, fine]),
        "coarse": np.zeros((1, count, cells.shape[2] - fine), "f4"),
        "cells": cells,
    }
    steps = [
        ("Conv", ["images", "kernel"], "map", {"strides": [8, 8]}),
        ("Reshape", ["map", "shape"], "fine", {}),
        ("Concat", ["fine", "coarse"], "scores", {"axis": 2}),
    ]
    if layout == "v8":
        steps += [("Concat", ["cells", "scores"], "output0", {"axis": 1})]
    elif layout == "v5":  # three anchors a cell, of which two are never sure
        values["sure"] = np.full_like(cells[:, :1], 0.5)
        values["others"] = np.zeros((1, count + 5, 2 * cells.shape[2]), "f4")
        steps += [
            ("Concat", ["cells", "sure", "scores"], "first", {"axis": 1}),
            ("Concat", ["first", "others"], "all", {"axis": 2}),
            ("Transpose", ["all"], "output0", {"perm": [0, 2, 1]}),
        ]
    else:
        halves = cells[:, 2:] / 2
        values["corners"] = np.concatenate([cells[:, :2] - halves, cells[:, :2] + halves], axis=1)
        steps += [
            ("ReduceMax", ["scores"], "best", {"axes": [1]}),
            ("ArgMax", ["scores"], "index", {"axis": 1}),
            ("Cast", ["index"], "label", {"to": TensorProto.FLOAT}),
            ("Concat", ["corners", "best", "label"], "all", {"axis": 1}),
            ("Transpose", ["all"], "output0", {"perm": [0, 2, 1]}),
        ]
    shape = ["batch", 3, "height", "width"] if dynamic else [1, 3, height, width]
    graph = helper.make_graph(
        [helper.make_node(kind, inputs, [output], **more) for kind, inputs, output, more in steps],
        "yolo",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("output0", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in values.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    helper.set_model_props(
        model, {"names": str(dict(enumerate(names))), "imgsz": str([height, width])}
    )
    onnx.save(model, path)
    return path
