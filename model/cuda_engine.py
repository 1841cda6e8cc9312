"""The CUDA engine: half precision, channels-last, CUDA graphs, and anchors sifted on the device."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tinywatch.model.arrays import Picture
from tinywatch.model.decoding import Query, Sifted, sift
from tinywatch.model.engine import AnchorEngine
from tinywatch.model.errors import TinywatchError
from tinywatch.model.network import Folded, restore
from tinywatch.model.saved import Model
from tinywatch.model.shortlist import shortlist, sift_listed

MAX_BATCH = 32
COPIED_AT_ONCE = 8
WARM_UP_RUNS = 3
_COPIERS = ThreadPoolExecutor(MAX_BATCH // COPIED_AT_ONCE - 1)


@dataclass(frozen=True)
class _Recording:
    """A graph for one batch size, and the tensors that it reads and writes."""

    graph: torch.cuda.CUDAGraph
    pictures: Tensor
    logits: Tensor
    offsets: Tensor
    listed: Tensor


@dataclass(frozen=True)
class _Begun:
    pictures: Sequence[Picture]
    listed: Tensor
    """In host memory, once it is `done`."""
    done: torch.cuda.Event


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
        # One picture leaves most of a GPU idle, so models run side by side, each on a stream.
        self._stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self.detect([np.zeros(self._shape, np.uint8)], Query())  # records the first graph

    def begin(self, pictures: Sequence[Picture], query: Query) -> Callable[[], list[Sifted]]:
        """While the GPU works on one batch, the next is gathered."""
        batches = [pictures[at : at + MAX_BATCH] for at in range(0, len(pictures), MAX_BATCH)]
        begun = [self._begin_batch(batch) for batch in batches]
        return lambda: [self._await_batch(one, query) for one in begun]

    def _begin_batch(self, pictures: Sequence[Picture]) -> _Begun:
        recording = self._recording_for(len(pictures))
        with torch.cuda.stream(self._stream):
            self._replay(recording, pictures)
            listed = recording.listed[: len(pictures)].to("cpu", non_blocking=True)
            return _Begun(pictures, listed, self._stream.record_event())

    def _await_batch(self, begun: _Begun, query: Query) -> Sifted:
        begun.done.synchronize()
        if sifted := sift_listed(begun.listed.numpy(), query, self._min_scores):
            return sifted
        # A crowd, or a low minimum score. Later batches have written over this one's outputs.
        self._stream.synchronize()
        recording = self._recording_for(count := len(begun.pictures))
        self._replay(recording, begun.pictures)
        outputs = recording.logits[:count], recording.offsets[:count]
        sifted = sift(*outputs, self._anchors, query, self._min_scores)
        torch.cuda.current_stream().synchronize()
        return sifted

    def _replay(self, recording: _Recording, pictures: Sequence[Picture]) -> None:
        # PyTorch caches pinned memory, so all models share it.
        pinned = torch.empty(len(pictures), *self._shape, dtype=torch.uint8, pin_memory=True)
        _gather(pictures, pinned.numpy())
        recording.pictures[: len(pictures)].copy_(pinned, non_blocking=True)
        recording.graph.replay()

    def _recording_for(self, count: int) -> _Recording:
        padded = 1 << (count - 1).bit_length()
        if padded not in self._recordings:
            self._recordings[padded] = self._record(padded)
        return self._recordings[padded]

    def _record(self, batch_size: int) -> _Recording:
        torch.cuda.synchronize()  # so that nothing is at work if memory runs out, and all is freed
        pictures = torch.zeros(batch_size, *self._shape, dtype=torch.uint8, device="cuda")
        self._stream.wait_stream(torch.cuda.current_stream())
        # cuDNN has to choose its kernels before the recording, and off the default stream.
        with torch.cuda.stream(self._stream):
            for _ in range(WARM_UP_RUNS):
                self._run(pictures)
        torch.cuda.current_stream().wait_stream(self._stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self._pool):
            outputs = self._run(pictures)
        return _Recording(graph, pictures, *outputs)

    def _run(self, pictures: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, offsets = self._network(pictures)
        return logits, offsets, shortlist(logits, offsets, self._anchors)


def _gather(pictures: Sequence[Picture], into: NDArray[np.uint8]) -> None:
    """One thread copies slower than the GPU computes."""

    def copy(start: int) -> None:
        part = slice(start, start + COPIED_AT_ONCE)
        np.stack(pictures[part], out=into[part])

    starts = range(0, len(pictures), COPIED_AT_ONCE)
    others = [_COPIERS.submit(copy, start) for start in starts[1:]]
    copy(0)
    for other in others:
        other.result()
