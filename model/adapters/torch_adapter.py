"""What the adapters of PyTorch's detectors share: batches in, pixels' corners out."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from tinywatch.model.adapters.adapter import Adapter, Raw
from tinywatch.model.arrays import Picture
from tinywatch.model.engine import Device
from tinywatch.model.saved import Foreign

BATCH = {"cpu": 1, "cuda": 8}


class TorchAdapter(Adapter):
    def __init__(self, model: Foreign, device: Device) -> None:
        super().__init__(model)
        self._device = device

    def _run(self, pictures: Sequence[Picture], min_score: float, iou: float) -> Iterator[Raw]:
        # Pictures of different shapes would be padded, which changes their boxes.
        for (height, width, _), group in groupby(pictures, np.shape):
            alike, step = list(group), BATCH[self._device]
            for start in range(0, len(alike), step):
                with torch.no_grad():
                    found = self._find(self._images(alike[start : start + step]), min_score, iou)
                for one in found:
                    boxes, scores, labels = (
                        one[key].cpu().numpy() for key in ("boxes", "scores", "labels")
                    )
                    yield Raw(boxes / [width, height, width, height], scores, labels)

    def _images(self, pictures: Sequence[Picture]) -> list[Tensor]:
        return [torch.tensor(one, device=self._device).permute(2, 0, 1) for one in pictures]

    @abstractmethod
    def _find(self, images: list[Tensor], min_score: float, iou: float) -> list[dict[str, Tensor]]:
        """From (3, H, W) bytes of one size, to each one's `boxes` in pixels, `scores`, `labels`."""
