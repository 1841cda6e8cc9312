"""Folding any network's BatchNorm into the convolutions before it, for serving."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


def fold_norms(network: nn.Module, run: Callable[[], object]) -> None:
    """`run` puts a picture through the network, which shows the norms that follow a convolution."""
    latest: list[tuple[nn.Conv2d, Tensor]] = []
    feeders: dict[nn.Module, nn.Conv2d] = {}

    def after_conv(conv: nn.Conv2d, _: object, output: Tensor) -> None:
        latest[:] = [(conv, output)]

    def before_norm(norm: nn.Module, inputs: tuple[Tensor]) -> None:
        if latest and inputs[0] is latest[0][1]:
            feeders[norm] = latest[0][0]

    modules = list(network.modules())
    hooks = [one.register_forward_hook(after_conv) for one in modules if type(one) is nn.Conv2d]
    # Each library has its own frozen kind.
    norms = (one for one in modules if type(one).__name__.endswith("BatchNorm2d"))
    hooks += [one.register_forward_pre_hook(before_norm) for one in norms]
    with torch.no_grad():
        run()
        for hook in hooks:
            hook.remove()
        for name, module in list(network.named_modules()):
            if conv := feeders.get(module):
                _fold(conv, module)
                network.set_submodule(name, nn.Identity())


def _fold(conv: nn.Conv2d, norm: nn.Module) -> None:
    zeros = conv.weight.new_zeros(1, conv.out_channels, 1, 1)
    shift = norm(zeros).flatten()
    scale = norm(zeros + 1).flatten() - shift
    conv.weight = nn.Parameter(conv.weight * scale[:, None, None, None], requires_grad=False)
    bias = shift if conv.bias is None else shift + conv.bias * scale
    conv.bias = nn.Parameter(bias, requires_grad=False)
