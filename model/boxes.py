"""Box geometry. Boxes are (..., 4), and leading dimensions broadcast."""

from tinywatch.model.arrays import Array, namespace

CENTRE_SCALE = 0.1
SIZE_SCALE = 0.2
MAX_LOG_GROWTH = 10.0  # keeps exp() finite on the wild offsets of an untrained network
TINY = 1e-12


def xyxy_to_cxcywh(boxes: Array) -> Array:
    low, high = boxes[..., :2], boxes[..., 2:]
    return namespace(boxes).concat([(low + high) / 2, high - low], axis=-1)


def cxcywh_to_xyxy(boxes: Array) -> Array:
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    return namespace(boxes).concat([centre - half, centre + half], axis=-1)


def area(boxes_xyxy: Array) -> Array:
    return (boxes_xyxy[..., 2] - boxes_xyxy[..., 0]) * (boxes_xyxy[..., 3] - boxes_xyxy[..., 1])


def shared_area(a_xyxy: Array, b_xyxy: Array) -> Array:
    xp = namespace(a_xyxy)
    width = xp.minimum(a_xyxy[..., 2], b_xyxy[..., 2]) - xp.maximum(a_xyxy[..., 0], b_xyxy[..., 0])
    height = xp.minimum(a_xyxy[..., 3], b_xyxy[..., 3]) - xp.maximum(a_xyxy[..., 1], b_xyxy[..., 1])
    return width.clip(min=0) * height.clip(min=0)


def iou(a_xyxy: Array, b_xyxy: Array) -> Array:
    """Intersection over union, element by element; 0 for two empty boxes."""
    shared = shared_area(a_xyxy, b_xyxy)
    return shared / (area(a_xyxy) + area(b_xyxy) - shared).clip(min=TINY)


def to_within(boxes_xyxy: Array, part_xyxy: Array) -> Array:
    """From fractions of a picture to fractions of a part of it. Nothing is clipped."""
    corner = part_xyxy[..., [0, 1, 0, 1]]
    return (boxes_xyxy - corner) / (part_xyxy[..., [2, 3, 2, 3]] - corner)


def from_within(boxes_xyxy: Array, part_xyxy: Array) -> Array:
    """The inverse of `to_within`."""
    corner = part_xyxy[..., [0, 1, 0, 1]]
    return corner + boxes_xyxy * (part_xyxy[..., [2, 3, 2, 3]] - corner)


def encode_offsets(boxes_xyxy: Array, anchors_cxcywh: Array) -> Array:
    """The offsets that move each anchor onto its box."""
    xp = namespace(boxes_xyxy)
    boxes = xyxy_to_cxcywh(boxes_xyxy)
    shift = (boxes[..., :2] - anchors_cxcywh[..., :2]) / anchors_cxcywh[..., 2:]
    growth = xp.log(boxes[..., 2:] / anchors_cxcywh[..., 2:])
    return xp.concat([shift / CENTRE_SCALE, growth / SIZE_SCALE], axis=-1)


def decode_offsets(offsets: Array, anchors_cxcywh: Array) -> Array:
    """The inverse of `encode_offsets`, as corners."""
    xp = namespace(offsets)
    centre = anchors_cxcywh[..., :2] + offsets[..., :2] * CENTRE_SCALE * anchors_cxcywh[..., 2:]
    growth = xp.exp((offsets[..., 2:] * SIZE_SCALE).clip(max=MAX_LOG_GROWTH))
    return cxcywh_to_xyxy(xp.concat([centre, anchors_cxcywh[..., 2:] * growth], axis=-1))
