"""Random crop, zoom out, flip and colour distortion, on a whole batch at once."""

import torch
from torch import Tensor
from torch.nn import functional

from tinywatch.model.boxes import TINY, area
from tinywatch.model.dataset import BACKGROUND, IGNORED

MAX_LOG_ZOOM = 0.7  # half to twice the size: people come nearer than they did in training
MAX_LOG_STRETCH = 0.1
MAX_SHIFT = 0.15
MIN_VISIBLE = 0.5  # a box that is cut to less is neither an example nor background
MAX_CONTRAST = 0.3
MAX_BRIGHTNESS = 0.12
MAX_TINT = 0.15


def augment(pictures: Tensor, boxes_xyxy: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(B, H, W, 3) uint8 with padded boxes, to (B, 3, H, W) in 0..1 with theirs."""
    count = len(pictures)
    scale = (_noise(boxes_xyxy, 1, MAX_LOG_ZOOM) + _noise(boxes_xyxy, 2, MAX_LOG_STRETCH)).exp()
    scale[:, 0] *= torch.where(torch.rand(count, device=scale.device) < 0.5, -1, 1)
    shift = _noise(boxes_xyxy, 2, MAX_SHIFT)
    warped = _warp_pictures(pictures.permute(0, 3, 1, 2).float(), scale, shift)
    return _distort_colours(warped), *_warp_boxes(boxes_xyxy, labels, scale, shift)


def _noise(batch: Tensor, columns: int, bound: float) -> Tensor:
    return (torch.rand(len(batch), columns, device=batch.device) * 2 - 1) * bound


def _warp_pictures(pictures: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """Moves the point p, in fractions, to (p − 0.5) · scale + 0.5 + shift."""
    count, _, height, width = pictures.shape
    grid = pictures.new_empty(count, height, width, 2)
    for axis, side in enumerate((width, height)):
        centres = (torch.arange(side, device=pictures.device) * 2 + 1) / side - 1
        source = (centres - 2 * shift[:, axis, None]) / scale[:, axis, None]
        grid[..., axis] = source.unsqueeze(axis + 1)
    return functional.grid_sample(pictures, grid, align_corners=False)


def _warp_boxes(
    boxes_xyxy: Tensor, labels: Tensor, scale: Tensor, shift: Tensor
) -> tuple[Tensor, Tensor]:
    corners = boxes_xyxy.reshape(len(boxes_xyxy), -1, 2, 2)
    corners = (corners - 0.5) * scale[:, None, None] + 0.5 + shift[:, None, None]
    whole = torch.cat([corners.amin(dim=2), corners.amax(dim=2)], dim=2)
    visible = whole.clamp(0, 1)
    mostly_cut = area(visible) / area(whole).clamp(min=TINY) < MIN_VISIBLE
    return visible, labels.masked_fill(mostly_cut & (labels != BACKGROUND), IGNORED)


def _distort_colours(pictures: Tensor) -> Tensor:
    """Brightness, contrast and a random mix of the channels, as one affine map from 0..255."""
    tint = torch.eye(3, device=pictures.device) + _noise(pictures, 9, MAX_TINT).view(-1, 3, 3)
    mix = tint * (1 + _noise(pictures, 1, MAX_CONTRAST))[..., None]
    lift = 0.5 - mix.sum(dim=2) / 2 + _noise(pictures, 1, MAX_BRIGHTNESS)
    mixed = torch.baddbmm(lift[:, None], pictures.flatten(2).mT, mix.mT / 255).clamp_(0, 1)
    return mixed.mT.reshape(pictures.shape)
