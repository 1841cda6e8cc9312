"""Everything about a model but its weights."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tinywatch.model.anchors import Shapes, fit_shapes, place_anchors, textbook_shapes
from tinywatch.model.layout import LAYOUTS, Backbone, Conv, Layout, Size, feature_maps

MAX_INPUT_SIDE_PX = 2048
MAX_SHAPES = 16
MAX_SHAPE = 100  # times the picture's side


@dataclass(frozen=True)
class Spec:
    """All that there is to say of a network that torchvision defines."""

    arch: str
    classes: tuple[str, ...]
    input_size: Size

    @property
    def in_words(self) -> str:
        return "{} at {}×{}".format(self.arch, *self.input_size)


@dataclass(frozen=True)
class ModelSpec(Spec):
    """A TinySSD's."""

    layout: Layout
    anchor_shapes: tuple[Shapes, ...]

    def __post_init__(self) -> None:
        if not self.classes:
            raise ValueError("it has no classes")
        if not all(0 < side <= MAX_INPUT_SIDE_PX for side in self.input_size):
            raise ValueError(f"its input's sides must be 1 to {MAX_INPUT_SIDE_PX} pixels")
        maps = feature_maps(self.layout, self.input_size)
        if len(self.anchor_shapes) != len(maps) or min(map(min, maps)) < 1:
            raise ValueError(f"it needs cells and anchor shapes for each of {len(maps)} maps")
        for shapes in self.anchor_shapes:
            sides = np.ravel(shapes)
            if not 0 < len(shapes) <= MAX_SHAPES or not ((sides > 0) & (sides < MAX_SHAPE)).all():
                raise ValueError(f"a map needs 1 to {MAX_SHAPES} anchor shapes that have a size")

    @classmethod
    def of(
        cls,
        arch: str,
        classes: tuple[str, ...],
        input_size: Size,
        boxes_wh: NDArray[np.float32] | None = None,
        layout: Layout | None = None,
    ) -> Self:
        """A preset network, with anchors fitted to `boxes_wh`, or else the textbook's."""
        layout = layout or LAYOUTS[arch]
        maps = feature_maps(layout, input_size)
        shapes = textbook_shapes(input_size) if boxes_wh is None else fit_shapes(boxes_wh, maps)
        return cls(arch, classes, input_size, layout, shapes[: len(maps)])

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`, after a trip through JSON."""
        stages = tuple(tuple(Conv(**conv) for conv in one) for one in fields["layout"]["stages"])
        backbone = (listed := fields["layout"].get("backbone")) and Backbone(*listed)
        return cls(
            arch=str(fields["arch"]),
            classes=tuple(map(str, fields["classes"])),
            input_size=Size(*map(int, fields["input_size"])),
            layout=Layout(**fields["layout"] | {"stages": stages, "backbone": backbone}),
            anchor_shapes=tuple(
                tuple((float(width), float(height)) for width, height in shapes)
                for shapes in fields["anchor_shapes"]
            ),
        )

    def anchors_cxcywh(self, crop: Size | None = None) -> NDArray[np.float32]:
        """In fractions of the input, or of a crop from it, where they keep their size in pixels."""
        size = crop or self.input_size
        anchors = place_anchors(self.anchor_shapes, feature_maps(self.layout, size))
        anchors[:, 2:] *= np.divide(self.input_size, size, dtype=np.float32)
        return anchors
