"""A private folder for one run, which the next run clears if this one is killed."""

import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tinywatch.model.errors import TinywatchError

PREFIX = "tinywatch-"
MARKER = ".tinywatch-scratch"
# Ray puts sockets deep in the folder, whose paths end at 103 bytes and are parsed as URLs.
USABLE_PARENT = re.compile(r"[\w/.-]{1,16}", re.ASCII)
LEAST_FREE_MB = 8  # without room for its logs, Ray hangs


@contextmanager
def scratch_folder() -> Iterator[Path]:
    parent = Path(tempfile.gettempdir())
    if not USABLE_PARENT.fullmatch(str(parent)):
        parent = Path("/tmp")
    _clear_stale(parent)
    if shutil.disk_usage(parent).free < LEAST_FREE_MB << 20:
        raise TinywatchError(
            f"{parent} has under {LEAST_FREE_MB} MB free: make room, or set TMPDIR to a short path"
        )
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
