"""The errors that users see. Their message is one line that names the cause."""

import os
import re


class TinywatchError(Exception):
    """Something failed for a reason that the message gives. Commands exit with 1."""


class UsageError(TinywatchError):
    """The request itself is wrong, and nothing was done. Commands exit with 2."""


class NotFoundError(UsageError):
    """There is no stream, model or node of that name."""


class ConflictError(UsageError):
    """The name is taken."""


def show_path(path: str | os.PathLike[str]) -> str:
    """For a message. What is no file may be a camera's URL, mistyped or in the wrong place."""
    text = os.fspath(path)
    if re.search("[:?=]", text) and not os.path.lexists(text):
        login, at, rest = text.rpartition("@")
        # After a query's = the @ may lie within a password, and then no part is safe.
        text = "…" if "=" in login else "…@" * bool(at) + re.sub(r"[?=&].*", "…", rest, flags=re.S)
    return printable(text)


def path_text(path: str | os.PathLike[str] | None) -> str | None:
    """For JSON, which cannot hold a name that is not UTF-8."""
    return None if path is None else os.fsencode(path).decode(errors="replace")


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else "?" for char in text)


def last_line(output: str) -> str:
    """Of another program, for a message."""
    return printable(output.strip().rpartition("\n")[2].strip())
