"""What models, checkpoints and gathered frames are kept in: safetensors, with a JSON manifest."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from tinywatch.model.errors import UsageError

Entries: TypeAlias = dict[str, NDArray[Any]]

MISSHAPEN = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)
"""What a value of the wrong kind raises, in code that takes it apart."""


def pack(version: int, manifest: dict[str, Any], entries: Entries) -> bytes:
    text = json.dumps({"format_version": version} | manifest)
    # safetensors writes an array's memory as it lies, which for channels-last is not in order.
    entries = {name: np.asarray(array, order="C") for name, array in entries.items()}
    entries["manifest"] = as_entry(text.encode())
    return safetensors.numpy.save(entries | {"checksum": np.array([_checksum(entries)], np.uint32)})


@contextmanager
def unpacked(content: bytes, version: int, refusal: str) -> Iterator[tuple[Any, Entries]]:
    """The manifest and the other entries.

    Raises UsageError(refusal) if the file is damaged, or the block stumbles over what it holds.
    """
    try:
        entries = safetensors.numpy.load(content)
        manifest = json.loads(entries["manifest"].tobytes())
        if (found := int(manifest["format_version"])) != version:
            raise UsageError(f"its format version is {found}, and this tinywatch reads {version}")
        if "checksum" in entries and entries.pop("checksum").tolist() != [_checksum(entries)]:
            raise ValueError
        del entries["manifest"]
        yield manifest, entries
    except (safetensors.SafetensorError, *MISSHAPEN):
        raise UsageError(refusal) from None


def as_entry(content: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(content, np.uint8)


def _checksum(entries: Entries) -> int:
    """safetensors has none, and a damaged weight would give wrong boxes without a word."""
    total = 0
    for name, array in sorted(entries.items()):
        total = zlib.crc32(f"{name}{array.dtype.str}{array.shape}".encode(), total)
        total = zlib.crc32(array.data, total)
    return total
