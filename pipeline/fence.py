"""What a source may be when it comes over HTTP, from someone who has no account on the machine."""

import ipaddress
import os
import socket
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tinywatch.model.errors import TinywatchError, UsageError, show_path
from tinywatch.pipeline.sources import PathLike, Source, expand

# Two clouds' metadata services lie outside the link-local ranges.
REFUSED_NETWORKS = tuple(
    map(ipaddress.ip_network, ("169.254.0.0/16", "fe80::/10", "fd00:ec2::/32", "100.100.100.200"))
)
LINK_LOCAL = "its address is link-local, which only the command line and the configuration accept"


def is_refused(address: str) -> bool:
    parsed = ipaddress.ip_address(address.partition("%")[0])
    parsed = getattr(parsed, "ipv4_mapped", None) or parsed
    return any(parsed in network for network in REFUSED_NETWORKS)


def check_host(source: Source, *, look_up: bool) -> None:
    """Raises UsageError for a link-local address, however it is written, and OSError for a name.

    With `look_up`, a name stands for all of its addresses.
    """
    flags = 0 if look_up else socket.AI_NUMERICHOST
    found = socket.getaddrinfo(source.host.partition("%")[0].encode(), None, flags=flags)
    if any(is_refused(str(address[0])) for *_, address in found):
        raise UsageError(LINK_LOCAL)


@dataclass(frozen=True)
class Fence:
    folders: tuple[Path, ...] = ()
    """The only ones whose files are read. They have no links in their paths."""

    @classmethod
    def around(cls, folders: Iterable[PathLike]) -> Self:
        resolved = tuple(Path(os.path.realpath(os.path.expanduser(one))) for one in folders)  # noqa: PTH111
        for folder in resolved:
            if not os.path.isdir(folder):  # noqa: PTH112, as it never raises
                raise UsageError(f"there is no folder {show_path(folder)} for media")
        return cls(resolved)

    def admit(self, given: str) -> str:
        """A URL as it is, or a path with its links followed. Raises UsageError.

        A relative path starts from the first folder. The refusal is the same whether or not
        there is such a file.
        """
        if (source := Source.parse(given)).is_url:
            with suppress(OSError):  # a name: the worker looks it up, each time that it connects
                check_host(source, look_up=False)
            return given
        if not self.folders:
            raise UsageError(
                "a camera's URL starts with rtsp://, and files are read only under the folders"
                " that `tinywatch serve --media FOLDER` names"
            )
        if not (path := self._inside(self.folders[0] / given)):
            allowed = ", ".join(map(show_path, self.folders))
            raise UsageError(
                f"a camera's URL starts with rtsp://, and files must be under {allowed}"
            )
        return path

    def videos(self) -> list[str]:
        found = []
        for folder in self.folders:
            with suppress(TinywatchError):  # it holds none
                found += [one.location for one in expand(folder)]
        usable = (one for one in found if one.isprintable() and self._inside(Path(one)))
        return [*dict.fromkeys(usable)]

    def _inside(self, path: Path) -> str | None:
        real = os.path.realpath(path)
        return real if any(Path(real).is_relative_to(one) for one in self.folders) else None
