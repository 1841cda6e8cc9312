"""The definitions, one box at a time."""


def iou(a, b):
    width = max(0, min(a[2], b[2]) - max(a[0], b[0]))
    height = max(0, min(a[3], b[3]) - max(a[1], b[1]))
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - width * height
    return width * height / union if union else 0


def match(table, anchor_count):
    """`table` maps a box's index to its IoU with each anchor."""
    matched = [-1] * anchor_count
    boxes, anchors = set(table), set(range(anchor_count))
    while boxes and anchors:
        _, anchor, box = min((-table[b][a], a, b) for b in boxes for a in anchors)
        matched[anchor] = box
        boxes.remove(box)
        anchors.remove(anchor)
    for anchor in anchors:
        overlap, box = min(((-table[b][anchor], b) for b in table), default=(0, -1))
        if -overlap > 0.5:
            matched[anchor] = box
    return matched


def hardest_losses(losses, labels):
    positives = sum(label > 0 for label in labels)
    negatives = [loss for loss, label in zip(losses, labels, strict=True) if label == 0]
    return sorted(negatives, reverse=True)[: 3 * positives or 8]


def nms(boxes, groups, threshold):
    kept = []
    for index, box in enumerate(boxes):
        if all(groups[k] != groups[index] or iou(boxes[k], box) <= threshold for k in kept):
            kept.append(index)
    return kept
