"""One picture of a video file, made in a process of its own: a bad file can crash FFmpeg."""

import os
import subprocess
import sys
from functools import lru_cache

from tinywatch.model.errors import NotFoundError, TinywatchError, last_line
from tinywatch.pipeline.preview.viewing import SIDES_PX, PreviewSize
from tinywatch.pipeline.sources import Source

PATIENCE_S = 20.0
CHILD = "from tinywatch.pipeline.preview.seek import main; main()"


def file_picture(source: Source, share: float, size: PreviewSize) -> bytes:
    """A JPEG of the keyframe before that share of its length. Raises TinywatchError."""
    try:
        about = os.stat(source.location)  # noqa: PTH116
    except OSError as error:
        raise NotFoundError(
            f"cannot read {source.shown} on this machine: {error.strerror}"
        ) from None
    return _picture(source, (about.st_mtime_ns, about.st_size), share, SIDES_PX[size])


@lru_cache(128)
def _picture(source: Source, state: tuple[int, int], share: float, side_px: int) -> bytes:
    path = source.location if source.confined else os.path.realpath(source.location)
    command = [sys.executable, "-P", "-c", CHILD, path, str(share), str(side_px)]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE_S
        )
    except subprocess.TimeoutExpired:
        raise TinywatchError(f"{source.shown} gives no picture in {PATIENCE_S:.0f} s") from None
    if done.returncode:
        cause = last_line(done.stderr.decode(errors="replace")) or "it crashes FFmpeg"
        raise TinywatchError(f"{source.shown}: {cause}")
    return done.stdout
