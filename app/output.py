"""Results on stdout, and remarks on stderr."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

STDOUT = 1


def say(line: str) -> None:
    print(line, file=sys.stderr)


@contextmanager
def quiet_on_closed_pipe() -> Iterator[None]:
    """Ends the command with status 0 if its reader goes away."""
    try:
        yield
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), STDOUT)  # or exit flushes again
        raise typer.Exit from None
