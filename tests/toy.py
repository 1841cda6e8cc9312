"""A small network, trained for seconds on red and blue rectangles."""

import os
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from PIL import Image
from torch import distributed

from tinywatch.model.boxes import iou
from tinywatch.model.dataset import Dataset, Truth, box_sizes
from tinywatch.model.decoding import decode
from tinywatch.model.layout import FAST, Size
from tinywatch.model.recipe import Recipe
from tinywatch.model.spec import ModelSpec
from tinywatch.model.team import Team
from tinywatch.model.training import fit

SIZE = Size(128, 96)
COLOURS = {1: (230, 30, 30), 2: (30, 30, 230)}


def rectangles(count, seed, size=SIZE):
    """Up to two in a picture, one in each half. Some pictures are empty."""
    random = np.random.default_rng(seed)
    pictures = random.integers(100, 140, (count, size.height, size.width, 3), np.uint8)
    truths = []
    half = size.width // 2
    for picture in pictures:
        boxes, labels = [], []
        for side in range(random.integers(0, 3)):
            width, height = random.integers(18, 40, 2)
            left = side * half + random.integers(0, half - width)
            top = random.integers(0, size.height - height)
            labels.append(random.integers(1, 3))
            picture[top : top + height, left : left + width] = COLOURS[labels[-1]]
            boxes.append([left, top, left + width, top + height])
        corners = np.array(boxes).reshape(-1, 4) / [*size, *size]
        truths.append(Truth(corners.astype(np.float32), np.array(labels, np.int64)))
    return Dataset(pictures, truths)


def train_toy(device="cpu", epochs=12):
    data = rectangles(128, seed=0)
    spec = ModelSpec.of(FAST, ("red", "blue"), SIZE, box_sizes(data.truths))
    network = fit(Recipe(spec, SIZE, epochs=epochs), data, torch.device(device))
    return SimpleNamespace(spec=spec, network=network, data=data, unseen=rectangles(40, seed=1))


def eager(spec, network, pictures, query):
    """The plain path: the network as it was trained, in float32 on the CPU."""
    with torch.no_grad():
        logits, offsets = network(torch.from_numpy(pictures).permute(0, 3, 1, 2) / 255)
    return decode(logits, offsets, torch.from_numpy(spec.anchors_cxcywh()), query)


def assert_finds_the_same(found, expected, *, sure, min_iou, score_tolerance):
    """Every box on either side that scores `sure` has its like on the other."""
    compared = 0
    for one, other in (*zip(found, expected, strict=True), *zip(expected, found, strict=True)):
        for box, score, class_id in zip(one.boxes_xyxy, one.scores, one.class_ids, strict=True):
            if score >= sure:
                alike = (other.class_ids == class_id) & (iou(box, other.boxes_xyxy) >= min_iou)
                assert (abs(other.scores[alike] - score) <= score_tolerance).any()
                compared += 1
    assert compared >= len(expected) / 2


def in_a_team(work):
    """What `work(team)` returns for two workers: threads, joined by Gloo over loopback."""
    store = distributed.HashStore()

    def worker(rank):
        group = distributed.ProcessGroupGloo(store, rank, 2, timedelta(seconds=60))
        return work(Team(rank, 2, lambda tensor: group.allreduce([tensor]).wait()))

    with mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo"), ThreadPoolExecutor(2) as threads:
        return [*threads.map(worker, range(2))]


def write_set(folder, data):
    """As a folder of pictures with a CSV file."""
    folder.mkdir(parents=True)
    rows = ["file,class,xmin,ymin,xmax,ymax"]
    for number, (picture, truth) in enumerate(zip(data.pictures, data.truths, strict=True)):
        Image.fromarray(picture).save(folder / f"{number}.png")
        boxes = (truth.boxes_xyxy * np.tile(picture.shape[1::-1], 2)).round().tolist()
        cells = [(["red", "blue"][n - 1], *box) for n, box in zip(truth.labels, boxes, strict=True)]
        rows += [",".join(map(str, (f"{number}.png", *one))) for one in cells or [()]]
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder
