"""The SSD loss, with hard negative mining."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tinywatch.model.boxes import decode_offsets, encode_offsets, iou
from tinywatch.model.dataset import BACKGROUND
from tinywatch.model.matching import assign

IOU_WEIGHT = 2
NEGATIVES_PER_POSITIVE = 3
NEGATIVES_WHEN_EMPTY = 8  # empty scenes are where false alarms are learned


class Targets(NamedTuple):
    labels: Tensor
    """(B, A), for each anchor."""
    matched: tuple[Tensor, Tensor]
    """The picture and the anchor of each of N matches."""
    anchors_cxcywh: Tensor
    boxes_xyxy: Tensor
    """Both (N, 4)."""


def make_targets(anchors_cxcywh: Tensor, boxes_xyxy: Tensor, labels: Tensor) -> Targets:
    """From (B, M, 4) padded boxes and their (B, M) labels."""
    anchor_labels, box = assign(anchors_cxcywh, boxes_xyxy, labels)
    picture, anchor = torch.where(anchor_labels > BACKGROUND)
    wanted = boxes_xyxy[picture, box[picture, anchor]]
    return Targets(anchor_labels, (picture, anchor), anchors_cxcywh[anchor], wanted)


def mine_negatives(background_loss: Tensor, anchor_labels: Tensor) -> Tensor:
    """A (B, A) mask of each picture's background anchors with the highest loss."""
    background = anchor_labels == BACKGROUND
    positives = (anchor_labels > BACKGROUND).sum(dim=1, keepdim=True)
    quota = torch.where(positives > 0, positives * NEGATIVES_PER_POSITIVE, NEGATIVES_WHEN_EMPTY)
    most = min(int(quota.max()), background.shape[1])
    hardest = background_loss.masked_fill(~background, -torch.inf).topk(most, dim=1).indices
    within_quota = torch.arange(most, device=quota.device) < quota
    return torch.zeros_like(background).scatter(1, hardest, within_quota) & background


def ssd_loss(logits: Tensor, offsets: Tensor, targets: Targets, *, mining: bool = True) -> Tensor:
    """(2,): the sums for classes and for boxes, still to be divided by all workers' matches.

    A matched anchor is taught to score the IoU that its box reaches, so that of two boxes on one
    object, suppression keeps the better. Without `mining`, every background anchor counts.
    """
    negative = targets.labels == BACKGROUND
    if mining:
        # Grows with the background's cross-entropy, and is cheaper on so many anchors.
        objectness = logits.detach()[..., 1:].logsumexp(dim=2) - logits.detach()[..., 0]
        negative = mine_negatives(objectness, targets.labels)
    moves = offsets[targets.matched]
    reached = iou(decode_offsets(moves, targets.anchors_cxcywh), targets.boxes_xyxy)
    wanted = encode_offsets(targets.boxes_xyxy, targets.anchors_cxcywh)
    box_loss = functional.smooth_l1_loss(moves, wanted, reduction="sum")
    box_loss = box_loss + IOU_WEIGHT * (1 - reached).sum()

    chances = logits[targets.matched].log_softmax(dim=1)
    own = chances.gather(1, targets.labels[targets.matched][:, None])[:, 0]
    class_loss = -torch.lerp(chances[:, BACKGROUND], own, reached.detach()).sum()
    class_loss = class_loss - logits[negative].log_softmax(dim=1)[:, BACKGROUND].sum()
    return torch.stack([class_loss, box_loss])
