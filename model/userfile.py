"""Users' files: which kind they are, their text, and writing one safely."""

import csv
import errno
import hashlib
import io
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tinywatch.model.errors import TinywatchError, UsageError, show_path

MAX_FILE_MB = 4
IDENTIFYING_BYTES = 64 << 10
SEPARATORS = ",;\t|"
MAX_TITLE_ROWS = 50
PICTURE_SUFFIXES = re.compile(r"\.(avif|bmp|gif|jfif|jpe?g|p[gp]m|png|tiff?|webp)", re.IGNORECASE)
VIDEO_SUFFIXES = re.compile(
    r"\.(3g[2p]|asf|avi|dav|f[4l]v|h?26[45]|hevc|m2ts|m4v|mjpe?g|mkv|mov|mp4|mpe?g|mts|mxf|ogv|ts"
    r"|vob|webm|wmv|y4m)",
    re.IGNORECASE,
)


def read_bytes(path: Path, limit_mb: int) -> bytes:
    """Raises OSError, also for a file past the limit."""
    with path.open("rb") as file:
        size, limit = os.fstat(file.fileno()).st_size, limit_mb << 20
        # `read` sets aside all that it is asked for, so only a pipe is read up to the limit.
        if size <= limit and len(content := file.read(-1 if size else limit + 1)) <= limit:
            return content
    raise OSError(errno.EFBIG, f"it is larger than the limit of {limit_mb} MB")


def read_text(path: Path, limit_mb: int = MAX_FILE_MB) -> str:
    """Raises UsageError, which names the file."""
    try:
        return read_bytes(path, limit_mb).decode("utf-8-sig")
    except OSError as error:
        cause = str(error.strerror)
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text; save it as UTF-8"
    raise UsageError(f"cannot read {show_path(path)}: {cause}")


def write_whole(path: Path, content: bytes) -> None:
    """Writes the whole file or none of it. Raises TinywatchError."""
    partial = path.parent / f".{secrets.token_hex(8)}.part"  # its own name may be as long as any
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise TinywatchError(f"cannot write {show_path(path)}: {error.strerror}") from None
    finally:
        with suppress(OSError):  # a read-only disk refuses even if there is no such file
            partial.unlink()


def identity(path: Path, salt: bytes = b"") -> str:
    """Tells a video from others by how it starts, wherever it is moved."""
    digest = hashlib.sha256(salt)
    if path.stat().st_size:  # or it may be a pipe
        with path.open("rb") as file:
            digest.update(file.read(IDENTIFYING_BYTES))
    return digest.hexdigest()[:32]


def csv_rows(text: str, separator: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row's line and cells. Raises UsageError with the line."""
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise UsageError(f"line {reader.line_num}: its quotes do not pair up ({error})") from None
