"""A trainer's whole state as one safetensors file: weights, their average, optimiser, schedule."""

import json
from collections import defaultdict
from dataclasses import asdict

import safetensors.torch
import torch

from tinywatch.model.errors import TinywatchError
from tinywatch.model.training import Progress, Trainer

FORMAT_VERSION = 1


def save(trainer: Trainer) -> bytes:
    parts = {"network": trainer.network.state_dict(), "average": trainer.average.state_dict()}
    parts |= {str(n): state for n, state in trainer.optimiser.state_dict()["state"].items()}
    tensors = {
        f"{part}/{name}": tensor.cpu().contiguous()
        for part, state in parts.items()
        for name, tensor in state.items()
    }
    manifest = json.dumps({"format_version": FORMAT_VERSION, "progress": asdict(trainer.progress)})
    tensors["manifest"] = torch.frombuffer(bytearray(manifest.encode()), dtype=torch.uint8)
    return safetensors.torch.save(tensors)


def restore(trainer: Trainer, content: bytes) -> None:
    """Raises TinywatchError if the checkpoint is damaged, or is of another network."""
    try:
        tensors = safetensors.torch.load(content)
        manifest = json.loads(tensors.pop("manifest").numpy().tobytes())
        if (version := manifest["format_version"]) != FORMAT_VERSION:
            raise TinywatchError(f"the checkpoint has format version {version}, which is unknown")
        parts: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            part, name = key.split("/")
            parts[part][name] = tensor
        trainer.network.load_state_dict(parts.pop("network"))
        trainer.average.load_state_dict(parts.pop("average"))
        state = {int(number): own for number, own in parts.items()}
        trainer.optimiser.load_state_dict(trainer.optimiser.state_dict() | {"state": state})
        trainer.progress = Progress(**manifest["progress"])
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RuntimeError):
        raise TinywatchError(
            "the run's checkpoint is damaged: start anew with --overwrite"
        ) from None
    # The fused optimiser walks a weight and its moments through memory together.
    for weight, own in trainer.optimiser.state.items():
        for name in "exp_avg", "exp_avg_sq":
            own[name] = torch.empty_like(weight).copy_(own[name])
