"""YOLO's ONNX exports: v5's layout, v8's and the one without NMS. It imports no torch."""

import ast
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from PIL import Image

from tinywatch.model.adapters.adapter import Adapter, Raw, name_classes
from tinywatch.model.arrays import Picture
from tinywatch.model.boxes import cxcywh_to_xyxy
from tinywatch.model.cpu_engine import open_session
from tinywatch.model.engine import Device
from tinywatch.model.errors import UsageError
from tinywatch.model.layout import Size
from tinywatch.model.packed import as_entry
from tinywatch.model.saved import Foreign
from tinywatch.model.spec import MAX_INPUT_SIDE_PX

V5, V8, FINAL = "yolo-v5", "yolo-v8", "yolo-nms-free"
MIN_SCORE = 0.25
IOU_THRESHOLDS = {V5: 0.45, V8: 0.7, FINAL: 1.0}
DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
PADDING = (114, 114, 114)
SIDE_PX = 640
STRIDE_PX = 32
MAX_BATCH_PX = 64 * SIDE_PX**2
CUDA = "CUDAExecutionProvider"


def describe(graph: bytes) -> Foreign:
    """Raises UsageError unless it is a YOLO detector."""
    network = _Network(graph, "cpu")
    if (task := network.told.get("task", "detect")[:20]) != "detect":
        raise UsageError(f"it is a model for the task {task!r}, and not for detection")
    output = network.run(Image.new("RGB", network.size))
    names = network.literal("names")
    labels = dict(enumerate(names)) if isinstance(names, list) else names
    labels = labels if isinstance(labels, dict) else {}
    layout, count = _layout(output.shape, network.size, len(labels))
    classes, by_number = name_classes({n: str(labels.get(n, n)) for n in range(count)})
    return Foreign(
        library="yolo",
        arch=layout,
        classes=classes,
        min_scores=(MIN_SCORE,) * len(classes),
        iou_threshold=IOU_THRESHOLDS[layout],
        settings={"class_of_label": by_number},
        weights={"onnx": as_entry(graph)},
    )


def _layout(shape: tuple[int, ...], size: Size, named: int) -> tuple[str, int]:
    """And the number of classes. With one or two classes, only the cells tell layouts apart."""
    rows, columns = shape if len(shape) == 2 else (0, 0)
    maps = [math.ceil(size.width / n) * math.ceil(size.height / n) for n in (4, 8, 16, 32, 64)]
    cells = {sum(maps[first:stop]) for first in range(4) for stop in range(first + 2, 6)}
    if rows > 4 and columns in cells and named in (0, rows - 4):
        return V8, rows - 4
    if columns > 5 and rows / 3 in cells and named in (0, columns - 5):
        return V5, columns - 5
    if columns == 6:
        if not named:
            raise UsageError("it has no `names` among its metadata, so its classes are unknown")
        return FINAL, named
    raise UsageError(f"its output has the shape {shape}, which is none of YOLO's detectors'")


class _Network:
    def __init__(self, graph: bytes, device: Device) -> None:
        on_gpu = device == "cuda" and CUDA in onnxruntime.get_available_providers()
        try:
            self._session = open_session(graph, [CUDA] * on_gpu)
            self.told: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
            inputs: Any = [(one.name, one.type, one.shape) for one in self._session.get_inputs()]
        except Exception:  # ONNX Runtime's errors have no common base
            raise UsageError(
                "it is not an ONNX file with its weights inside, or is damaged"
            ) from None
        name, kind, shape = inputs[0] if len(inputs) == 1 else ("", "", [])
        sides = [one if isinstance(one, int) else None for one in shape]
        if kind not in DTYPES or len(sides) != 4 or sides[1] not in (3, None):
            raise UsageError(
                "it is not a YOLO export, which takes (batch, 3, height, width) floats"
            )
        self._name, self._dtype, self._batch = str(name), DTYPES[kind], sides[0] or 1
        self.any_size = None in sides[2:]
        told: Any = self.literal("imgsz") if self.any_size else sides[2:]
        is_size = isinstance(told, list | tuple) and [*map(type, told)] == [int, int]
        height, width = told if is_size else (SIDE_PX, SIDE_PX)
        if not all(0 < side <= MAX_INPUT_SIDE_PX for side in (width, height)):
            raise UsageError(f"its input's sides must be 1 to {MAX_INPUT_SIDE_PX} pixels")
        if self._batch * width * height > MAX_BATCH_PX:
            raise UsageError(f"it takes {self._batch} pictures at once: export it for one")
        self.size = Size(width, height)
        place = "cuda" if CUDA in self._session.get_providers() else "cpu"
        self.description = f"{place}, ONNX Runtime, {self._dtype.__name__}"

    def literal(self, key: str) -> Any:
        with suppress(KeyError, SyntaxError, TypeError, ValueError, MemoryError, RecursionError):
            return ast.literal_eval(self.told[key])

    def run(self, image: Image.Image) -> NDArray[np.float32]:
        planes = np.asarray(image).transpose(2, 0, 1)[None].repeat(self._batch, axis=0)
        feed = {self._name: planes.astype(self._dtype, order="C") / 255}
        try:
            return np.asarray(self._session.run(None, feed)[0][0], np.float32)
        except Exception:
            raise UsageError("ONNX Runtime cannot run it on a picture") from None


class YoloEngine(Adapter):
    def __init__(self, model: Foreign, device: Device) -> None:
        super().__init__(model)
        self._network = _Network(model.weights.get("onnx", as_entry(b"")).tobytes(), device)
        self.description = self._network.description

    def _run(self, pictures: Sequence[Picture], min_score: float, iou: float) -> Iterator[Raw]:
        for picture in pictures:
            image, corner, size = letterbox(picture, self._network.size, self._network.any_size)
            boxes, scores, labels = _columns(self._network.run(image), self._model.arch, min_score)
            yield Raw((boxes - np.tile(corner, 2)) / np.tile(size, 2), scores, labels)


def letterbox(
    picture: Picture, canvas: Size, tight: bool
) -> tuple[Image.Image, tuple[int, int], Size]:
    """The picture in the middle of a grey canvas, with its corner and its size there."""
    image = Image.fromarray(picture)
    scale = min(canvas.width / image.width, canvas.height / image.height)
    size = Size(*(max(1, round(side * scale)) for side in image.size))
    if size != image.size:  # `resize` would smooth, and YOLO is trained on plain bilinear
        steps = image.width / size.width, 0, 0, 0, image.height / size.height, 0
        image = image.transform(size, Image.Transform.AFFINE, steps, Image.Resampling.BILINEAR)
    if tight:
        canvas = Size(
            *(own + (side - own) % STRIDE_PX for side, own in zip(canvas, size, strict=True))
        )
    corner = (canvas.width - size.width) // 2, (canvas.height - size.height) // 2
    boxed = Image.new("RGB", canvas, PADDING)
    boxed.paste(image, corner)
    return boxed, corner, size


def _columns(
    output: NDArray[np.float32], layout: str, min_score: float
) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[Any]]:
    """Corners in the canvas's pixels, scores and labels."""
    if layout == FINAL:
        return output[:, :4], output[:, 4], output[:, 5]
    if layout == V8:
        rows = output[:, output[4:].max(axis=0) >= min_score].T
        scores = rows[:, 4:]
    else:
        rows = output[output[:, 4] >= min_score]
        scores = rows[:, 5:] * rows[:, 4:5]
    return cxcywh_to_xyxy(rows[:, :4]), scores.max(axis=1), scores.argmax(axis=1)
