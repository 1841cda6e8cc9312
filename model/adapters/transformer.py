"""Any object detector of transformers, with its own image processor before and after it."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
import transformers

from tinywatch.model.adapters import hub
from tinywatch.model.adapters.adapter import Adapter, Raw
from tinywatch.model.adapters.precision import BATCH, speed_up
from tinywatch.model.arrays import Picture
from tinywatch.model.engine import Device
from tinywatch.model.errors import TinywatchError, last_line
from tinywatch.model.memory import is_out_of_memory
from tinywatch.model.saved import Foreign

SAFE: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
PROBE = np.zeros((64, 256, 3), np.uint8)  # narrow, so that a processor makes little of it


class TransformerEngine(Adapter):
    def __init__(self, model: Foreign, device: Device) -> None:
        super().__init__(model)
        self._device = device
        self._class_of_label = np.array([*model.settings["class_of_label"], -1])
        folder = hub.fetch(model.settings["place"], model.settings["revision"])
        hub.read_config(folder / hub.CONFIG)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            self._processor = transformers.AutoImageProcessor.from_pretrained(folder, **SAFE)
            self._network, loaded = transformers.AutoModelForObjectDetection.from_pretrained(
                folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **SAFE
            )
            if loaded["missing_keys"]:
                raise ValueError(f"its weights lack {min(loaded['missing_keys'])}")
            self.description = speed_up(self._network, lambda: self._forward([PROBE]), device)
        except TinywatchError:
            raise
        except Exception as error:  # its errors have no common base
            if is_out_of_memory(error):
                raise
            cause = last_line(str(error).strip().partition("\n")[0])
            if "custom code" in cause:
                cause = "it needs code of its own, and none is run"
            raise TinywatchError(f"transformers cannot run the model: {cause}") from None

    def _run(self, pictures: Sequence[Picture], min_score: float, iou: float) -> Iterator[Raw]:
        # Pictures of different shapes would be padded, which changes their boxes.
        for (height, width, _), group in groupby(pictures, np.shape):
            alike, step = list(group), BATCH[self._device]
            for batch in (alike[start : start + step] for start in range(0, len(alike), step)):
                for one in self._processor.post_process_object_detection(
                    self._forward(batch), min_score, [(height, width)] * len(batch)
                ):
                    boxes, scores, labels = (
                        one[key].cpu().numpy() for key in ("boxes", "scores", "labels")
                    )
                    class_ids = self._class_of_label.take(labels, mode="clip")
                    yield Raw(boxes / [width, height, width, height], scores, class_ids)

    @torch.no_grad()
    def _forward(self, pictures: Sequence[Picture]) -> Any:
        images = [torch.tensor(one, device=self._device).permute(2, 0, 1) for one in pictures]
        inputs = self._processor(images, return_tensors="pt", input_data_format="channels_first")
        return self._network(**inputs.to(self._device))
