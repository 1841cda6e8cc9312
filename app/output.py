"""Results on stdout, and remarks on stderr."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import typer

STDOUT = 1


def say(line: str) -> None:
    print(line, file=sys.stderr)


@contextmanager
def in_foreground() -> Iterator[None]:
    """For a command that runs until Ctrl-C, and only logs."""
    for handler in logging.getLogger("tinywatch").handlers:
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    with suppress(KeyboardInterrupt):
        yield
    say("Stopped")


@contextmanager
def quiet_on_closed_pipe() -> Iterator[None]:
    """Ends the command with status 0 if its reader goes away."""
    try:
        yield
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), STDOUT)  # or exit flushes again
        raise typer.Exit from None
