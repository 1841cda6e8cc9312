"""The optimisation loop, on one worker's share of the data."""

import copy
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tinywatch.model.augment import augmented_batch
from tinywatch.model.cuda_engine import check_gpu
from tinywatch.model.dataset import Dataset
from tinywatch.model.errors import TinywatchError
from tinywatch.model.hardware import mixed_precision_pays
from tinywatch.model.objective import objective_of
from tinywatch.model.outcome import Loss, Step
from tinywatch.model.recipe import Recipe
from tinywatch.model.saved import AnyModel
from tinywatch.model.team import Team

BATCH_PIXELS = {"cpu": 8 * 160 * 128, "cuda": 32 * 160 * 128}
MIN_BATCH = {"cpu": 4, "cuda": 16}
WEIGHT_DECAY = 0.3
WARM_UP = 0.03
FINAL_RATE = 0.1  # at zero, a long run learns its labels' errors by heart
AVERAGED_SHARE = 0.3  # of the steps so far, roughly, that the averaged weights remember
MAX_GRADIENT_NORM = 10.0
CURVE_POINTS = 200


def choose_device(wanted: str) -> torch.device:
    """For "auto", a GPU only if this PyTorch can really run a convolution on it."""
    if wanted == "cpu":
        return torch.device("cpu")
    try:
        check_gpu()
    except TinywatchError:
        if wanted == "cuda":
            raise
        return torch.device("cpu")
    return torch.device("cuda")


def schedule(done: float) -> float:
    """The share of the full learning rate: a short linear warm-up, then half a cosine."""
    falling = FINAL_RATE + (1 - FINAL_RATE) * (1 + math.cos(math.pi * done)) / 2
    return min(1.0, 0.05 + done / WARM_UP) * falling


@dataclass
class Progress:
    """The place in the schedule, and the losses so far."""

    seconds: float
    spent_s: float = 0.0
    steps: int = 0
    epochs: float = 0.0
    done: float = 0.0
    points: list[tuple[int, float, dict[str, float]]] = field(default_factory=list)
    pending: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])
    """Since the last point: the losses for classes and for boxes, and the matched anchors."""

    def add(self, sums: list[float], rate: float) -> float:
        """Returns the loss at the latest point."""
        self.pending = [old + new for old, new in zip(self.pending, sums, strict=True)]
        if self.done * CURVE_POINTS >= len(self.points) or self.done == 1:
            classes, boxes = (total / max(self.pending[2], 1) for total in self.pending[:2])
            values = {"loss/classes": classes, "loss/boxes": boxes, "loss/total": classes + boxes}
            values |= {"learning_rate": rate, "epochs": self.epochs}
            self.points.append((self.steps, time.time(), values))
            self.pending = [0.0, 0.0, 0.0]
        return self.points[-1][2]["loss/total"]

    def curve(self) -> tuple[Loss, ...]:
        rows = (values for _, _, values in self.points)
        return tuple(Loss(row["epochs"], row["loss/classes"], row["loss/boxes"]) for row in rows)


