"""TinySSD in PyTorch."""

import copy
from collections.abc import Iterable
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from tinywatch.model.errors import TinywatchError, printable
from tinywatch.model.layout import Conv
from tinywatch.model.saved import Model
from tinywatch.model.spec import ModelSpec

BACKGROUND_LOGIT = 4.0  # nearly all anchors are background, so start by saying so


class Layer(nn.Module):
    def __init__(self, channels_in: int, conv: Conv) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels_in, conv.channels, conv.kernel, conv.stride, conv.padding)
        self.norm: nn.Module = nn.BatchNorm2d(conv.channels)
        self.pool = nn.MaxPool2d(2) if conv.pool else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        output: Tensor = self.pool(self.norm(self.conv(features)).relu_())
        return output

    def fold(self) -> None:
        assert isinstance(self.norm, nn.BatchNorm2d)
        self.conv = fuse_conv_bn_eval(self.conv, self.norm)
        self.norm = nn.Identity()


class Merge(nn.Module):
    """Adds what a map of half the size has seen to a finer one."""

    def __init__(self, fine_channels: int, coarse_channels: int) -> None:
        super().__init__()
        self.narrow = Layer(coarse_channels, Conv(fine_channels, kernel=1))
        self.blend = Layer(fine_channels, Conv(fine_channels))

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        output: Tensor = self.blend(
            fine + functional.interpolate(self.narrow(coarse), fine.shape[2:])
        )
        return output


class TinySSD(nn.Module):
    def __init__(self, spec: ModelSpec, *, pretrained: bool = False) -> None:
        """With `pretrained`, a backbone gets its published weights."""
        super().__init__()
        self.scores_per_anchor = len(spec.classes) + 1
        self.stages = nn.ModuleList()
        widths = []
        channels = 3
        layout = spec.layout
        if layout.backbone:
            from tinywatch.model.backbone import backbone_stages  # timm is slow to import

            for module, channels in backbone_stages(layout.backbone, pretrained=pretrained):
                self.stages.append(module)
                widths.append(channels)
        for stage in layout.stages:
            layers = nn.Sequential()
            for conv in stage:
                layers.append(Layer(channels, conv))
                channels = conv.channels
            self.stages.append(layers)
            widths.append(channels)
        merges = pairwise(widths[: layout.merged + 1])
        self.merges = nn.ModuleList(Merge(fine, coarse) for fine, coarse in merges)
        self.pooled_head = layout.pooled_head
        head = partial(nn.Conv2d, kernel_size=layout.head_kernel, padding=layout.head_kernel // 2)
        self.class_heads = nn.ModuleList()
        self.box_heads = nn.ModuleList()
        for width, shapes in zip([*widths, channels], spec.anchor_shapes, strict=False):
            class_head = head(width, len(shapes) * self.scores_per_anchor)
            assert class_head.bias is not None
            nn.init.constant_(class_head.bias[:: self.scores_per_anchor], BACKGROUND_LOGIT)
            self.class_heads.append(class_head)
            self.box_heads.append(head(width, len(shapes) * 4))

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """(B, 3, H, W) RGB in 0..1 to logits (B, A, classes + 1) and offsets (B, A, 4).

        Class 0 is background. Anchors are in the order of `place_anchors`.
        """
        maps = []
        features = pictures
        for stage in self.stages:
            features = stage(features)
            maps.append(features)
        for index in reversed(range(len(self.merges))):
            maps[index] = self.merges[index](maps[index], maps[index + 1])
        if self.pooled_head:
            maps.append(features.amax(dim=(2, 3), keepdim=True))
        return (
            _predict(self.class_heads, maps, self.scores_per_anchor),
            _predict(self.box_heads, maps, 4),
        )


def _predict(heads: Iterable[nn.Module], maps: list[Tensor], per_anchor: int) -> Tensor:
    outputs = [
        head(cells).permute(0, 2, 3, 1).flatten(1) for head, cells in zip(heads, maps, strict=True)
    ]
    return torch.unflatten(torch.cat(outputs, dim=1), 1, (-1, per_anchor))


class Folded(nn.Module):
    """A copy of a network for serving, with BatchNorm folded into the convolutions."""

    def __init__(self, network: TinySSD) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).eval()
        for layer in list(self.network.modules()):
            if isinstance(layer, Layer):
                layer.fold()
        self.eval().requires_grad_(False)

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """As `TinySSD`, but from (B, H, W, 3) uint8, which is already channels-last."""
        dtype = next(self.parameters()).dtype
        logits, offsets = self.network((pictures.to(dtype) / 255).permute(0, 3, 1, 2))
        return logits.float(), offsets.float()


def weights_of(network: nn.Module) -> dict[str, NDArray[Any]]:
    return {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}


def load_weights(network: nn.Module, weights: dict[str, NDArray[Any]], arch: str) -> None:
    """The inverse of `weights_of`. Raises TinywatchError."""
    try:
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    except RuntimeError:
        raise TinywatchError(f"the weights are not those of {printable(arch)}") from None


def restore(spec: ModelSpec, weights: dict[str, NDArray[Any]]) -> TinySSD:
    network = TinySSD(spec)
    load_weights(network, weights, spec.arch)
    return network.eval()


def carry_over(network: TinySSD, spec: ModelSpec, earlier: Model) -> None:
    """Takes an earlier model's weights: its heads too if the anchors are the same.

    Classes are matched by name, and a new one keeps its fresh weights.
    """
    names = ["", *map(str.casefold, spec.classes)]
    known = ["", *map(str.casefold, earlier.spec.classes)]
    shared = [(new, known.index(name)) for new, name in enumerate(names) if name in known]
    before = restore(earlier.spec, earlier.weights).state_dict()
    for name, tensor in network.state_dict().items():
        weights = before[name]
        if "_heads." in name and spec.anchor_shapes != earlier.spec.anchor_shapes:
            continue
        if not name.startswith("class_heads."):
            tensor.copy_(weights)
            continue
        for new, old in shared:
            tensor[new :: len(names)] = weights[old :: len(known)]
