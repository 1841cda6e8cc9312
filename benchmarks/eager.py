"""The usual loop: the network in eager PyTorch, then torchvision's NMS on each picture."""

import torch
import torchvision

from tinywatch.model.boxes import decode_offsets


@torch.inference_mode()
def eager_boxes(network, anchors, pictures):
    """From (B, H, W, 3) uint8 in host memory to each picture's boxes in host memory."""
    batch = pictures.to(anchors.device).permute(0, 3, 1, 2).contiguous() / 255
    found = []
    for logits, offsets in zip(*network(batch), strict=True):
        scores, classes = logits.softmax(dim=1)[:, 1:].max(dim=1)
        likely = scores >= 0.5
        boxes = decode_offsets(offsets[likely], anchors[likely]).clamp(0, 1)
        keep = torchvision.ops.batched_nms(boxes, scores[likely], classes[likely], 0.5)
        found.append(boxes[keep].cpu())
    return found
