"""The SSD loss, with hard negative mining."""

import torch
from torch import Tensor
from torch.nn import functional

from tinywatch.model.boxes import encode_offsets
from tinywatch.model.dataset import BACKGROUND
from tinywatch.model.matching import assign

NEGATIVES_PER_POSITIVE = 3
NEGATIVES_WHEN_EMPTY = 8  # empty scenes are where false alarms are learned


def mine_negatives(background_loss: Tensor, anchor_labels: Tensor) -> Tensor:
    """A (B, A) mask of each picture's background anchors with the highest loss."""
    background = anchor_labels == BACKGROUND
    positives = (anchor_labels > BACKGROUND).sum(dim=1, keepdim=True)
    quota = torch.where(positives > 0, positives * NEGATIVES_PER_POSITIVE, NEGATIVES_WHEN_EMPTY)
    most = min(int(quota.max()), background.shape[1])
    hardest = background_loss.masked_fill(~background, -torch.inf).topk(most, dim=1).indices
    within_quota = torch.arange(most, device=quota.device) < quota
    return torch.zeros_like(background).scatter(1, hardest, within_quota) & background


def ssd_loss(
    logits: Tensor, offsets: Tensor, anchors_cxcywh: Tensor, boxes_xyxy: Tensor, labels: Tensor
) -> Tensor:
    """Cross-entropy of matched and mined anchors plus smooth L1 of offsets, per matched anchor."""
    with torch.no_grad():
        anchor_labels, matched = assign(anchors_cxcywh, boxes_xyxy, labels)
        positive = anchor_labels > BACKGROUND
        # Grows with the background's cross-entropy, and is cheaper on so many anchors.
        objectness = logits[..., 1:].logsumexp(dim=2) - logits[..., 0]
        counted = positive | mine_negatives(objectness, anchor_labels)
        picture, anchor = torch.where(positive)
        wanted = encode_offsets(
            boxes_xyxy[picture, matched[picture, anchor]], anchors_cxcywh[anchor]
        )
    class_loss = functional.cross_entropy(logits[counted], anchor_labels[counted], reduction="sum")
    box_loss = functional.smooth_l1_loss(offsets[picture, anchor], wanted, reduction="sum")
    return (class_loss + box_loss) / max(len(anchor), 1)
