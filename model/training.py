"""The optimisation loop."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tinywatch.model.augment import augment
from tinywatch.model.cuda_engine import check_gpu
from tinywatch.model.dataset import Dataset, pad
from tinywatch.model.errors import TinywatchError
from tinywatch.model.loss import ssd_loss
from tinywatch.model.network import TinySSD
from tinywatch.model.outcome import Step
from tinywatch.model.spec import ModelSpec

BATCH_SIZE = {"cpu": 4, "cuda": 32}
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.3
WARM_UP = 0.03
MAX_GRADIENT_NORM = 10.0


def choose_device(wanted: str) -> torch.device:
    """For "auto", a GPU only if this PyTorch can really run a convolution on it."""
    if wanted != "auto":
        return torch.device(wanted)
    try:
        check_gpu()
    except TinywatchError:
        return torch.device("cpu")
    return torch.device("cuda")


def mixed_precision_pays(device: torch.device) -> bool:
    """Without bfloat16 in hardware it is emulated, several times slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def learning_rate(done: float) -> float:
    """A short linear warm-up, then half a cosine down to zero."""
    return LEARNING_RATE * min(1.0, 0.05 + done / WARM_UP) * (1 + math.cos(math.pi * done)) / 2


def fit(
    spec: ModelSpec,
    data: Dataset,
    device: torch.device,
    *,
    seconds: float = math.inf,
    epochs: float = math.inf,
    seed: int = 0,
    on_step: Callable[[Step], None] = lambda _: None,
) -> TinySSD:
    """Trains a new network until `seconds` or `epochs` are over, and returns it on the CPU."""
    torch.manual_seed(seed)
    network = TinySSD(spec).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    anchors = torch.from_numpy(spec.anchors_cxcywh()).to(device)
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in network.parameters() if weight.ndim > 1]},
        {"params": [bias for bias in network.parameters() if bias.ndim == 1], "weight_decay": 0},
    ]
    optimiser = torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)
    mixed = mixed_precision_pays(device)
    started_s, seen, done = time.monotonic(), 0, 0.0
    for batch in _batches(data, BATCH_SIZE[device.type], device):
        pictures, boxes, labels = augment(*batch)
        for group in optimiser.param_groups:
            group["lr"] = learning_rate(done)
        with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
            logits, offsets = network(pictures)
        loss = ssd_loss(logits.float(), offsets.float(), anchors, boxes, labels)
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM, foreach=True)
        optimiser.step()

        seen += len(pictures)
        done = min(1.0, max((time.monotonic() - started_s) / seconds, seen / len(data) / epochs))
        on_step(Step(done, seen / len(data), loss.item()))
        if done == 1:
            break
    trained: TinySSD = network.cpu().eval()
    return trained


def _batches(data: Dataset, size: int, device: torch.device) -> Iterator[list[torch.Tensor]]:
    """Pictures, boxes and labels without end, shuffled anew for each epoch."""
    queue: list[int] = []
    while True:
        while len(queue) < size:
            queue += torch.randperm(len(data)).tolist()
        chosen, queue = queue[:size], queue[size:]
        columns = data.pictures[chosen], *pad([data.truths[index] for index in chosen])
        yield [torch.from_numpy(column).to(device) for column in columns]
