"""From a trained network to a model that serves, in float32 and in int8."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnxruntime import quantization

from tinywatch.model.arrays import Picture
from tinywatch.model.boxes import shared_area
from tinywatch.model.dataset import Dataset, spread
from tinywatch.model.network import Folded, TinySSD, weights_of
from tinywatch.model.recipe import Recipe
from tinywatch.model.rewriting import TO_CHANNELS_FIRST, quicken
from tinywatch.model.saved import AnyModel, Model
from tinywatch.model.spec import ModelSpec, Spec
from tinywatch.model.tiling import grid_of

CALIBRATION_PICTURES = 32


def to_models(
    spec: Spec, network: torch.nn.Module, calibration: Sequence[Picture]
) -> tuple[AnyModel, Model | None]:
    """In float32 and, for a TinySSD, in int8."""
    if not isinstance(spec, ModelSpec):
        from tinywatch.model.adapters.vision_training import to_model

        return to_model(spec, network), None
    assert isinstance(network, TinySSD)
    exact = to_float_model(spec, network)
    return exact, to_int8_model(exact, calibration)


def to_framed_models(
    recipe: Recipe, network: torch.nn.Module, data: Dataset
) -> tuple[AnyModel, Model | None]:
    """As `to_models`, with the recipe's framing, and calibrated on tiles of the training data."""
    calibration = []
    for index in spread(range(len(data)), CALIBRATION_PICTURES):
        canvas, boxes = data.pictures[index], data.truths[index].boxes_xyxy
        grid = grid_of(canvas, recipe.framing.tiles, recipe.spec.input_size)
        # Activations are highest on objects, which most tiles lack.
        fullest = shared_area(boxes[:, None], grid.rects_xyxy).sum(axis=0).argmax()
        calibration.append(np.ascontiguousarray(grid.cut(canvas)[fullest]))
    exact, rounded = to_models(recipe.spec, network, calibration)
    framing = recipe.framing
    return replace(exact, framing=framing), rounded and replace(rounded, framing=framing)


def to_float_model(spec: ModelSpec, network: TinySSD) -> Model:
    example = torch.zeros(1, spec.input_size.height, spec.input_size.width, 3, dtype=torch.uint8)
    program = torch.onnx.export(
        Folded(network),
        (example,),
        input_names=["pictures"],
        output_names=["logits", "offsets"],
        verbose=False,
    )
    assert program is not None
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this machine
    return Model(spec, weights_of(network), graph.SerializeToString(), "float32")


def to_int8_model(model: Model, calibration: Sequence[Picture]) -> Model:
    """Quantizes a float model, taking its activations' ranges from some pictures."""
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        source.write_bytes(model.onnx)
        quantization.quantize_static(
            source,
            target,
            _Calibration(calibration),
            op_types_to_quantize=["Conv", "Relu", "MaxPool", "Add", "Resize"],
            per_channel=True,
            reduce_range=True,  # full-range weights saturate on x86 CPUs without VNNI
            activation_type=quantization.QuantType.QUInt8,
        )
        graph = onnx.load(target)
    _read_pixels_as_quantized(graph.graph)
    quicken(graph)
    return replace(model, onnx=graph.SerializeToString(), onnx_precision="int8")


def _read_pixels_as_quantized(graph: onnx.GraphProto) -> None:
    """Feeds the bytes to the first convolution as they are, without a round trip through float."""
    makers = {output: node for node in graph.node for output in node.output}
    dequantize = makers[next(node for node in graph.node if node.op_type == "Conv").input[0]]
    name = dequantize.input[0]
    while name in makers:
        graph.node.remove(makers[name])
        name = makers[name].input[0]
    graph.node.insert(
        0, onnx.helper.make_node("Transpose", [name], dequantize.input[:1], perm=TO_CHANNELS_FIRST)
    )
    values = dict(zip(dequantize.input[1:], (np.float32(1 / 255), np.uint8(0)), strict=True))
    for constant in graph.initializer:
        if constant.name in values:
            constant.CopyFrom(
                onnx.numpy_helper.from_array(np.array(values[constant.name]), constant.name)
            )


class _Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, pictures: Sequence[Picture]) -> None:
        # Black and white pin the input's range to that of a byte, whatever the footage holds.
        first = pictures[0].copy()
        first[0, :2] = [[0], [255]]
        self._feeds = ({"pictures": picture[None]} for picture in (first, *pictures[1:]))

    def get_next(self) -> dict[str, NDArray[np.uint8]] | None:
        return next(self._feeds, None)
