"""The `--events` file: each event of an object once, however often the job is resumed."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, BinaryIO

from tinywatch.pipeline.events import CLOSED_BY, ObjectEvent
from tinywatch.pipeline.journal import append_lines, read_lines, writing


class EventLog:
    def __init__(self, file: BinaryIO) -> None:
        """Raises UsageError if the file holds anything else."""
        self._file = file
        self._earlier: set[str] = set()
        self._open: dict[str, dict[str, ObjectEvent]] = defaultdict(dict)
        """For each stream, by the id that its second event will have."""
        file.seek(0)
        for event in read_lines(file, ObjectEvent):
            self._earlier.add(event.id)
            self._note(event)

    def write(self, events: Iterable[ObjectEvent]) -> None:
        new = (self._note(event) for event in events if event.id not in self._earlier)
        with writing(self._file.name):
            append_lines(self._file, filter(None, new))

    def close_pairs(self, stream: str, **changes: Any) -> None:
        self.write([one.closing(**changes) for one in reversed(self._open[stream].values())])

    def _note(self, event: ObjectEvent) -> ObjectEvent | None:
        """The second of a pair gets the first's evidence, or is None if that is not open."""
        if event.type in CLOSED_BY:
            self._open[event.stream][event.closing_id] = event
        elif event.type in CLOSED_BY.values():
            if not (first := self._open[event.stream].pop(event.id, None)):
                return None
            return event.model_copy(update={"snapshot": first.snapshot, "clip": first.clip})
        return event
