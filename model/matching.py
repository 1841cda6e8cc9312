"""Which box each anchor has to predict."""

import torch
from torch import Tensor

from tinywatch.model.boxes import area, cxcywh_to_xyxy, iou, shared_area
from tinywatch.model.dataset import BACKGROUND, IGNORED
from tinywatch.model.recipe import MATCH_IOU

IGNORE_IOU = 0.3
IGNORE_INSIDE = 0.7  # a crowd is far larger than the anchors on its members
UNMATCHED = -1


def match(overlaps: Tensor, real: Tensor) -> Tensor:
    """Each anchor's box index, or UNMATCHED: (B, A), from (B, M, A) IoUs and (B, M) real boxes.

    First the highest IoU left is paired until every box has an anchor of its own; ties go to the
    lower anchor, then the lower box. Other anchors take their best box above MATCH_IOU.
    """
    table = overlaps.masked_fill(~real[..., None], -1.0)
    best_iou, best_box = table.max(dim=1)
    matched = best_box.masked_fill(best_iou <= MATCH_IOU, UNMATCHED)
    boxes = torch.arange(real.shape[1], device=real.device)
    # A box and an anchor that are each other's first choice would be paired sooner or later, so
    # a round takes all such pairs at once. One or two rounds are usual.
    while True:
        wanted_iou, wanted = table.max(dim=2)
        rivals = table.gather(2, wanted[:, None, :].expand(-1, len(boxes), -1))
        picture, box = torch.where((rivals.argmax(dim=1) == boxes) & (wanted_iou >= 0))
        anchor = wanted[picture, box]
        matched[picture, anchor] = box
        if len(box) == int((wanted_iou >= 0).sum()):
            return matched
        table[picture, box, :] = -1.0
        table[picture, :, anchor] = -1.0


def assign(anchors_cxcywh: Tensor, boxes_xyxy: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The (B, A) label and (B, A) box index of each anchor, for (B, M, 4) boxes, M ≥ 1.

    Anchors that match nothing are BACKGROUND, or IGNORED where they lie on an ignored box.
    """
    corners = cxcywh_to_xyxy(anchors_cxcywh)
    overlaps = iou(boxes_xyxy[:, :, None], corners)
    matched = match(overlaps, labels > BACKGROUND)
    on_ignored = torch.zeros_like(matched, dtype=torch.int32)
    picture, box = torch.where(labels < BACKGROUND)
    inside = shared_area(boxes_xyxy[picture, box, None], corners) > area(corners) * IGNORE_INSIDE
    on_ignored.index_add_(0, picture, (inside | (overlaps[picture, box] > IGNORE_IOU)).int())
    unmatched_labels = torch.where(on_ignored > 0, IGNORED, BACKGROUND)
    matched_labels = labels.gather(1, matched.clamp(min=0))
    return torch.where(matched == UNMATCHED, unmatched_labels, matched_labels), matched
