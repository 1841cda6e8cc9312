"""The first stages of a small network that has learned ImageNet."""

from typing import Any

import safetensors.torch
import timm
import torch
from torch import nn

from tinywatch.model.adapters.hub import WEIGHTS, download
from tinywatch.model.layout import Backbone


def backbone_stages(backbone: Backbone, *, pretrained: bool) -> list[tuple[nn.Module, int]]:
    """Each with its width. They take pictures in 0..1. Raises TinywatchError."""
    whole: Any = timm.create_model(backbone.name.partition(".")[0])
    if pretrained:
        whole.load_state_dict(safetensors.torch.load_file(fetch_backbone(backbone)))
        # The first layer takes over the normalisation that the weights expect.
        mean, spread = (torch.tensor(whole.pretrained_cfg[one]) for one in ("mean", "std"))
        weight = whole.conv_stem.weight.detach().div_(spread[:, None, None])
        whole.bn1.running_mean += (weight * mean[:, None, None]).sum(dim=(1, 2, 3))
    first = nn.Sequential(whole.conv_stem, whole.bn1, *whole.blocks[:2])
    stages = [first, *whole.blocks[2 : backbone.maps + 1]]
    widths = (
        [one for one in stage.modules() if isinstance(one, nn.Conv2d)][-1].out_channels
        for stage in stages
    )
    return list(zip(stages, widths, strict=True))


def fetch_backbone(backbone: Backbone) -> str:
    return str(download(f"timm/{backbone.name}", WEIGHTS[:1]))
