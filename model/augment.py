"""Random crops, zoom, flips, hidden parts and colour distortion."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from tinywatch.model.arrays import Picture
from tinywatch.model.boxes import TINY, area
from tinywatch.model.dataset import BACKGROUND, IGNORED, Dataset, Truth, pad
from tinywatch.model.framed import MIN_VISIBLE
from tinywatch.model.recipe import Recipe

MAX_LOG_STRETCH = 0.1
AROUND_A_BOX = 0.8  # the share of crops; the rest lie anywhere
MAX_OFF_CENTRE = 0.4
MAX_OVERHANG = 0.075  # of a crop, past the picture's edge
PARTLY_HIDDEN = 0.4  # the share of boxes
HIDDEN_SIDE = (0.2, 0.8)
MAX_CONTRAST = 0.3
MAX_BRIGHTNESS = 0.12
MAX_TINT = 0.15


class Span(NamedTuple):
    """Along one axis: the pixels of a picture, and those of the crop that they are scaled to."""

    source: slice
    target: slice


def augmented_batch(
    data: Dataset, chosen: Sequence[int], recipe: Recipe, random: Generator, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """(B, 3, H, W) crops in 0..1, with their padded boxes and labels."""
    crops = np.zeros((len(chosen), recipe.crop.height, recipe.crop.width, 3), np.uint8)
    truths = [
        cut_out(data.pictures[index], data.truths[index], into, recipe.max_log_zoom, random)
        for index, into in zip(chosen, crops, strict=True)
    ]
    for picture, truth in zip(crops, truths, strict=True):
        _hide_parts(picture, truth, crops[random.integers(len(crops))], random)
    pictures, boxes, labels = (torch.from_numpy(one).to(device) for one in (crops, *pad(truths)))
    return _distort_colours(pictures, random), boxes, labels


def cut_out(
    picture: Picture, truth: Truth, into: Picture, max_log_zoom: float, random: Generator
) -> Truth:
    """Fills a black crop with a part of the picture, zoomed and perhaps mirrored."""
    zoom, mirror, focus, which, *noise = random.random(8).tolist()
    objects = truth.boxes_xyxy[truth.labels >= BACKGROUND].tolist()
    box = objects[int(which * len(objects))] if objects and focus < AROUND_A_BOX else None
    spans = []
    for axis in 0, 1:
        side, crop_side = picture.shape[1 - axis], into.shape[1 - axis]
        scale = math.exp((2 * zoom - 1) * max_log_zoom + (2 * noise[axis] - 1) * MAX_LOG_STRETCH)
        centre, seen = noise[2 + axis] * side, crop_side / scale
        if box:
            centre = (box[axis] + box[axis + 2]) / 2 * side
            centre += (2 * noise[2 + axis] - 1) * MAX_OFF_CENTRE * seen
        spans.append(_span(centre, scale, side, crop_side))
    across, down = spans

    part = torch.from_numpy(picture[None, down.source, across.source]).permute(0, 3, 1, 2)
    part = part.contiguous(memory_format=torch.channels_last)  # for which uint8 has vector code
    target = into[down.target, across.target]
    part = functional.interpolate(part, target.shape[:2], mode="bilinear", antialias=True)
    if mirror < 0.5:
        part = part.flip(3)
    target[...] = part[0].permute(1, 2, 0).numpy()

    corners = np.empty_like(truth.boxes_xyxy)
    for axis, (source, placed) in enumerate(spans):
        along = truth.boxes_xyxy[:, axis::2] * picture.shape[1 - axis] - source.start
        along = along / (source.stop - source.start)
        along = 1 - along[:, ::-1] if axis == 0 and mirror < 0.5 else along
        corners[:, axis::2] = (placed.start + along * (placed.stop - placed.start)) / into.shape[
            1 - axis
        ]
    visible = corners.clip(0, 1)
    share = area(visible) / area(corners).clip(min=TINY)
    return Truth(
        visible[share > 0], np.where(share < MIN_VISIBLE, IGNORED, truth.labels)[share > 0]
    )


def _span(centre: float, scale: float, side: int, crop_side: int) -> Span:
    seen = crop_side / scale
    margin = min(seen * (0.5 - MAX_OVERHANG), side / 2)
    first = min(max(centre, margin), side - margin) - seen / 2
    start, stop = round(max(first, 0)), round(min(first + seen, side))
    target = (min(max(round((end - first) * scale), 0), crop_side) for end in (start, stop))
    return Span(slice(start, stop), slice(*target))


def _hide_parts(picture: Picture, truth: Truth, other: Picture, random: Generator) -> None:
    """Lays patches of another crop over objects, as other objects will stand in front of them."""
    size = np.array(picture.shape[1::-1])
    boxes = (
        truth.boxes_xyxy[random.random(len(truth.labels)) < PARTLY_HIDDEN].reshape(-1, 2, 2) * size
    )
    sides = boxes[:, 1] - boxes[:, 0]
    noise = random.random((3, len(boxes), 2))
    patches = (sides * np.interp(noise[0], (0, 1), HIDDEN_SIDE)).astype(int)
    corners = (boxes[:, 0] + noise[1] * (sides - patches)).clip(0, size - patches)
    rows = np.hstack([patches, corners, noise[2] * (size - patches)]).astype(int).tolist()
    for width, height, left, top, x, y in rows:
        picture[top : top + height, left : left + width] = other[y : y + height, x : x + width]


def _distort_colours(pictures: Tensor, random: Generator) -> Tensor:
    """Brightness, contrast and a random mix of the channels, as one affine map from 0..255."""
    noise = random.uniform(-1, 1, (len(pictures), 11, 1))
    mix = (np.eye(3) + noise[:, :9].reshape(-1, 3, 3) * MAX_TINT) * (
        1 + noise[:, 9:10] * MAX_CONTRAST
    )
    lift = 0.5 - mix.sum(axis=1, keepdims=True) / 2 + noise[:, 10:] * MAX_BRIGHTNESS
    # Eight pixels at a time, as a product with only three columns gets no vector code.
    wide = np.tile(lift, 8), np.kron(np.eye(8), mix / 255)
    lifts, mixes = (torch.from_numpy(one).to(pictures.device, torch.float32) for one in wide)
    mixed = torch.baddbmm(lifts, pictures.view(len(pictures), -1, 24).float(), mixes).clamp_(0, 1)
    return mixed.view(pictures.shape).permute(0, 3, 1, 2)
