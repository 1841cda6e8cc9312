"""What to train: the input size, network, anchors and crops that suit a data set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tinywatch.model.adapters.vision_names import FIXED_SIZES
from tinywatch.model.boxes import cxcywh_to_xyxy, iou
from tinywatch.model.dataset import BACKGROUND, Sample, Truth, box_sizes, spread
from tinywatch.model.framing import Framing
from tinywatch.model.layout import FAST, FAST_AND_FINE, TEXTBOOK, TEXTBOOK_SIZE, Size
from tinywatch.model.spec import ModelSpec, Spec

MATCH_IOU = 0.5
SMALL_BOX_PERCENTILE = 10
SMALL_BOX_PX = 18  # about two cells of the finest map
TINY_BOX_PX = 13  # under this, a finer map is worth its cost
LARGE_BOX_PERCENTILE = 95
MIN_BOXES_OF_A_CLASS = 10  # for it to have a say in sizes
LONG_SIDE_PX = (192, 640)
VISION_SIDE_PX = 800
SIDE_STEP_PX = 32
SMALLEST_CROP = Size(160, 128)
LOG_ZOOM = 0.35
VIDEO_LOG_ZOOM = 0.7  # a video shows few objects many times, and others will come nearer
COVERAGE_BOXES = 2000
MAX_IOU_LOST = 0.1  # to keep the anchors of an earlier model, and with them its heads


@dataclass(frozen=True)
class Recipe:
    spec: Spec
    crop: Size
    """What the network sees of a picture at a time, while it trains."""
    seconds: float = math.inf
    epochs: float = math.inf
    seed: int = 0
    mining: bool = True
    max_log_zoom: float = LOG_ZOOM
    framing: Framing = field(default_factory=Framing)

    @property
    def canvas(self) -> Size:
        """Of the pictures. Crops come from anywhere in them, as objects cross the tiles' seams."""
        return self.framing.canvas_of(self.spec.input_size)

    @classmethod
    def of(cls, spec: Spec, samples: Sequence[Sample], **rest: Any) -> Self:
        """With the crop and the zoom that suit these pictures, which `as_tiles` has given."""
        crop = choose_crop(spec, [sample.truth for sample in samples])
        has_video = any(sample.frame is not None for sample in samples)
        return cls(spec, crop, max_log_zoom=VIDEO_LOG_ZOOM if has_video else LOG_ZOOM, **rest)


def choose_spec(
    samples: Sequence[Sample],
    classes: tuple[str, ...],
    arch: str = FAST,
    *,
    fitted: bool = True,
    size: Size | None = None,
    earlier: ModelSpec | None = None,
    reframed: bool = False,
) -> ModelSpec:
    """An `earlier` model's network stays, and so do its size and anchors if they suit.

    Its size does not if it is `reframed`: it was trained for another region or other tiles.
    """
    truths = [sample.truth for sample in samples]
    arch = earlier.arch if earlier else arch
    picture = _usual_size(samples)
    small = min(
        float(np.percentile(wh.prod(axis=1), SMALL_BOX_PERCENTILE)) for wh in _by_class(truths)
    )
    chosen = size or (TEXTBOOK_SIZE if arch == TEXTBOOK else choose_input_size(small, picture))
    is_tiny = arch == FAST and small * chosen.width * chosen.height < TINY_BOX_PX**2
    layout = earlier.layout if earlier else FAST_AND_FINE if is_tiny else None
    spec = ModelSpec.of(arch, classes, chosen, box_sizes(truths) if fitted else None, layout)
    if earlier:
        kept_size = chosen if size or reframed else earlier.input_size
        kept = replace(earlier, classes=classes, input_size=kept_size)
        old, new = (best_overlaps(one, truths)[0].mean() for one in (kept, spec))
        if old >= new - MAX_IOU_LOST:
            return kept
    return spec


def choose_vision_spec(
    samples: Sequence[Sample], classes: tuple[str, ...], builder: str, size: Size | None
) -> Spec:
    """Faster R-CNN takes any size: by default the pictures' own, up to VISION_SIDE_PX."""
    picture = _usual_size(samples)
    own = _stepped(picture, min(1.0, VISION_SIDE_PX / max(picture)))
    return Spec(builder, classes, FIXED_SIZES.get(builder) or size or own)


def choose_input_size(small_area: float, picture: Size) -> Size:
    """The smallest size of the picture's shape at which a box with this share of it shows."""
    scale = min(1.0, SMALL_BOX_PX / math.sqrt(small_area * picture.width * picture.height))
    scale = float(np.clip(scale * max(picture), *LONG_SIDE_PX)) / max(picture)
    return _stepped(picture, scale)


def choose_crop(spec: Spec, truths: Sequence[Truth]) -> Size:
    """Just large enough for the large boxes: most of a picture is plain background."""
    if not isinstance(spec, ModelSpec) or spec.layout.pooled_head:  # these have to see the whole
        return spec.input_size
    large = np.max([np.percentile(wh, LARGE_BOX_PERCENTILE, axis=0) for wh in _by_class(truths)], 0)
    sides = np.ceil(large * spec.input_size / SIDE_STEP_PX) * SIDE_STEP_PX
    return Size(*np.maximum(sides, SMALLEST_CROP).clip(max=spec.input_size).astype(int).tolist())


def best_overlaps(
    spec: ModelSpec, truths: Sequence[Truth]
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """For boxes spread over the set, each one's IoU with its best anchor, and its label."""
    labels = np.concatenate([truth.labels for truth in truths])
    chosen = spread(np.flatnonzero(labels > BACKGROUND).tolist(), COVERAGE_BOXES)
    boxes = np.concatenate([truth.boxes_xyxy for truth in truths])[chosen]
    anchors = np.asfortranarray(cxcywh_to_xyxy(spec.anchors_cxcywh()))
    return np.array([iou(box, anchors).max() for box in boxes], np.float32), labels[chosen]


def _usual_size(samples: Sequence[Sample]) -> Size:
    return Size(*np.median([sample.size for sample in samples], axis=0).astype(int).tolist())


def _stepped(picture: Size, scale: float) -> Size:
    return Size(*(max(2, round(side * scale / SIDE_STEP_PX)) * SIDE_STEP_PX for side in picture))


def _by_class(truths: Sequence[Truth]) -> list[NDArray[np.float32]]:
    """The (N, 2) box sizes of each class with enough of them; else those of all as one."""
    labels = np.concatenate([truth.labels[truth.labels > BACKGROUND] for truth in truths])
    sizes = box_sizes(truths)
    common = np.flatnonzero(np.bincount(labels) >= MIN_BOXES_OF_A_CLASS)
    return [sizes[labels == label] for label in common] or [sizes]
