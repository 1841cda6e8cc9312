"""The `--out` file in another format than the journal's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tinywatch.pipeline.events import DetectionsEvent
from tinywatch.pipeline.journal import writing
from tinywatch.pipeline.reports.formats import FORMATS


class Table:
    """One that cannot be written whole is deleted, and `--resume` makes it anew."""

    def __init__(self, path: Path, format: str, classes: Sequence[str]) -> None:
        self._path = path
        with writing(path):
            self._file = path.open("wb")
        with self._whole():
            self._writer = FORMATS[format](self._file, classes)

    def write(self, events: Sequence[DetectionsEvent]) -> None:
        with self._whole():
            self._writer.write(events)

    def close(self) -> None:
        if not self._file.closed:
            with self._whole():
                self._writer.end()
                self._file.close()

    @contextmanager
    def _whole(self) -> Iterator[None]:
        with writing(self._path):
            try:
                yield
            except OSError:
                with suppress(OSError):
                    self._file.close()
                self._path.unlink(missing_ok=True)
                raise
