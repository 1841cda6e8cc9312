"""How many detectors are wanted, and which nodes are to have none."""

from collections.abc import Collection
from typing import Self

from pydantic import BaseModel

from tinywatch.model.errors import NotFoundError, TinywatchError, UsageError, show_path
from tinywatch.model.names import nearest
from tinywatch.pipeline import keys
from tinywatch.pipeline.store import FORMAT_VERSION, Store, read_record, redis_errors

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


@redis_errors()
def change_scale(
    store: Store, count: int | str | None, least: int | None, most: int | None, share: float | None
) -> Scale:
    """As `Scale.changed`, in Redis."""
    while True:
        stored = store.redis.get(keys.SCALE) or b""
        scale = read_record(Scale, stored or b"{}").changed(count, least, most, share)
        if (count, least, most, share) == (None,) * 4:
            return scale
        unchanged = stored.decode(), "GET", keys.SCALE
        if store.guarded([unchanged], [("SET", keys.SCALE, scale.model_dump_json())]):
            return scale


@redis_errors()
def set_drained(store: Store, node: str, drained: bool, nodes: Collection[str] | None) -> None:
    """`nodes` are those of the service, or None if it is not running."""
    names = {*(nodes or ()), *(name.decode() for name in store.redis.smembers(keys.DRAINED))}
    if node not in names and nodes is None:
        raise TinywatchError("the service is not running, so its nodes are not known")
    if node not in names:
        raise NotFoundError(
            f"there is no node {show_path(node)!r}; there is {nearest(node, sorted(names))}"
        )
    store.guarded([], [("SADD" if drained else "SREM", keys.DRAINED, node)])


def _checked(count: object) -> int:
    if type(count) is not int or not 0 <= count <= MAX_DETECTORS:
        raise UsageError(f"the number of detectors is auto, or from 0 to {MAX_DETECTORS:,}")
    return count
