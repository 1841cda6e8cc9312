"""Changes to an int8 graph that keep its results, and spare ONNX Runtime its slow kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import numpy_helper
from onnx.helper import get_attribute_value, make_attribute, make_node

TO_CHANNELS_LAST, TO_CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


def quicken(model: onnx.ModelProto) -> None:
    """Takes a graph that begins by transposing the pictures' bytes."""
    inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
    shapes = {
        one.name: [dim.dim_value for dim in one.type.tensor_type.shape.dim] for one in inferred
    }
    graph = model.graph
    del graph.value_info[:]
    _widen_pixels(graph, shapes)
    for node in [one for one in graph.node if one.op_type == "Resize"]:
        _gather_instead(graph, node, shapes)
    used = {name for node in graph.node for name in node.input}
    for unused in [one for one in graph.initializer if one.name not in used]:
        graph.initializer.remove(unused)


def _widen_pixels(graph: onnx.GraphProto, shapes: dict[str, list[int]]) -> None:
    """The quick convolution needs channels in fours, so four pixels become one with twelve."""
    conv = next(node for node in graph.node if node.op_type == "Conv")
    given = {one.name: get_attribute_value(one) for one in conv.attribute}
    _, _, height, width = shapes[conv.input[0]]
    source = _maker(graph, conv.input[1]).input[0]
    stored = next(one for one in graph.initializer if one.name == source)
    if given["strides"] != [4, 4] or stored.dims[2:] != [4, 4] or any(given["pads"]) or width % 4:
        return
    weights = numpy_helper.to_array(stored).transpose(0, 3, 1, 2).reshape(-1, 12, 4, 1)
    stored.CopyFrom(numpy_helper.from_array(weights, stored.name))
    del conv.attribute[:]
    conv.attribute.append(make_attribute("strides", [4, 1]))
    transpose, shape = graph.node[0], _constant(graph, "wide_shape", [-1, height, width // 4, 12])
    reshape = make_node("Reshape", [transpose.input[0], shape], ["wide_pixels"])
    transpose.input[0] = "wide_pixels"
    graph.node.insert(0, reshape)


def _gather_instead(
    graph: onnx.GraphProto, resize: onnx.NodeProto, shapes: dict[str, list[int]]
) -> None:
    """Resizing moves one byte at a time, and gathering a whole cell or row."""
    given = {one.name: get_attribute_value(one) for one in resize.attribute}
    way = [given.get(key) for key in ("mode", "coordinate_transformation_mode", "nearest_mode")]
    dequantize, (name,) = _maker(graph, resize.input[0]), resize.output
    if way != [b"nearest", b"asymmetric", b"floor"] or dequantize.op_type != "DequantizeLinear":
        return
    sides = zip(shapes[resize.input[0]][2:], shapes[name][2:], strict=True)
    rows, columns = (np.arange(new) * old // new for old, new in sides)
    steps: list[tuple[str, Sequence[str], dict[str, Any]]] = [
        ("Transpose", [], {"perm": TO_CHANNELS_LAST}),
        ("Gather", [_constant(graph, f"{name}/columns", columns)], {"axis": 2}),
        ("Gather", [_constant(graph, f"{name}/rows", rows)], {"axis": 1}),
        ("Transpose", [], {"perm": TO_CHANNELS_FIRST}),
        ("DequantizeLinear", dequantize.input[1:], {}),
    ]
    place, source = list(graph.node).index(resize), dequantize.input[0]
    graph.node.remove(resize)
    for number, (kind, others, attributes) in enumerate(steps):
        target = name if number == len(steps) - 1 else f"{name}/{number}"
        graph.node.insert(
            place + number, make_node(kind, [source, *others], [target], **attributes)
        )
        source = target


def _maker(graph: onnx.GraphProto, name: str) -> onnx.NodeProto:
    maker: onnx.NodeProto = next(node for node in graph.node if name in node.output)
    return maker


def _constant(graph: onnx.GraphProto, name: str, values: ArrayLike) -> str:
    graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), name))
    return name
