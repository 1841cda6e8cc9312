"""Reading a text file that a user wrote."""

from pathlib import Path

from tinywatch.model.errors import UsageError, show_path

MAX_FILE_MB = 4


def read_text(path: Path) -> str:
    """Raises UsageError, which names the file."""
    try:
        with path.open("rb") as file:
            content = file.read((MAX_FILE_MB << 20) + 1)
        if len(content) <= MAX_FILE_MB << 20:
            return content.decode("utf-8-sig")
        cause = f"it is larger than the limit of {MAX_FILE_MB} MB"
    except OSError as error:
        cause = str(error.strerror)
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text; save it as UTF-8"
    raise UsageError(f"cannot read {show_path(path)}: {cause}")
