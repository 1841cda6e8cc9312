"""Lets geometry be written once for NumPy and PyTorch.

CPU detectors never import torch, and CUDA ones keep their boxes on the device.
"""

import sys
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
"""A NumPy array or a torch tensor. A function returns the kind that it was given."""

Picture: TypeAlias = NDArray[np.uint8]
"""RGB, (height, width, 3)."""


def namespace(array: Array) -> ModuleType:
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def to_numpy(array: Array) -> NDArray[Any]:
    return array if isinstance(array, np.ndarray) else np.asarray(array.cpu())


def runs(lengths: Array) -> Array:
    """Each index as often as its length says: [2, 0, 1] gives [0, 0, 2]."""
    if isinstance(lengths, np.ndarray):
        return np.repeat(np.arange(len(lengths)), lengths)
    return namespace(lengths).repeat_interleave(lengths)
