"""What users write for a model: a file, `hf:ORG/NAME`, `torchvision:NAME`, or nothing."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from tinywatch.model.errors import TinywatchError, UsageError, show_path
from tinywatch.model.userfile import read_bytes

if TYPE_CHECKING:
    from tinywatch.model.saved import AnyModel

HUB, TORCHVISION = "hf:", "torchvision:"
GENERAL = f"{HUB}facebook/detr-resnet-50"
PICKLES = b"PK", b"\x80"
SLOW_MODEL_BYTES = 1500 << 20  # what a process takes that runs it


def is_published(reference: str) -> bool:
    return reference.startswith((HUB, TORCHVISION))


def short_name(reference: str | os.PathLike[str] | None) -> str:
    text = os.fspath(GENERAL if reference is None else reference)
    return Path(text.partition(":")[2] if is_published(text) else text).name


def open_model(reference: str | os.PathLike[str] | None = None) -> "AnyModel":
    """The general detector by default. Published weights are fetched once. Raises UsageError."""
    from tinywatch.model.saved import MAX_MODEL_MB, from_bytes

    text = os.fspath(GENERAL if reference is None else reference)
    try:
        if text.startswith(HUB):
            from tinywatch.model.adapters import hub

            return hub.describe(text.removeprefix(HUB))
        if text.startswith(TORCHVISION):
            from tinywatch.model.adapters import vision

            return vision.describe(text.removeprefix(TORCHVISION))
        suffix = Path(text).suffix.casefold()
        content = read_bytes(Path(text), MAX_MODEL_MB)
        if suffix == ".onnx":
            from tinywatch.model.adapters import yolo

            return yolo.describe(content)
        # One of ours starts with a length, which may look like anything, and then JSON.
        if suffix in (".pt", ".pth") and content.startswith(PICKLES) and content[8:9] != b"{":
            raise UsageError("it is a pickle, which can run code; export it as ONNX")
        return from_bytes(content)
    except (OSError, TinywatchError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise UsageError(f"cannot open the model {show_path(text)}: {cause}") from None
