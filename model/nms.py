"""Greedy non-maximum suppression for many groups of boxes in one pass."""

from tinywatch.model.arrays import Array, namespace, runs
from tinywatch.model.boxes import iou

MAX_PAIRS = 1_000_000  # bounds memory; more are taken a few groups at a time


def nms(boxes_xyxy: Array, groups: Array, iou_threshold: float) -> Array:
    """An (N,) mask of the boxes to keep.

    The (N, 4) boxes lie within 0..1, and within each group they come best first. A box goes if
    a better one of its group that stays overlaps it by more than the threshold.
    """
    xp = namespace(boxes_xyxy)
    # With the groups side by side and the boxes sorted by left edge, a box can only overlap the
    # next few by enough. Only those pairs are measured, not all N².
    sides = xp.asarray(boxes_xyxy[:, ::2], dtype=xp.float64) + 2 * groups[:, None]
    order = xp.argsort(sides[:, 0])
    left, right = sides[:, 0][order], sides[:, 1][order]
    reach = right - (right - left) * iou_threshold * 0.999
    places = xp.arange(len(order), device=order.device)
    neighbours = xp.searchsorted(left, reach, side="right") - places - 1
    keep = xp.ones(len(order), dtype=xp.bool, device=order.device)

    if neighbours.sum() > MAX_PAIRS and groups.min() < groups.max():
        lower = groups <= (groups.min() + groups.max()) // 2
        for half in (lower, ~lower):
            keep[half] = nms(boxes_xyxy[half], groups[half], iou_threshold)
        return keep

    first = runs(neighbours)
    pairs_before = (neighbours.cumsum(0) - neighbours)[first]
    second = first + 1 + xp.arange(len(first), device=order.device) - pairs_before
    first, second = order[first], order[second]
    close = iou(boxes_xyxy[first], boxes_xyxy[second]) > iou_threshold
    better, worse = xp.minimum(first, second)[close], xp.maximum(first, second)[close]
    # A suppressed box suppresses nothing. Each round settles one more link of every chain.
    while True:
        settled = xp.ones_like(keep)
        settled[worse[keep[better]]] = False
        if (settled == keep).all():
            return keep
        keep = settled
