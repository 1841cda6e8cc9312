"""Fetching torchvision's published weights. Its own download waits for ever on a silent server."""

import hashlib
import logging
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import torch

from tinywatch.model.errors import TinywatchError, last_line
from tinywatch.model.userfile import write_whole

log = logging.getLogger(__name__)

SILENCE_S = 30.0


def fetch_weights(url: str) -> Path:
    """Once, to where torchvision itself keeps them. Raises TinywatchError."""
    path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    try:
        if not path.exists():
            log.info("Fetching %s, once", url)
            path.parent.mkdir(parents=True, exist_ok=True)
            with urlopen(url, timeout=SILENCE_S) as reply:
                content = reply.read()
            if not hashlib.sha256(content).hexdigest().startswith(path.stem.rpartition("-")[2]):
                raise OSError("another file came")
            write_whole(path, content)
    except (OSError, HTTPException) as error:
        cause = last_line(str(error))
        raise TinywatchError(f"cannot fetch {url} ({cause}); put it in {path.parent}") from None
    return path
