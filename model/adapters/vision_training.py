"""Training torchvision's detectors, with their own losses, in tinywatch's loop."""

import torch
from torch import Tensor, nn

from tinywatch.model.adapters import vision
from tinywatch.model.adapters.vision_names import SSD300
from tinywatch.model.boxes import area
from tinywatch.model.dataset import BACKGROUND
from tinywatch.model.network import weights_of
from tinywatch.model.saved import Foreign
from tinywatch.model.spec import Spec

LEARNING_RATE = 1e-3
FINE_TUNING_RATE = 2e-4
# VGG has no BatchNorm to steady it.
RATES = {SSD300: FINE_TUNING_RATE}


class VisionObjective:
    """These networks know no ignored boxes, and take them for background."""

    def __init__(self, spec: Spec, earlier: Foreign | None) -> None:
        self.network: nn.Module = vision.build(spec.arch, len(spec.classes) + 1, spec.input_size)
        self._size = spec.input_size
        self._rate = FINE_TUNING_RATE if earlier else RATES.get(spec.arch, LEARNING_RATE)
        if earlier:
            self._carry_over(spec, earlier)

    def rate(self, weight_name: str) -> float:
        return self._rate

    def targets(self, boxes_xyxy: Tensor, labels: Tensor) -> list[dict[str, Tensor]]:
        boxes = boxes_xyxy * boxes_xyxy.new_tensor([*self._size, *self._size])
        real = (labels > BACKGROUND) & (area(boxes) >= 1)
        rows = zip(boxes, labels, real, strict=True)
        return [{"boxes": own[kept], "labels": names[kept]} for own, names, kept in rows]

    def losses(self, pictures: Tensor, targets: list[dict[str, Tensor]]) -> tuple[Tensor, int]:
        parts = self.network(list(pictures), targets)
        kinds = ([one for name, one in parts.items() if ("reg" in name) == n] for n in (0, 1))
        return torch.stack([torch.stack(losses).sum() for losses in kinds]).float(), 1

    def _carry_over(self, spec: Spec, earlier: Foreign) -> None:
        """All weights if the classes are the same, and else all but those that predict them."""
        # Loading also renames the weights of an older torchvision.
        state = vision.restore(earlier, spec.input_size).state_dict()
        if earlier.classes != spec.classes:
            heads = ("head.classification_head.", "roi_heads.box_predictor.")
            state = {name: one for name, one in state.items() if not name.startswith(heads)}
        self.network.load_state_dict(state, strict=False)


def to_model(spec: Spec, network: nn.Module) -> Foreign:
    labels = list(range(-1, len(spec.classes)))
    return vision.assemble(spec.arch, spec.classes, labels, weights_of(network), spec.input_size)
