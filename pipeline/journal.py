"""The `--out` file, and the record beside it that lets an interrupted job go on."""

import fcntl
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal, TypeVar
from uuid import uuid4

from pydantic import BaseModel, Field, ValidationError

from tinywatch.model.errors import TinywatchError, UsageError
from tinywatch.pipeline.events import DetectionsEvent, json_lines
from tinywatch.pipeline.store import Position

MAX_LINE_BYTES = 1 << 20
OPENINGS = (
    b'{"type":"detections",',
    b'{"version":',
    b'{"stream":',
    b'{"type":"object.',
    b'{"type":"zone.',
    b'{"type":"line.',
)

Line = TypeVar("Line", bound=BaseModel)


class Header(BaseModel):
    version: Literal[1] = 1
    job: str = Field(default_factory=lambda: uuid4().hex)
    settings: dict[str, str]
    """Whatever changes the events, by the name of its option."""


class Entry(BaseModel):
    stream: str
    source: str
    size_bytes: int = 0
    finished_at_seq: int | None = None


class Journal:
    """Both files are JSON lines, only appended to, so a crash tears at most the last line."""

    def __init__(self, path: Path, header: Header, *, resume: bool) -> None:
        self._path = path
        self.header = header
        self.entries: dict[str, Entry] = {}
        """By source."""
        self.positions: dict[str, Position] = {}
        """By stream."""
        if path.exists() and not path.is_file():
            raise UsageError(f"--out needs a file, and {path} is not one")
        with writing(path), ExitStack() as files:
            self._events = files.enter_context(path.open("a+b"))
            try:
                fcntl.flock(self._events, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(f"another run is writing {path}") from None
            if self._events.tell() and not resume:
                raise UsageError(f"{path} exists: add --resume to continue it, or remove it")
            self._read_events()
            record = path.with_name(f".{path.name}.job")
            self._record = files.enter_context(record.open("a+b"))
            if not self.positions:
                self._record.truncate(0)
            if not self._read_record():
                if self.positions:
                    record.unlink()
                    raise UsageError(
                        f"cannot resume {path} without {record}, which has its settings"
                    )
                self._append(self._record, header)
            self._files = files.pop_all()

    def close(self, *, discard: bool = False) -> None:
        with suppress(OSError), self._files:  # all was flushed, or its failure has been reported
            for file in (self._events, self._record) if discard else ():
                Path(file.name).unlink()

    def events(self) -> Iterator[DetectionsEvent]:
        """Those of earlier runs."""
        self._events.seek(0)
        return read_lines(self._events, DetectionsEvent)

    def write(self, events: Sequence[DetectionsEvent]) -> None:
        self._append(self._events, *events)

    def note(self, entry: Entry) -> None:
        self._append(self._record, entry)

    def _read_events(self) -> None:
        """Finds each stream's position."""
        for event in self.events():
            if event.seq != self.positions.get(event.stream, Position()).seq:
                raise UsageError(f"{self._path} lacks or repeats events of {event.stream}")
            self.positions[event.stream] = Position.after(event)

    def _read_record(self) -> bool:
        self._record.seek(0)
        earlier = next(read_lines(self._record, Header), None)
        if earlier is None:
            return False
        for option, value in earlier.settings.items():
            if self.header.settings.get(option) != value:
                raise UsageError(f"{self._path} was made with another {option}")
        self.header = earlier
        self.entries = {entry.source: entry for entry in read_lines(self._record, Entry)}
        return True

    def _append(self, file: BinaryIO, *lines: BaseModel) -> None:
        with writing(self._path):
            append_lines(file, lines)


@contextmanager
def writing(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TinywatchError(f"cannot write {path}: {error.strerror}") from None


def append_lines(file: BinaryIO, lines: Iterable[BaseModel]) -> None:
    """All or none, so that a full disk tears no line. The file is open for appending."""
    size = os.fstat(file.fileno()).st_size
    try:
        # With a buffer of its own, which takes what was not written away with it.
        with open(file.fileno(), "ab", closefd=False) as end:
            end.write(json_lines(lines))
    except OSError:
        os.ftruncate(file.fileno(), size)
        raise


def read_lines(file: BinaryIO, kind: type[Line]) -> Iterator[Line]:
    """Reads on from where the file is, and cuts off a torn last line."""
    while line := file.readline(MAX_LINE_BYTES):
        if not line.strip():
            continue
        if _is_torn(line):
            file.truncate(file.tell() - len(line))
            file.seek(0, os.SEEK_END)
            return
        try:
            yield kind.model_validate_json(line if line.endswith(b"\n") else b"")
        except ValidationError as error:
            if any(one["loc"] == ("version",) for one in error.errors()):
                raise UsageError(f"{file.name} has the format of a later tinywatch") from None
            raise UsageError(f"{file.name} is not as `detect` wrote it") from None


def _is_torn(line: bytes) -> bool:
    """Only the start of a line of ours is cut off, never the end of some other file."""
    unfinished = not line.endswith(b"\n") and len(line) < MAX_LINE_BYTES
    return unfinished and any(opening.startswith(line[: len(opening)]) for opening in OPENINGS)
