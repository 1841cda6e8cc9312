"""How many detectors are wanted."""

from typing import Self

from pydantic import BaseModel

from tinywatch.model.errors import UsageError
from tinywatch.pipeline.store import FORMAT_VERSION

MAX_DETECTORS = 10_000
LEAST_GPU_SHARE = 0.05


class Scale(BaseModel, frozen=True):
    """Without `min` and `max`, a detector for each free GPU, or else for each free core."""

    version: int = FORMAT_VERSION
    min: int | None = None
    max: int | None = None
    gpu_share: float = 1.0

    def __str__(self) -> str:
        count = f"{self.min} to {self.max}" if self.min != self.max else str(self.max)
        share = f", each with {self.gpu_share:g} of a GPU" * (self.gpu_share < 1)
        return ("auto" if self.max is None else count) + share

    def changed(
        self, count: int | str | None, least: int | None, most: int | None, share: float | None
    ) -> Self:
        """What is None stays as it is. Raises UsageError."""
        if count is not None and (least, most) != (None, None):
            raise UsageError("give a number of detectors, or --min and --max, not both")
        if share is not None and not LEAST_GPU_SHARE <= share <= 1:
            raise UsageError(f"--gpu-share must be from {LEAST_GPU_SHARE} to 1, not {share}")
        if count is not None:
            least = most = None if count == "auto" else _checked(count)
        elif (least, most) == (None, None):
            least, most = self.min, self.max
        else:
            was_least, was_most = (self.min, self.max) if self.min != self.max else (1, None)
            if most is None and was_most is None:
                raise UsageError("--min needs --max, which bounds what the cluster may rent")
            most = _checked(was_most if most is None else most)
            least = _checked(min(was_least or 0, most) if least is None else least)
            if least > most:
                raise UsageError(f"--min ({least}) must not be above --max ({most})")
        # Ray counts resources in ten-thousandths, and rounding up could leave room for one less.
        share = int((share or self.gpu_share) * 10_000 + 1e-6) / 10_000
        return self.model_copy(update={"min": least, "max": most, "gpu_share": share})


def _checked(count: object) -> int:
    if type(count) is not int or not 0 <= count <= MAX_DETECTORS:
        raise UsageError(f"the number of detectors is auto, or from 0 to {MAX_DETECTORS:,}")
    return count
