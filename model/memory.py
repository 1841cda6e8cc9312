"""Going on with smaller batches when a device runs out of memory."""

import math
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from tinywatch.model.errors import TinywatchError

GROW_AFTER_S = 300.0  # another program may have had the memory only for a while
# PyTorch, CUDA, cuDNN and cuBLAS each have their own error for it, all of them RuntimeErrors.
SIGNS = ("out of memory", "ALLOC_FAILED")

Item = TypeVar("Item")
Result = TypeVar("Result")


class DeviceFullError(TinywatchError):
    """Not even one picture fits."""


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in SIGNS)


class Halving:
    def __init__(
        self, release: Callable[[], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        """`release` lets go of all that can be loaded again."""
        self.limit: int | None = None
        self._release = release
        self._clock = clock
        self._grow_at_s = math.inf

    def run(self, work: Callable[[Sequence[Item]], Result], items: Sequence[Item]) -> list[Result]:
        """The results of `work` on consecutive parts of `items`, each as large as fits."""
        if self.limit and self.limit < len(items) and self._clock() >= self._grow_at_s:
            self._set(2 * self.limit)
        results, released = [], False
        while part := items[: self.limit]:
            try:
                results.append(work(part))
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if len(part) == 1 and released:
                    raise DeviceFullError("the GPU is out of memory, even for one frame") from None
            else:
                items, released = items[len(part) :], False
                continue
            self._release()  # only here, as the error holds on to the tensors of the attempt
            released = len(part) == 1
            self._set(max(1, len(part) // 2))
        return results

    def _set(self, limit: int) -> None:
        self.limit, self._grow_at_s = limit, self._clock() + GROW_AFTER_S
