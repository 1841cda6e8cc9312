"""Mending an append-only file that Redis refuses because it has runs of zeros.

A full disk leaves one between two commands, as Redis takes a short write back and then writes on
behind it. A power cut can leave one at the end. Neither held anything that Redis had synced.
"""

import re
from pathlib import Path

from tinywatch.model.userfile import write_whole

HOLE = re.compile(rb"(?:\A|(?<=\r\n))\0++(?=\*[0-9]+\r\n\$)|(?<!\0)\0++\Z")


def close_holes(folder: Path) -> bool:
    """Of the stopped Redis that has its files in that folder. Returns whether there were any."""
    found = False
    for path in folder.glob("appendonlydir/*.incr.aof"):
        mended, holes = HOLE.subn(b"", path.read_bytes())
        if holes:
            write_whole(path, mended)
            path.chmod(0o600)
            found = True
    return found
