"""Scaling an NV12 frame where it lies, so that only the small picture leaves a GPU."""

from functools import cache

import av
import torch
from torch import Tensor
from torch.nn import functional

from tinywatch.model.arrays import Picture
from tinywatch.model.layout import Size

FULL_RANGE = 2
# The shares of red and blue in brightness, by FFmpeg's number of the colour space.
SHARES = {1: (0.2126, 0.0722), 9: (0.2627, 0.0593)}
BT_601 = 0.299, 0.114


def scaled_rgb(raw: av.VideoFrame, size: Size) -> Picture:
    # By capsule, as PyTorch would name a CUDA stream, which PyAV refuses. Both use the default one.
    luma, chroma = (torch.from_dlpack(plane.__dlpack__()) for plane in raw.planes)  # type: ignore[attr-defined]
    yuv = torch.cat([_scaled(luma[None], size), _scaled(chroma.permute(2, 0, 1), size)])
    matrix, offset = _to_rgb(int(raw.colorspace), int(raw.color_range), yuv.device)
    rgb = torch.addmm(offset, yuv.flatten(1).T, matrix).round_().clamp_(0, 255).byte()
    picture: Picture = rgb.view(size.height, size.width, 3).cpu().numpy()
    return picture


def _scaled(planes: Tensor, size: Size) -> Tensor:
    return functional.interpolate(
        planes[None].float(), size[::-1], mode="bilinear", antialias=True
    )[0]


@cache
def _to_rgb(space: int, value_range: int, device: torch.device) -> tuple[Tensor, Tensor]:
    red, blue = SHARES.get(space, BT_601)
    green, from_v, from_u = 1 - red - blue, 2 * (1 - red), 2 * (1 - blue)
    black, luma, chroma = (0, 1.0, 1.0) if value_range == FULL_RANGE else (16, 255 / 219, 255 / 224)
    rows = [[1, 1, 1], [0, -from_u * blue / green, from_u], [from_v, -from_v * red / green, 0]]
    matrix = torch.tensor(rows) * torch.tensor([[luma], [chroma], [chroma]])
    offset = -torch.tensor([black, 128.0, 128.0]) @ matrix
    return matrix.to(device), offset.to(device)
