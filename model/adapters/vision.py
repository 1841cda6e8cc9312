"""torchvision's SSD300, SSDLite and Faster R-CNN, with COCO's weights or trained ones."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torchvision import models

from tinywatch.model.adapters.adapter import name_classes
from tinywatch.model.adapters.precision import speed_up
from tinywatch.model.adapters.pth import read_weights
from tinywatch.model.adapters.torch_adapter import TorchAdapter
from tinywatch.model.adapters.vision_download import fetch_weights
from tinywatch.model.adapters.vision_names import FIXED_SIZES, SSD300, SSDLITE, check_builder
from tinywatch.model.decoding import DEFAULT_IOU, DEFAULT_MIN_SCORE, MAX_CANDIDATES
from tinywatch.model.engine import Device
from tinywatch.model.layout import Size
from tinywatch.model.network import load_weights
from tinywatch.model.saved import Foreign

IOU_THRESHOLDS = {SSD300: 0.45, SSDLITE: 0.55}
TRAINED_WITHOUT_EPSILON = "fasterrcnn_resnet50_fpn"


def describe(name: str) -> Foreign:
    """With COCO's weights, which each machine that runs it fetches once."""
    builder = check_builder(name)
    published = models.get_model_weights(builder).DEFAULT
    fetch_weights(published.url)
    labels = dict(enumerate(published.meta["categories"]))
    classes, by_number = name_classes(labels)
    return assemble(builder, classes, by_number, {}, None)


def assemble(
    builder: str,
    classes: tuple[str, ...],
    class_of_label: list[int],
    weights: dict[str, NDArray[Any]],
    input_size: Size | None,
) -> Foreign:
    scores, iou = (DEFAULT_MIN_SCORE,) * len(classes), IOU_THRESHOLDS.get(builder, DEFAULT_IOU)
    settings = {"class_of_label": class_of_label}
    return Foreign("torchvision", builder, classes, scores, iou, settings, weights, input_size)


def build(builder: str, labels: int, input_size: Size | None) -> Any:
    """Untrained. `labels` counts the background too."""
    sizes = {}
    if input_size and builder not in FIXED_SIZES:
        sizes = {"min_size": min(input_size), "max_size": max(input_size)}
    return models.get_model(
        check_builder(builder), weights=None, weights_backbone=None, num_classes=labels, **sizes
    )


def restore(model: Foreign, input_size: Size | None) -> Any:
    network = build(model.arch, len(model.settings["class_of_label"]), input_size)
    url = models.get_model_weights(check_builder(model.arch)).DEFAULT.url
    load_weights(network, model.weights or read_weights(fetch_weights(url)), model.arch)
    return network


class VisionEngine(TorchAdapter):
    def __init__(self, model: Foreign, device: Device) -> None:
        super().__init__(model, device)
        self._network = network = restore(model, model.input_size)
        if model.arch == TRAINED_WITHOUT_EPSILON and not model.weights:
            for module in network.modules():
                if isinstance(module, torch.nn.BatchNorm2d):
                    module.eps = 1e-20
        probe = torch.zeros(3, 32, 256)
        self.description = speed_up(network, lambda: network([probe.to(device)]), device)

    def _find(self, images: list[Tensor], min_score: float, iou: float) -> list[dict[str, Tensor]]:
        limits = getattr(self._network, "roi_heads", self._network)
        limits.score_thresh, limits.nms_thresh = min_score, iou
        # Its own cut, at as few as 100, counts nothing and comes before the choice of classes.
        limits.detections_per_img = MAX_CANDIDATES
        return list(self._network([image / 255 for image in images]))
