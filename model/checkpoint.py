"""A trainer's whole state as one file: weights, their average, optimiser, schedule."""

from collections import defaultdict
from dataclasses import asdict

import torch

from tinywatch.model.errors import TinywatchError, UsageError
from tinywatch.model.packed import pack, unpacked
from tinywatch.model.training import Progress, Trainer

FORMAT_VERSION = 1


def save(trainer: Trainer) -> bytes:
    parts = {"network": trainer.network.state_dict(), "average": trainer.average.state_dict()}
    parts |= {str(n): state for n, state in trainer.optimiser.state_dict()["state"].items()}
    entries = {
        f"{part}/{name}": tensor.cpu().numpy()
        for part, state in parts.items()
        for name, tensor in state.items()
    }
    return pack(FORMAT_VERSION, {"progress": asdict(trainer.progress)}, entries)


def restore(trainer: Trainer, content: bytes) -> None:
    """Raises TinywatchError if the checkpoint is damaged, or is of another network."""
    try:
        with unpacked(content, FORMAT_VERSION, "it is damaged") as (manifest, entries):
            parts: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
            for key, array in entries.items():
                part, name = key.split("/")
                parts[part][name] = torch.tensor(array)
            _load(trainer, parts)
            trainer.progress = Progress(**manifest["progress"])
    except UsageError as error:
        raise TinywatchError(
            f"cannot go on from the run's checkpoint: {error}. --overwrite starts anew"
        ) from None


def _load(trainer: Trainer, parts: dict[str, dict[str, torch.Tensor]]) -> None:
    trainer.network.load_state_dict(parts.pop("network"))
    trainer.average.load_state_dict(parts.pop("average"))
    state = {int(number): own for number, own in parts.items()}
    trainer.optimiser.load_state_dict(trainer.optimiser.state_dict() | {"state": state})
    # The fused optimiser walks a weight and its moments through memory together.
    for weight, own in trainer.optimiser.state.items():
        for name in "exp_avg", "exp_avg_sq":
            own[name] = torch.empty_like(weight).copy_(own[name])
