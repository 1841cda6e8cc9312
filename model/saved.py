"""The model file: one safetensors file that holds a manifest, the weights and the CPU graph."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from tinywatch.model.decoding import DEFAULT_IOU
from tinywatch.model.errors import UsageError, show_path
from tinywatch.model.framing import Framing
from tinywatch.model.layout import Size
from tinywatch.model.outcome import Loss
from tinywatch.model.packed import Entries, as_entry, pack, unpacked
from tinywatch.model.reference import open_model
from tinywatch.model.spec import MAX_INPUT_SIDE_PX, ModelSpec
from tinywatch.model.userfile import write_whole

FORMAT_VERSION = 1
MAX_MODEL_MB = 256
WEIGHTS = "weights/"

Library: TypeAlias = Literal["transformers", "torchvision", "yolo"]


@dataclass(frozen=True)
class History:
    """How a model came about. Pictures are known by their marks."""

    losses: tuple[Loss, ...] = ()
    trained_on: frozenset[int] = frozenset()
    tuned_on: frozenset[int] = frozenset()
    """Those on which its minimum scores and its precision were chosen."""
    scenes: bytes = b""
    """Of a student: thumbnails of the views in which it has passed the gate."""


@dataclass(frozen=True)
class Model:
    """A TinySSD."""

    spec: ModelSpec
    weights: dict[str, NDArray[Any]]
    """The network's state dictionary, in float32."""
    onnx: bytes
    """The folded network, from (1, H, W, 3) uint8 to logits and offsets."""
    onnx_precision: str
    min_scores: tuple[float, ...] = ()
    """For each class, the score from which a box is reported unless the caller says otherwise."""
    history: History = field(default_factory=History)
    iou_threshold: float = DEFAULT_IOU
    framing: Framing = field(default_factory=Framing)
    """That which it was trained with, and is served with unless the caller says otherwise."""

    @property
    def arch(self) -> str:
        return self.spec.arch

    @property
    def classes(self) -> tuple[str, ...]:
        return self.spec.classes

    @property
    def input_size(self) -> Size:
        return self.spec.input_size

    def to_bytes(self) -> bytes:
        manifest = {"onnx_precision": self.onnx_precision, **asdict(self.spec)}
        return _pack(self, manifest, {"onnx": as_entry(self.onnx)})

    def save(self, path: str | os.PathLike[str]) -> None:
        write_whole(Path(path), self.to_bytes())

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Model":
        """Raises UsageError unless the file is a TinySSD that this release can read."""
        if not isinstance(model := open_model(path), Model):
            raise UsageError(f"{show_path(path)} is a {model.arch}, and this needs a TinySSD")
        return model


@dataclass(frozen=True)
class Foreign:
    """A detector that another library defines. It is slow beside a TinySSD."""

    library: Library
    arch: str
    classes: tuple[str, ...]
    min_scores: tuple[float, ...]
    iou_threshold: float
    settings: dict[str, Any]
    """For its adapter."""
    weights: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Empty for published ones, which each machine fetches."""
    input_size: Size | None = None
    """None if it takes pictures as they are, and scales them its own way."""
    history: History = field(default_factory=History)
    framing: Framing = field(default_factory=Framing)

    def to_bytes(self) -> bytes:
        names = "library", "arch", "classes", "settings", "input_size"
        return _pack(self, {name: getattr(self, name) for name in names}, {})

    def save(self, path: str | os.PathLike[str]) -> None:
        write_whole(Path(path), self.to_bytes())


AnyModel: TypeAlias = Model | Foreign


def from_bytes(content: bytes) -> AnyModel:
    """Raises UsageError."""
    refusal = "it is not a tinywatch model, or it is damaged"
    with unpacked(content, FORMAT_VERSION, refusal) as (manifest, entries):
        if not _is_consistent(model := _unpack(manifest, entries)):
            raise ValueError
    return model


def _is_consistent(model: AnyModel) -> bool:
    scores, count = model.min_scores, len(model.classes)
    if not all(0 <= one <= 1 for one in (*scores, model.iou_threshold)):
        return False
    if isinstance(model, Model):
        return len(scores) in (0, count)
    return (
        model.library in get_args(Library)
        and 0 < count == len(scores)
        and all(type(one) is int and -1 <= one < count for one in model.settings["class_of_label"])
        and all(0 < side <= MAX_INPUT_SIDE_PX for side in model.input_size or ())
    )


def _pack(model: AnyModel, own: dict[str, Any], entries: Entries) -> bytes:
    history = model.history
    manifest: dict[str, Any] = {"min_scores": model.min_scores, "framing": asdict(model.framing)}
    manifest |= {"losses": history.losses, "iou_threshold": model.iou_threshold}
    entries |= {WEIGHTS + name: array for name, array in model.weights.items()}
    entries["trained_on"] = np.array(sorted(history.trained_on), np.uint64)
    entries["tuned_on"] = np.array(sorted(history.tuned_on), np.uint64)
    if history.scenes:
        entries["scenes"] = as_entry(history.scenes)
    return pack(FORMAT_VERSION, manifest | own, entries)


def _unpack(manifest: dict[str, Any], entries: Entries) -> AnyModel:
    history = History(
        tuple(Loss(*map(float, row)) for row in manifest["losses"]),
        frozenset(entries["trained_on"].tolist()),
        frozenset(entries["tuned_on"].tolist()),
        entries["scenes"].tobytes() if "scenes" in entries else b"",
    )
    scores = tuple(map(float, manifest["min_scores"]))
    iou = float(manifest.get("iou_threshold", DEFAULT_IOU))
    framing = Framing().changed(**manifest.get("framing", {}))
    weights = {
        name.removeprefix(WEIGHTS): one for name, one in entries.items() if name.startswith(WEIGHTS)
    }
    if "library" not in manifest:
        spec, onnx = ModelSpec.from_json(manifest), entries["onnx"].tobytes()
        precision = str(manifest["onnx_precision"])
        return Model(spec, weights, onnx, precision, scores, history, iou, framing)
    size = manifest["input_size"]
    return Foreign(
        manifest["library"],
        str(manifest["arch"]),
        tuple(map(str, manifest["classes"])),
        scores,
        iou,
        dict(manifest["settings"]),
        weights,
        Size(*map(int, size)) if size else None,
        history,
        framing,
    )
