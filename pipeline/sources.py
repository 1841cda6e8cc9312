"""What users name as a source: files, folders and URLs. URLs hold secrets, so they stay hidden."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Self, TypeAlias
from urllib.parse import quote

from tinywatch.model.errors import TinywatchError, UsageError, show_path
from tinywatch.model.userfile import VIDEO_SUFFIXES

PathLike: TypeAlias = str | os.PathLike[str]

SCHEMES = ("rtsp", "rtsps", "http", "https")
MAX_NAME_LENGTH = 64
MAX_PORT = 65_535
MAX_LOCATION_LENGTH = 4096  # FFmpeg cuts a longer URL, and Linux opens no longer path
URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]{0,30})://(.*)", re.DOTALL)
HOST_AND_PORT = re.compile(r"([\w.-]+|\[[0-9A-Za-z:.%]+\])(:[0-9]{1,5})?(?=[/?#]|$)")


@dataclass(frozen=True)
class Source:
    location: str = field(repr=False)
    """An absolute path, or a URL with its secrets. For FFmpeg alone."""
    shown: str
    """Safe for messages: the path as given, or a URL's scheme, host and port."""
    name: str
    """A valid stream name."""
    scheme: str = "file"
    confined: bool = False
    """Whether it was named over HTTP, and so has to keep within `fence.py`'s bounds."""

    @property
    def host(self) -> str:
        return re.sub(r":\d+$", "", self.shown.partition("://")[2]).strip("[]")

    @property
    def is_url(self) -> bool:
        return self.scheme != "file"

    @classmethod
    def parse(cls, given: PathLike, *, confined: bool = False) -> Self:
        """Raises UsageError, without repeating it, for a URL that cannot be read."""
        text = os.fspath(given)
        if not (url := URL.fullmatch(text.strip())):
            location, shown = _checked(str(Path(text).absolute())), show_path(text)
            return cls(location, shown, mend_name(Path(shown).stem), confined=confined)
        scheme = url[1].lower()
        if scheme not in SCHEMES:
            raise UsageError(f"a URL starts with one of {', '.join(SCHEMES)}, not {scheme}")
        login, at, rest = _checked(url[2]).rpartition("@")
        if is_no_login(login) or not (host := HOST_AND_PORT.match(rest)):
            raise UsageError(
                f"cannot tell the host in a URL: write it as {scheme}://user:password@host:port/path,"
                " with %2F for a / in the password and %40 for an @ in the path or query"
            )
        if int((host[2] or ":0")[1:]) > MAX_PORT:
            raise UsageError(f"a URL's port is {MAX_PORT} at most")
        login = re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", quote(os.fsencode(login), safe=":%"))
        login += ":" * (bool(login) and ":" not in login)  # FFmpeg sends no user without it
        rest = re.sub(r"[\1- ]", lambda blank: quote(blank[0]), rest)  # it would end the request
        location = _checked(f"{scheme}://{login}{at}{rest}")
        return cls(location, f"{scheme}://{host[0]}", mend_name(host[1]), scheme, confined)


def is_no_login(before_at: str) -> bool:
    """After a slash or a query's =, what follows an @ is no host, and may be part of a password."""
    return "/" in before_at or "=" in before_at.partition("?")[2]


def _checked(location: str) -> str:
    if len(location) > MAX_LOCATION_LENGTH:
        raise UsageError(f"a path or URL is past the limit of {MAX_LOCATION_LENGTH} characters")
    if "\0" in location:
        raise UsageError("a path or URL cannot hold a NUL")
    return location


def expand(given: PathLike) -> list[Source]:
    """The source itself, or a folder's video files in order, those of its subfolders too.

    A subfolder that cannot be read is listed as a source, to fail on its own.
    """
    source = Source.parse(given)
    if source.is_url or not os.path.isdir(given):  # noqa: PTH112, as Path("") is a folder
        return [source]
    paths: list[Path] = []
    refusals: list[OSError] = []
    for parent, folders, files in os.walk(given, onerror=refusals.append):
        folders[:] = [name for name in folders if name[0] != "." and name != "lost+found"]
        shown = (Path(parent, name) for name in files if name[0] != ".")
        paths += [path for path in shown if VIDEO_SUFFIXES.fullmatch(path.suffix)]
    paths += [Path(refusal.filename) for refusal in refusals]
    if not paths:
        raise TinywatchError("the folder holds no video files")
    return [Source.parse(path) for path in sorted(paths)]


def mend_name(text: str) -> str:
    """1 to 64 letters of any script, digits, `.`, `_` and `-`."""
    kept = "".join(
        char if char in "._-" or unicodedata.category(char)[0] in "LMN" else " "
        for char in _normalized(text)
    )
    name = "-".join(kept.split())[:MAX_NAME_LENGTH]
    return "stream" if name in ("", ".", "..") else name  # those two cannot stand in a URL


def check_name(text: str, of: str = "stream") -> str:
    """Returns it in one Unicode form. Raises UsageError if it would have to be mended."""
    name = _normalized(text)
    if mend_name(name) != name:
        # A URL in the name's place is not repeated.
        example = "" if ":" in name else f", such as {mend_name(name)}"
        raise UsageError(
            f"a {of}'s name is 1 to {MAX_NAME_LENGTH} letters, digits, '.', '_' and '-'{example}"
        )
    return name


def _normalized(text: str) -> str:
    """Only its start, as the time grows with the square of a run of accents."""
    return unicodedata.normalize("NFC", text[:MAX_LOCATION_LENGTH])


def name_variants(name: str) -> Iterator[str]:
    """`gate`, `gate-2`, `gate-3` and so on, for finding one that is free."""
    yield name
    for number in count(2):
        suffix = f"-{number}"
        yield name[: MAX_NAME_LENGTH - len(suffix)] + suffix


class Names:
    """Hands out each stream name once."""

    def __init__(self) -> None:
        self.taken: set[str] = set()
        self._variants: dict[str, Iterator[str]] = {}

    def take(self, wanted: str) -> str:
        variants = self._variants.setdefault(wanted, name_variants(wanted))
        name = next(name for name in variants if name not in self.taken)
        self.taken.add(name)
        return name
