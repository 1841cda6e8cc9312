"""A training run's folder, on a disk or in S3: what the run is, its checkpoint and its losses."""

import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from tinywatch.model.errors import TinywatchError, UsageError, printable
from tinywatch.model.packed import MISSHAPEN
from tinywatch.model.userfile import write_whole

FORMAT_VERSION = 1
RECORD = "run.json"
CHECKPOINT = "checkpoint.safetensors"
TENSORBOARD = "tensorboard"


@dataclass(frozen=True)
class RunFolder:
    """Only a name, so that it travels. Its methods raise TinywatchError."""

    location: str

    @classmethod
    def of(cls, out: Path, storage: str | os.PathLike[str] | None) -> Self:
        parent, name = os.fspath(storage or out.parent), f"{out.name}.run"
        if "://" not in parent:
            return cls(os.path.abspath(Path(parent, name)))  # noqa: PTH100, as links differ by node
        if not re.fullmatch(r"s3://[^@?#/]+(/[^@?#]*)?", parent):
            raise UsageError(
                "--storage is a folder or s3://BUCKET/PATH. Keys and the server's address go in"
                " AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL"
            )
        return cls(f"{parent.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return printable(self.location)

    def read(self, name: str) -> bytes | None:
        with self._opened("read") as (s3, root), suppress(FileNotFoundError):
            if not s3:
                return Path(root, name).read_bytes()
            with s3.open_input_stream(f"{root}/{name}") as stream:
                return bytes(stream.read())
        return None

    def write(self, name: str, content: bytes) -> None:
        """The whole file or none of it."""
        with self._opened("write") as (s3, root):
            if s3:
                with s3.open_output_stream(f"{root}/{name}") as stream:
                    stream.write(content)
            else:
                Path(root, name).parent.mkdir(parents=True, exist_ok=True)
                write_whole(Path(root, name), content)

    def names(self) -> list[str]:
        with self._opened("read") as (s3, root):
            if not s3:
                return [path.name for path in Path(root).glob("*")]
            from pyarrow.fs import FileSelector

            found = s3.get_file_info(FileSelector(root, allow_not_found=True))
            return [one.base_name for one in found]

    def remove(self, name: str = "") -> None:
        """One file, or the whole folder."""
        with self._opened("delete in") as (s3, root):
            if name:
                (s3.delete_file if s3 else os.remove)(f"{root}/{name}")
            else:
                (s3.delete_dir if s3 else shutil.rmtree)(root)

    def check_writing(self) -> None:
        self.write(name := f"probe-{secrets.token_hex(8)}", b"")
        self.remove(name)

    def record(self) -> dict[str, Any] | None:
        """What the run was started with; None if there is no run. Raises UsageError."""
        if (content := self.read(RECORD)) is None:
            if self.names():
                raise UsageError(f"{self} is in the way, and is no training run: move it")
            return None
        try:
            record: dict[str, Any] = json.loads(content)
            version = int(record["format_version"])
            if version == FORMAT_VERSION and not isinstance(record["settings"], dict):
                raise ValueError
        except MISSHAPEN:
            raise UsageError(f"{self}/{RECORD} is damaged: delete the folder") from None
        if version != FORMAT_VERSION:
            raise UsageError(
                f"{self} has format version {version}; this tinywatch reads {FORMAT_VERSION}"
            )
        return record

    def keep_record(self, record: dict[str, Any]) -> None:
        self.write(RECORD, json.dumps(record | {"format_version": FORMAT_VERSION}).encode())

    @contextmanager
    def _opened(self, verb: str) -> Iterator[tuple[Any, str]]:
        """S3, or None for a disk: pyarrow takes no path that is not UTF-8."""
        try:
            root = self.location.removeprefix("s3://")
            yield None if root == self.location else _s3(), root
        except (OSError, ValueError) as error:
            cause = str(getattr(error, "strerror", None) or error).rpartition("AWS Error ")[2]
            raise TinywatchError(f"cannot {verb} {self}: {printable(cause)}") from None


@cache
def _s3() -> Any:
    # Without keys or a region, Amazon's library would ask the cloud's metadata address.
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    from pyarrow import fs

    return fs.S3FileSystem(endpoint_override=os.environ.get("AWS_ENDPOINT_URL"))
