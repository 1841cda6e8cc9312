"""The model file: one safetensors file that holds a manifest, the weights and the CPU graph."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from tinywatch.model.errors import UsageError, show_path
from tinywatch.model.outcome import Loss
from tinywatch.model.spec import ModelSpec
from tinywatch.model.userfile import write_whole

FORMAT_VERSION = 1
MAX_MODEL_MB = 64
WEIGHTS = "weights/"


@dataclass(frozen=True)
class History:
    """How a model came about. Pictures are known by their marks."""

    losses: tuple[Loss, ...] = ()
    trained_on: frozenset[int] = frozenset()
    tuned_on: frozenset[int] = frozenset()
    """Those on which its minimum scores and its precision were chosen."""


@dataclass(frozen=True)
class Model:
    spec: ModelSpec
    weights: dict[str, NDArray[Any]]
    """The network's state dictionary, in float32."""
    onnx: bytes
    """The folded network, from (1, H, W, 3) uint8 to logits and offsets."""
    onnx_precision: str
    min_scores: tuple[float, ...] = ()
    """For each class, the score from which a box is reported unless the caller says otherwise."""
    history: History = field(default_factory=History)

    def to_bytes(self) -> bytes:
        manifest = {
            "format_version": FORMAT_VERSION,
            "onnx_precision": self.onnx_precision,
            "min_scores": self.min_scores,
            "losses": self.history.losses,
            **asdict(self.spec),
        }
        # safetensors writes an array's memory as it lies, which for channels-last is not in order.
        entries = {WEIGHTS + name: array.copy(order="C") for name, array in self.weights.items()}
        entries["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
        entries["onnx"] = np.frombuffer(self.onnx, np.uint8)
        entries["trained_on"] = np.array(sorted(self.history.trained_on), np.uint64)
        entries["tuned_on"] = np.array(sorted(self.history.tuned_on), np.uint64)
        return safetensors.numpy.save(entries)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        try:
            entries = safetensors.numpy.load(content)
            manifest = json.loads(entries.pop("manifest").tobytes())
            if (version := manifest["format_version"]) != FORMAT_VERSION:
                raise UsageError(
                    f"its format version is {version}, and this tinywatch reads {FORMAT_VERSION}"
                )
            onnx = entries.pop("onnx").tobytes()
            history = History(
                tuple(Loss(*map(float, row)) for row in manifest["losses"]),
                *(frozenset(entries.pop(name).tolist()) for name in ("trained_on", "tuned_on")),
            )
            spec, scores = ModelSpec.from_json(manifest), tuple(map(float, manifest["min_scores"]))
            if len(scores) not in (0, len(spec.classes)) or not all(0 <= s <= 1 for s in scores):
                raise ValueError
            weights = {name.removeprefix(WEIGHTS): array for name, array in entries.items()}
            return cls(spec, weights, onnx, manifest["onnx_precision"], scores, history)
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
            raise UsageError("it is not a tinywatch model, or it is damaged") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        write_whole(Path(path), self.to_bytes())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Raises UsageError unless the file is a model that this release can read."""
        try:
            if Path(path).stat().st_size > MAX_MODEL_MB << 20:
                raise UsageError(f"it is larger than the limit of {MAX_MODEL_MB} MB")
            return cls.from_bytes(Path(path).read_bytes())
        except (OSError, UsageError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise UsageError(f"cannot open the model {show_path(path)}: {cause}") from None
