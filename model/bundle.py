"""A model as one ONNX file for other runtimes, with anchor decoding and NMS inside."""

import json
from dataclasses import asdict

import numpy as np
import onnx
import onnx.compose
import onnx.parser

from tinywatch.model.boxes import CENTRE_SCALE, MAX_LOG_GROWTH, SIZE_SCALE
from tinywatch.model.decoding import DEFAULT_MIN_SCORE, MAX_DETECTIONS
from tinywatch.model.saved import Model

# `decoding.py` and `nms.py` in ONNX's own operators, for one picture.
DECODING = """
decoding (float[1, A, C] logits, float[1, A, 4] offsets)
    => (float[N, 4] boxes, float[N] scores, int64[N] class_ids)
{
    shifts, growths = Split <axis = -1, num_outputs = 2> (offsets)
    moves = Mul (shifts, centre_steps)
    centres = Add (moves, anchor_centres)
    scaled = Mul (growths, size_scale)
    bounded = Min (scaled, max_log_growth)
    factors = Exp (bounded)
    halves = Mul (factors, anchor_halves)
    lows = Sub (centres, halves)
    highs = Add (centres, halves)
    unclipped = Concat <axis = -1> (lows, highs)
    corners = Clip (unclipped, nothing, whole)

    chances = Softmax <axis = -1> (logits)
    of_objects = Gather <axis = 2> (chances, object_columns)
    enough = GreaterOrEqual (of_objects, min_scores)
    candidates = Where (enough, of_objects, nothing)
    by_class = Transpose <perm = [0, 2, 1]> (candidates)
    kept = NonMaxSuppression (corners, by_class, most, iou_threshold, nothing)

    kept_scores = GatherND (by_class, kept)
    found = Shape (kept_scores)
    count = Min (found, most)
    scores, order = TopK (kept_scores, count)
    best = Gather (kept, order)
    class_ids = Gather <axis = 1> (best, second)
    anchors = Gather <axis = 1> (best, third)
    of_picture = Gather (corners, first)
    boxes = Gather (of_picture, anchors)
}
"""


def bundled(model: Model, iou_threshold: float | None = None) -> bytes:
    """From `pictures`, (1, H, W, 3) uint8 RGB, to what `Engine.detect` gives by default."""
    network = onnx.load_from_string(model.onnx)
    anchors, count = model.spec.anchors_cxcywh(), len(model.spec.classes)
    floats = {
        "anchor_centres": anchors[:, :2],
        "anchor_halves": anchors[:, 2:] / 2,
        "centre_steps": anchors[:, 2:] * CENTRE_SCALE,
        "size_scale": SIZE_SCALE,
        "max_log_growth": MAX_LOG_GROWTH,
        "nothing": 0,
        "whole": 1,
        "min_scores": model.min_scores or [DEFAULT_MIN_SCORE] * count,
        "iou_threshold": [model.iou_threshold if iou_threshold is None else iou_threshold],
    }
    integers = {"object_columns": range(1, count + 1), "most": [MAX_DETECTIONS]}
    places = {"first": 0, "second": 1, "third": 2}
    decoding = onnx.parser.parse_graph(DECODING)
    for kind, values in (np.float32, floats), (np.int64, integers | places):
        for name, value in values.items():
            decoding.initializer.append(onnx.numpy_helper.from_array(np.array(value, kind), name))
    joints = [("network/logits", "logits"), ("network/offsets", "offsets")]
    inner = onnx.compose.add_prefix_graph(network.graph, "network/", rename_inputs=False)
    network.graph.CopyFrom(onnx.compose.merge_graphs(inner, decoding, joints))
    about = {"classes": model.spec.classes, **asdict(model.framing)}
    onnx.helper.set_model_props(network, {name: json.dumps(one) for name, one in about.items()})
    return bytes(network.SerializeToString())
