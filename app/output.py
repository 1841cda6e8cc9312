"""Results on stdout, and remarks on stderr."""

import io
import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, TextIO

import typer

from tinywatch.model.errors import TinywatchError, UsageError, show_path


def say(line: str) -> None:
    print(line, file=sys.stderr)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time.replace("+00:00", "Z"), "level": record.levelname.lower()}
        about = {key: vars(record)[key] for key in ("stream", "event") if key in vars(record)}
        return json.dumps(line | {"message": record.getMessage()} | about)


@contextmanager
def in_foreground(log_format: str) -> Iterator[None]:
    """For a command that runs until Ctrl-C, and only logs."""
    text = logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S")
    if not (formatter := {"text": text, "json": JsonLines()}.get(log_format.lower())):
        raise UsageError("--log-format is text or json")
    log = logging.getLogger("tinywatch")
    for handler in log.handlers:
        handler.setFormatter(formatter)
    try:
        with suppress(KeyboardInterrupt):
            yield
    except (TinywatchError, OSError) as error:
        if formatter is text:
            raise
        line, status = explain(error)
        log.error("%s", line)
        raise typer.Exit(status) from None
    log.info("Stopped")


def explain(error: TinywatchError | OSError) -> tuple[str, int]:
    """Its line, and the exit status."""
    if isinstance(error, OSError) and error.strerror:
        return f"{show_path(str(error.filename))}: " * bool(error.filename) + error.strerror, 1
    return str(error), 2 if isinstance(error, UsageError) else 1


class _Results(io.BufferedWriter):
    """Above the buffer: below it, Ctrl-C could lose the count of a write, which would repeat."""

    def write(self, content: Any, /) -> int:
        with self._errors():
            return super().write(content)

    def flush(self) -> None:
        with self._errors():
            super().flush()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())  # or exit flushes again
            if isinstance(error, BrokenPipeError):
                raise SystemExit from None
            raise TinywatchError(f"cannot write to stdout: {error.strerror}") from None


class _Remarks(io.FileIO):
    def write(self, content: Any, /) -> int:
        with suppress(OSError):
            return super().write(content)
        return len(content)


def open_streams() -> None:
    """A command ends quietly when its results lose their reader, and goes on if its remarks do."""
    sys.stdout = _as_text(_Results(io.FileIO(_descriptor(sys.stdout), "w", closefd=False)))
    sys.stderr = _as_text(io.BufferedWriter(_Remarks(_descriptor(sys.stderr), "w", closefd=False)))


def _descriptor(stream: TextIO | None) -> int:
    """Python has None for one that was closed from the start."""
    return stream.fileno() if stream else os.open(os.devnull, os.O_WRONLY)


def _as_text(buffer: io.BufferedWriter) -> TextIO:
    return io.TextIOWrapper(buffer, errors="backslashreplace", line_buffering=True)
