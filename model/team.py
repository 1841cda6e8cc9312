"""The workers that train one network together."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1
    add_up: Callable[[Tensor], object] = lambda _: None
    """Replaces a tensor with the sum of every worker's. All call it at the same point."""
