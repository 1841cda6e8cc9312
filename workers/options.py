"""Checks of arguments that several jobs take, made before any work starts."""

import os
from pathlib import Path

from tinywatch.model.errors import UsageError

DEVICES = ("auto", "cpu", "cuda")


def check_device(device: str) -> None:
    if device not in DEVICES:
        raise UsageError(f"--device is one of {', '.join(DEVICES)}, not {device!r}")


def check_frames(frames: slice | None) -> None:
    if frames is None:
        return
    first = frames.start or 0
    if (
        first < 0
        or frames.step not in (None, 1)
        or (frames.stop is not None and frames.stop <= first)
    ):
        raise UsageError("--frames A:B needs 0 ≤ A < B")


def check_writable(path: Path) -> None:
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise UsageError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path.parent, os.W_OK):
        raise UsageError(f"cannot write {path}: its folder is read-only")


def check_new(path: Path, *, overwrite: bool) -> None:
    check_writable(path)
    if path.exists() and not overwrite:
        raise UsageError(f"{path} exists: choose another --out, or add --overwrite")
