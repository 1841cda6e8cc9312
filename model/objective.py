"""What the training loop minimises: a network, its targets and its loss."""

from typing import Any, Protocol

import torch
from torch import Tensor, nn

from tinywatch.model.loss import Targets, make_targets, ssd_loss
from tinywatch.model.network import TinySSD, carry_over
from tinywatch.model.recipe import Recipe
from tinywatch.model.saved import AnyModel, Foreign, Model
from tinywatch.model.spec import ModelSpec

LEARNING_RATE = 5e-3
FINE_TUNING_RATE = 2e-3
BACKBONE_RATE = 1e-3


class Objective(Protocol):
    @property
    def network(self) -> nn.Module: ...

    def rate(self, weight_name: str) -> float:
        """The highest learning rate."""

    def targets(self, boxes_xyxy: Tensor, labels: Tensor) -> Any:
        """From (B, M, 4) padded boxes and their (B, M) labels."""

    def losses(self, pictures: Tensor, targets: Any) -> tuple[Tensor, int]:
        """(2,) sums, for classes and for boxes, and the count that they are to be divided by."""


class SsdObjective:
    def __init__(
        self, spec: ModelSpec, recipe: Recipe, device: torch.device, earlier: Model | None
    ) -> None:
        self.network = TinySSD(spec, pretrained=not earlier)
        if earlier:
            carry_over(self.network, spec, earlier)
        self._anchors = torch.from_numpy(spec.anchors_cxcywh(recipe.crop)).to(device)
        self._mining = recipe.mining
        self._rate = FINE_TUNING_RATE if earlier else LEARNING_RATE
        maps = spec.layout.backbone.maps if spec.layout.backbone else 0
        self._pretrained = tuple(f"stages.{stage}." for stage in range(maps))

    def rate(self, weight_name: str) -> float:
        return BACKBONE_RATE if weight_name.startswith(self._pretrained) else self._rate

    def targets(self, boxes_xyxy: Tensor, labels: Tensor) -> Targets:
        return make_targets(self._anchors, boxes_xyxy, labels)

    def losses(self, pictures: Tensor, targets: Targets) -> tuple[Tensor, int]:
        logits, offsets = self.network(pictures)
        with torch.autocast(pictures.device.type, enabled=False):
            sums = ssd_loss(logits.float(), offsets.float(), targets, mining=self._mining)
        return sums, len(targets.boxes_xyxy)


def objective_of(recipe: Recipe, device: torch.device, earlier: AnyModel | None) -> Objective:
    if isinstance(recipe.spec, ModelSpec):
        assert not isinstance(earlier, Foreign)
        return SsdObjective(recipe.spec, recipe, device, earlier)
    from tinywatch.model.adapters.vision_training import VisionObjective

    assert not isinstance(earlier, Model)
    return VisionObjective(recipe.spec, earlier)
