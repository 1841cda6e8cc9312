"""Fitted anchors beside the textbook's: how many boxes each covers, and a picture of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tinywatch.model.arrays import Picture
from tinywatch.model.dataset import BACKGROUND, Truth
from tinywatch.model.layout import Size, feature_maps
from tinywatch.model.recipe import MATCH_IOU, best_overlaps
from tinywatch.model.spec import ModelSpec
from tinywatch.model.stills import save_drawing

PANEL_PX = 400
CAPTION_PX = 26
COLOURS = ("#ff3b30", "#ffd60a", "#4cc9f0", "#ff70d6")


@dataclass(frozen=True)
class Coverage:
    anchors: int
    covered: float
    """The share of boxes that an anchor, where it lies, overlaps by more than MATCH_IOU."""
    mean_iou: float
    """Of each box with its best anchor."""
    covered_by_class: dict[str, float]
    shapes_px: list[list[tuple[int, int]]]
    """For each map, at the input size."""


def coverage(spec: ModelSpec, truths: Sequence[Truth]) -> Coverage:
    overlaps, labels = best_overlaps(spec, truths)
    covered = overlaps > MATCH_IOU
    width, height = spec.input_size
    return Coverage(
        len(spec.anchors_cxcywh()),
        float(covered.mean()),
        float(overlaps.mean()),
        {spec.classes[n - 1]: float(covered[labels == n].mean()) for n in np.unique(labels)},
        [[(round(w * width), round(h * height)) for w, h in one] for one in spec.anchor_shapes],
    )


def draw_anchors(specs: dict[str, ModelSpec], picture: Picture, truth: Truth) -> bytes:
    """A PNG with a row for each spec and a panel for each of its maps."""
    image = Image.fromarray(picture)
    image = image.resize([max(1, round(side * PANEL_PX / max(image.size))) for side in image.size])
    step = Size(max(image.width, PANEL_PX * 3 // 4) + 4, image.height + CAPTION_PX)
    columns = max(len(spec.anchor_shapes) for spec in specs.values())
    sheet = Image.new("RGB", (step.width * columns, step.height * len(specs)), "white")
    boxes = truth.boxes_xyxy[truth.labels > BACKGROUND]
    for row, (name, spec) in enumerate(specs.items()):
        for column, cells in enumerate(feature_maps(spec.layout, spec.input_size)):
            left, top = column * step.width, row * step.height
            caption = f"{name}, map of {cells.width} x {cells.height}"
            font = ImageFont.load_default(CAPTION_PX * 0.6)
            ImageDraw.Draw(sheet).text((left + 2, top + 4), caption, "black", font)
            panel = _panel(image, boxes, np.array(spec.anchor_shapes[column]), cells)
            sheet.paste(panel, (left, top + CAPTION_PX))
    return save_drawing(sheet)


def _panel(
    image: Image.Image, boxes_xyxy: np.ndarray, shapes: np.ndarray, cells: Size
) -> Image.Image:
    """The labels in green, the cells' centres, and one cell's anchors on the box most like them."""
    panel = image.copy()
    pen, size = ImageDraw.Draw(panel), np.array(image.size)
    xs, ys = (
        (np.arange(count) + 0.5) / count * side for count, side in zip(cells, size, strict=True)
    )
    pen.point([(x, y) for x in xs for y in ys], "white")
    for box in boxes_xyxy:
        pen.rectangle((box * [*size, *size]).tolist(), outline="#30d158")
    sides = boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]
    nearest = abs(np.log(sides / shapes.mean(axis=0))).sum(axis=1).argmin()
    cell = ((boxes_xyxy[nearest, :2] + sides[nearest] / 2) * cells).astype(int)
    centre = (cell + 0.5) / cells
    for shape, colour in zip(shapes, COLOURS, strict=False):
        corners = np.array([centre - shape / 2, centre + shape / 2]) * size
        pen.rectangle(corners.ravel().tolist(), outline=colour, width=2)
    return panel