class Trainer:
    """Every worker has one, and all keep the same weights. `pictures` counts those of all."""

    def __init__(
        self,
        recipe: Recipe,
        data: Dataset,
        device: torch.device,
        team: Team | None = None,
        pictures: int | None = None,
        earlier: AnyModel | None = None,
    ) -> None:
        self._recipe, self._data, self._device = recipe, data, device
        self._team = team or Team()
        torch.manual_seed(recipe.seed)
        self._objective = objective_of(recipe, device, earlier)
        self.network = self._objective.network
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.average = copy.deepcopy(self.network).eval()
        self._pairs = [_floats(self.average), _floats(self.network)]
        self._weights = list(self.network.parameters())
        alike = defaultdict(list)
        for name, weight in self.network.named_parameters():
            alike[self._objective.rate(name), WEIGHT_DECAY * (weight.ndim > 1)].append(weight)
        groups = [
            {"params": weights, "full_rate": rate, "weight_decay": decay}
            for (rate, decay), weights in alike.items()
        ]
        self.optimiser = torch.optim.AdamW(groups, fused=True)
        self.progress = Progress(recipe.seconds)
        self._mixed = mixed_precision_pays(device)
        crop_px = math.prod(recipe.crop)
        self.batch_size = max(MIN_BATCH[device.type], BATCH_PIXELS[device.type] // crop_px)
        all_px = (pictures or len(data)) * math.prod(recipe.canvas)
        self._epochs_a_step = self.batch_size * self._team.size * crop_px / all_px

    def steps(self, should_stop: Callable[[], bool] = lambda: False) -> Iterator[Step]:
        """Until the time or the epochs are over, or any worker should stop."""
        progress = self.progress
        # The first worker's deadline and clock are everybody's, so that all end on the same step.
        seconds = torch.tensor([0 if self._team.rank else progress.seconds], dtype=torch.float64)
        self._team.add_up(seconds)
        progress.seconds, last_s, stop = seconds.item(), time.monotonic(), 0.0
        while progress.done < 1 and not stop:
            pictures, targets = self.next_batch()
            now_s = time.monotonic()
            told = [0 if self._team.rank else now_s - last_s, should_stop()]
            *sums, passed_s, stop = self.find_gradients(pictures, targets, told)
            rate = self._descend(schedule(progress.done))
            last_s = now_s
            progress.steps += 1
            progress.spent_s += passed_s
            progress.epochs += self._epochs_a_step
            shares = progress.spent_s / progress.seconds, progress.epochs / self._recipe.epochs
            progress.done = min(1.0, max(shares))
            yield Step(progress.done, progress.epochs, progress.add(sums, rate))

    def next_batch(self) -> tuple[Tensor, Any]:
        """It depends only on the seed, the worker and the step, so a resumed run sees the same."""
        count, first = len(self._data), self.progress.steps * self.batch_size
        seed = self._recipe.seed, self._team.rank
        places = range(first, first + self.batch_size)
        chosen = [int(_order(count, (*seed, place // count))[place % count]) for place in places]
        random = np.random.default_rng((*seed, self.progress.steps, 1))
        pictures, *truths = augmented_batch(self._data, chosen, self._recipe, random, self._device)
        return pictures, self._objective.targets(*truths)

    def find_gradients(self, pictures: Tensor, targets: Any, told: list[float]) -> list[float]:
        """Leaves in each weight the gradient of all workers' loss, divided by all their matches.

        Returns the sums over the workers: two losses, the matches, and what each `told`.
        """
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._mixed):
            losses, matches = self._objective.losses(pictures, targets)
        gradients = torch.autograd.grad(losses.sum(), self._weights, materialize_grads=True)
        more = losses.new_tensor([matches, *told])
        message = torch.cat([losses.detach(), more, *(_in_memory_order(one) for one in gradients)])
        self._team.add_up(message)
        head, flat = message.tensor_split([2 + len(more)])
        sums: list[float] = head.tolist()
        if not math.isfinite(sums[0] + sums[1]):
            raise TinywatchError("the loss is no longer a number: try another --seed")
        flat /= max(sums[2], 1)
        flat *= (MAX_GRADIENT_NORM / flat.norm()).clamp(max=1)
        parts = torch.split(flat, [weight.numel() for weight in self._weights])
        for weight, part in zip(self._weights, parts, strict=True):
            weight.grad = part.as_strided(weight.shape, weight.stride())
        return sums

    def trained(self) -> nn.Module:
        """The averaged weights, on the CPU."""
        return copy.deepcopy(self.average).cpu()

    def _descend(self, share: float) -> float:
        """Takes a step at this share of the learning rates, and returns the highest of them."""
        for group in self.optimiser.param_groups:
            group["lr"] = share * group["full_rate"]
        self.optimiser.step()
        torch._foreach_lerp_(*self._pairs, 1 / (1 + self.progress.steps * AVERAGED_SHARE))  # type: ignore[call-overload]
        return float(max(group["lr"] for group in self.optimiser.param_groups))


def fit(recipe: Recipe, data: Dataset, device: torch.device) -> nn.Module:
    """Trains in this process."""
    trainer = Trainer(recipe, data, device)
    for _ in trainer.steps():
        pass
    return trainer.trained()


def _floats(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]


def _in_memory_order(gradient: Tensor) -> Tensor:
    return (gradient.permute(0, 2, 3, 1) if gradient.ndim == 4 else gradient).flatten()


@lru_cache(4)
def _order(count: int, seed: tuple[int, ...]) -> NDArray[np.int64]:
    return np.random.default_rng(seed).permutation(count)
