"""The usual SSD training loop: torchvision's transforms, and matching one picture at a time."""

import torch
from PIL import Image
from torch.nn import functional
from torchvision import ops, tv_tensors
from torchvision.transforms import v2

from tinywatch.model.boxes import cxcywh_to_xyxy, encode_offsets
from tinywatch.model.network import TinySSD


class Pictures(torch.utils.data.Dataset):
    """With `in_memory`, pictures are decoded and scaled once, as tinywatch's are."""

    def __init__(self, samples, size, in_memory):
        self.samples, self.size = samples, size
        self.held = [Image.open(one.path).resize(size) for one in samples] if in_memory else None
        steps = v2.RandomPhotometricDistort(), v2.RandomZoomOut(side_range=(1, 2))
        steps += v2.RandomIoUCrop(), v2.RandomHorizontalFlip(), v2.Resize(size[::-1])
        self.augment = v2.Compose([*steps, v2.SanitizeBoundingBoxes(), v2.ToImage()])

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        truth = self.samples[index].truth
        image = self.held[index] if self.held else Image.open(self.samples[index].path)
        corners = torch.tensor(truth.boxes_xyxy) * torch.tensor(image.size * 2)
        boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=image.size[::-1])
        image, own = self.augment(image, {"boxes": boxes, "labels": torch.tensor(truth.labels)})
        return image / 255, own["boxes"].data / torch.tensor(self.size * 2), own["labels"]


def match(anchors, boxes):
    overlaps = ops.box_iou(cxcywh_to_xyxy(anchors), boxes)
    best, matched = overlaps.max(dim=1)
    matched[best <= 0.5] = -1
    for _ in boxes:
        anchor, box = divmod(int(overlaps.argmax()), len(boxes))
        matched[anchor] = box
        overlaps[anchor, :] = overlaps[:, box] = -1
    return matched


def plain_steps(spec, samples, batch_size, in_memory):
    network, anchors = TinySSD(spec), torch.from_numpy(spec.anchors_cxcywh())
    optimiser = torch.optim.AdamW(network.parameters())
    pictures = Pictures(samples, spec.input_size, in_memory)
    loader = torch.utils.data.DataLoader(
        pictures, batch_size, True, collate_fn=list, drop_last=True
    )
    while True:
        for batch in loader:
            outputs = network(torch.stack([image for image, *_ in batch]))
            total, matches = 0, 0
            for logits, offsets, (_, boxes, labels) in zip(*outputs, batch, strict=True):
                if not len(boxes):
                    continue
                matched = match(anchors, boxes)
                positive = matched >= 0
                wanted = torch.where(positive, labels[matched], 0)
                losses = functional.cross_entropy(logits, wanted, reduction="none")
                hardest = losses[~positive].sort(descending=True).values[: 3 * positive.sum()]
                moves = encode_offsets(boxes[matched[positive]], anchors[positive])
                total += functional.smooth_l1_loss(offsets[positive], moves, reduction="sum")
                total += losses[positive].sum() + hardest.sum()
                matches += int(positive.sum())
            optimiser.zero_grad()
            (total / matches).backward()
            optimiser.step()
            yield
