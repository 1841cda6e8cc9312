"""Results on stdout, and remarks on stderr."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import typer

from tinywatch.model.errors import TinywatchError, UsageError

STDOUT = 1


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
        log.error("%s", error)
        raise typer.Exit(2 if isinstance(error, UsageError) else 1) from None
    log.info("Stopped")


@contextmanager
def quiet_on_closed_pipe() -> Iterator[None]:
    """Ends the command with status 0 if its reader goes away."""
    try:
        yield
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), STDOUT)  # or exit flushes again
        raise typer.Exit from None
