"""A private folder for one run, which the next run clears if this one is killed."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PREFIX = "tinywatch-"
MARKER = ".tinywatch-scratch"
MAX_PARENT_BYTES = 16  # Ray puts sockets deep in the folder, and their paths end at 103 bytes


@contextmanager
def scratch_folder() -> Iterator[Path]:
    parent = Path(tempfile.gettempdir())
    if len(bytes(parent)) > MAX_PARENT_BYTES:
        parent = Path("/tmp")
    _clear_stale(parent)
    folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
    with locked(folder):
        # Only now, or another start could take the folder for stale before it is locked.
        (folder / MARKER).touch()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _clear_stale(parent: Path) -> None:
    for folder in parent.glob(f"{PREFIX}*"):
        with suppress(OSError):  # in use, gone already, or another user's
            if folder.lstat().st_uid == os.getuid() and (folder / MARKER).is_file():
                with locked(folder):
                    shutil.rmtree(folder)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Raises BlockingIOError if another process has it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
