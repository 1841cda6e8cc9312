"""The model file: one safetensors file that holds a manifest, the weights and the CPU graph."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from tinywatch.model.decoding import DEFAULT_IOU
from tinywatch.model.errors import UsageError, show_path
from tinywatch.model.framing import Framing
from tinywatch.model.layout import Size
from tinywatch.model.outcome import Loss
from tinywatch.model.reference import open_model
from tinywatch.model.spec import ModelSpec
from tinywatch.model.userfile import write_whole

FORMAT_VERSION = 1
MAX_MODEL_MB = 256
WEIGHTS = "weights/"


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
        return _pack(self, manifest, {"onnx": np.frombuffer(self.onnx, np.uint8)})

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

    library: Literal["transformers", "torchvision", "yolo"]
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


def read_model_file(path: Path) -> bytes:
    if path.stat().st_size > MAX_MODEL_MB << 20:
        raise UsageError(f"it is larger than the limit of {MAX_MODEL_MB} MB")
    return path.read_bytes()


def from_bytes(content: bytes) -> AnyModel:
    """Raises UsageError."""
    try:
        entries = safetensors.numpy.load(content)
        manifest = json.loads(entries["manifest"].tobytes())
        if (version := manifest["format_version"]) != FORMAT_VERSION:
            raise UsageError(
                f"its format version is {version}, and this tinywatch reads {FORMAT_VERSION}"
            )
        model = _unpack(manifest, entries)
        scores, unset = model.min_scores, isinstance(model, Model) and not model.min_scores
        if not (unset or len(scores) == len(model.classes)) or not all(
            0 <= s <= 1 for s in (*scores, model.iou_threshold)
        ):
            raise ValueError
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
        raise UsageError("it is not a tinywatch model, or it is damaged") from None
    return model


def _pack(model: AnyModel, manifest: dict[str, Any], entries: dict[str, NDArray[Any]]) -> bytes:
    history = model.history
    shared: dict[str, Any] = {"format_version": FORMAT_VERSION, "min_scores": model.min_scores}
    if model.framing != Framing():  # so that other models keep their digests
        shared |= {"framing": asdict(model.framing)}
    text = json.dumps(
        shared | {"losses": history.losses, "iou_threshold": model.iou_threshold} | manifest
    )
    # safetensors writes an array's memory as it lies, which for channels-last is not in order.
    entries |= {WEIGHTS + name: array.copy(order="C") for name, array in model.weights.items()}
    entries["manifest"] = np.frombuffer(text.encode(), np.uint8)
    entries["trained_on"] = np.array(sorted(history.trained_on), np.uint64)
    entries["tuned_on"] = np.array(sorted(history.tuned_on), np.uint64)
    if history.scenes:
        entries["scenes"] = np.frombuffer(history.scenes, np.uint8)
    return safetensors.numpy.save(entries)


def _unpack(manifest: dict[str, Any], entries: dict[str, NDArray[Any]]) -> AnyModel:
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
        precision = manifest["onnx_precision"]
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
        size and Size(*map(int, size)),
        history,
        framing,
    )
