"""Making another library's PyTorch network quick on this hardware."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from tinywatch.model.adapters.folding import fold_norms
from tinywatch.model.cuda_engine import check_gpu
from tinywatch.model.engine import Device
from tinywatch.model.hardware import mixed_precision_pays, reuse_memory


def speed_up(network: nn.Module, run: Callable[[], object], device: Device) -> str:
    """`run` puts a small picture through the network. Returns the device and the precision.

    Only the backbone, which is most of the cost, gets half precision: it would coarsen the boxes.
    """
    place = check_gpu() if device == "cuda" else "cpu"
    reuse_memory()
    network.eval().requires_grad_(False).to(device)
    fold_norms(network, run)
    network.to(memory_format=torch.channels_last)
    named = network.named_modules()
    backbone = next((one for name, one in named if name.endswith("backbone")), None)
    if backbone is None or not (device == "cuda" or mixed_precision_pays(torch.device(device))):
        return f"{place}, PyTorch, float32"
    half, plain = torch.float16 if device == "cuda" else torch.bfloat16, backbone.forward

    def forward(*args: Any, **kwargs: Any) -> Any:
        with torch.autocast(device, half):
            return tree_map_only(Tensor, _widened, plain(*args, **kwargs))

    backbone.forward = forward
    return f"{place}, PyTorch, mixed {str(half).removeprefix('torch.')}"


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor
