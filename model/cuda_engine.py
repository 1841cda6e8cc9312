"""The CUDA engine: half precision, channels-last, CUDA graphs, and anchors sifted on the device."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from tinywatch.model.arrays import Picture
from tinywatch.model.decoding import Query, Sifted, sift
from tinywatch.model.engine import AnchorEngine
from tinywatch.model.errors import TinywatchError
from tinywatch.model.network import Folded, restore
from tinywatch.model.saved import Model

MAX_BATCH = 128
WARM_UP_RUNS = 3


@dataclass(frozen=True)
class _Recording:
    """A graph for one batch size, and the tensors that it reads and writes."""

    graph: torch.cuda.CUDAGraph
    pictures: Tensor
    logits: Tensor
    offsets: Tensor


@cache
def check_gpu() -> str:
    """Names the GPU. One that this PyTorch cannot drive fails at its first kernel, so runs one.

    Only until it has worked: later, a GPU that is short of memory is not a broken one.
    """
    if not torch.cuda.is_available():
        raise TinywatchError(f"PyTorch {torch.__version__} finds no CUDA device")
    try:
        probe = torch.ones(1, 1, 1, 1, device="cuda")
        torch.nn.functional.conv2d(probe, probe).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise TinywatchError(f"PyTorch {torch.__version__} cannot use the GPU: {cause}") from None
    return f"cuda ({torch.cuda.get_device_name()})"


class CudaEngine(AnchorEngine):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.description = f"{check_gpu()}, PyTorch, float16"
        self._network = Folded(restore(model.spec, model.weights))
        self._network.to("cuda", torch.float16, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._anchors = torch.from_numpy(model.spec.anchors_cxcywh()).cuda()
        self._min_scores = model.min_scores
        width, height = model.spec.input_size
        self._shape = height, width, 3
        self._recordings: dict[int, _Recording] = {}
        # One recording's outputs are read before another runs, so they can share memory.
        self._pool = torch.cuda.graph_pool_handle()
        self.detect([np.zeros(self._shape, np.uint8)], Query())  # records the first graph

    def sift(self, pictures: Sequence[Picture], query: Query) -> list[Sifted]:
        starts = range(0, len(pictures), MAX_BATCH)
        return [self._sift_batch(pictures[start : start + MAX_BATCH], query) for start in starts]

    def _sift_batch(self, pictures: Sequence[Picture], query: Query) -> Sifted:
        count = len(pictures)
        padded = 1 << (count - 1).bit_length()
        if padded not in self._recordings:
            self._recordings[padded] = self._record(padded)
        recording = self._recordings[padded]
        # PyTorch caches pinned memory, so all models share it.
        pinned = torch.empty(count, *self._shape, dtype=torch.uint8, pin_memory=True)
        np.stack(pictures, out=pinned.numpy())
        recording.pictures[:count].copy_(pinned, non_blocking=True)
        recording.graph.replay()
        outputs = recording.logits[:count], recording.offsets[:count]
        return sift(*outputs, self._anchors, query, self._min_scores)

    def _record(self, batch_size: int) -> _Recording:
        pictures = torch.zeros(batch_size, *self._shape, dtype=torch.uint8, device="cuda")
        side_stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        side_stream.wait_stream(torch.cuda.current_stream())
        # cuDNN has to choose its kernels before the recording, and off the default stream.
        with torch.cuda.stream(side_stream):
            for _ in range(WARM_UP_RUNS):
                self._network(pictures)
        torch.cuda.current_stream().wait_stream(side_stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self._pool):
            logits, offsets = self._network(pictures)
        return _Recording(graph, pictures, logits, offsets)
