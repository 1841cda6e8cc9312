"""torchvision's SSD300, SSDLite and Faster R-CNN, with COCO's weights or trained ones."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torchvision import models

from tinywatch.model.adapters.adapter import Adapter, Raw, name_classes
from tinywatch.model.adapters.precision import BATCH, speed_up
from tinywatch.model.adapters.pth import read_weights
from tinywatch.model.adapters.vision_names import FIXED_SIZES, SSD300, SSDLITE, check_builder
from tinywatch.model.arrays import Picture
from tinywatch.model.decoding import DEFAULT_MIN_SCORE
from tinywatch.model.engine import Device
from tinywatch.model.errors import TinywatchError
from tinywatch.model.layout import Size
from tinywatch.model.saved import Foreign

log = logging.getLogger(__name__)

IOU_THRESHOLDS = {SSD300: 0.45, SSDLITE: 0.55}
TRAINED_WITHOUT_EPSILON = "fasterrcnn_resnet50_fpn"


def describe(name: str) -> Foreign:
    """With COCO's weights, which each machine that runs it fetches once."""
    builder = check_builder(name)
    _published_file(builder)
    labels = dict(enumerate(models.get_model_weights(builder).DEFAULT.meta["categories"]))
    classes, by_number = name_classes(labels)
    return assemble(builder, classes, by_number, {}, None)


def assemble(
    builder: str,
    classes: tuple[str, ...],
    class_of_label: list[int],
    weights: dict[str, NDArray[Any]],
    input_size: Size | None,
) -> Foreign:
    scores, iou = (DEFAULT_MIN_SCORE,) * len(classes), IOU_THRESHOLDS.get(builder, 0.5)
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


def load_weights(network: torch.nn.Module, model: Foreign) -> None:
    weights = model.weights or read_weights(_published_file(model.arch))
    try:
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    except RuntimeError:
        raise TinywatchError(f"the weights are not those of {model.arch}") from None


def _published_file(builder: str) -> Path:
    """Where torchvision itself keeps it."""
    url = models.get_model_weights(builder).DEFAULT.url
    path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    try:
        if not path.exists():
            log.info("Fetching %s, once", url)
            path.parent.mkdir(parents=True, exist_ok=True)
            digest = path.stem.rpartition("-")[2]
            torch.hub.download_url_to_file(url, str(path), digest, progress=False)
    except (OSError, RuntimeError) as error:
        raise TinywatchError(f"cannot fetch {url} ({error}); put it in {path.parent}") from None
    return path


class VisionEngine(Adapter):
    def __init__(self, model: Foreign, device: Device) -> None:
        super().__init__(model)
        self._device = device
        self._class_of_label = np.array(model.settings["class_of_label"])
        self._network = network = build(model.arch, len(self._class_of_label), model.input_size)
        load_weights(network, model)
        if model.arch == TRAINED_WITHOUT_EPSILON and not model.weights:
            for module in network.modules():
                if isinstance(module, torch.nn.BatchNorm2d):
                    module.eps = 1e-20
        probe = torch.zeros(3, 32, 256)
        self.description = speed_up(network, lambda: network([probe.to(device)]), device)

    def _run(self, pictures: Sequence[Picture], min_score: float, iou: float) -> Iterator[Raw]:
        limits = getattr(self._network, "roi_heads", self._network)
        limits.score_thresh, limits.nms_thresh = min_score, iou
        step = BATCH[self._device]
        for batch in (pictures[start : start + step] for start in range(0, len(pictures), step)):
            images = [torch.tensor(one, device=self._device).permute(2, 0, 1) for one in batch]
            with torch.no_grad():
                found = self._network([image / 255 for image in images])
            for one, (height, width, _) in zip(found, map(np.shape, batch), strict=True):
                boxes, scores, labels = (
                    one[key].cpu().numpy() for key in ("boxes", "scores", "labels")
                )
                size = [width, height, width, height]
                yield Raw(boxes / size, scores, self._class_of_label[labels])
