"""Any object detector of transformers, with its own image processor before and after it."""

from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from tinywatch.model.adapters import hub
from tinywatch.model.adapters.precision import speed_up
from tinywatch.model.adapters.torch_adapter import TorchAdapter
from tinywatch.model.engine import Device
from tinywatch.model.errors import TinywatchError, last_line
from tinywatch.model.memory import is_out_of_memory
from tinywatch.model.saved import Foreign

SAFE: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
PROBE = np.zeros((64, 256, 3), np.uint8)  # narrow, so that a processor makes little of it


class TransformerEngine(TorchAdapter):
    def __init__(self, model: Foreign, device: Device) -> None:
        super().__init__(model, device)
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
            self.description = speed_up(
                self._network, lambda: self._forward(self._images([PROBE])), device
            )
        except TinywatchError:
            raise
        except Exception as error:  # its errors have no common base
            if is_out_of_memory(error):
                raise
            cause = last_line(str(error).strip().partition("\n")[0])[:300]
            if "custom code" in str(error):
                cause = "it needs code of its own, and none is run"
            raise TinywatchError(f"transformers cannot run the model: {cause}") from None

    def _find(self, images: list[Tensor], min_score: float, iou: float) -> list[dict[str, Tensor]]:
        outputs, sizes = self._forward(images), [tuple(one.shape[1:]) for one in images]
        return list(self._processor.post_process_object_detection(outputs, min_score, sizes))

    def _forward(self, images: list[Tensor]) -> Any:
        inputs = self._processor(images, return_tensors="pt", input_data_format="channels_first")
        return self._network(**inputs.to(self._device))
