"""What a detection job has to do: its streams, their names, and how far each has come."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tinywatch.model.errors import TinywatchError, UsageError
from tinywatch.model.userfile import identity
from tinywatch.pipeline.encoder import is_ours
from tinywatch.pipeline.journal import Journal
from tinywatch.pipeline.sources import Names, Source, expand
from tinywatch.pipeline.store import Position
from tinywatch.pipeline.stream import Settings


@dataclass(eq=False)
class Task:
    """One source of a job."""

    source: Source
    key: str
    """Tells the source from the job's others, in a later run too. Holds no secret."""
    name: str = ""
    position: Position = field(default_factory=Position)
    live: bool = False
    size_bytes: int = 0
    expected_frames: int | None = None
    frames: int = 0
    """Events delivered in this run."""
    detections: int = 0
    dropped: int = 0
    done: bool = False
    failure: str | None = None
    annotated: Path | None = None
    parts: tuple[Source, ...] = ()
    """The recordings that are joined."""
    settings: Settings = field(init=False, repr=False)
    claimed_seq: int = 0
    """The first that this run publishes."""

    @property
    def recordings(self) -> tuple[Source, ...]:
        return self.parts or (self.source,)

    def job(self, job: str) -> str:
        """What its stream in Redis belongs to."""
        return f"{job} {self.key}"


def list_tasks(given: Iterable[str | os.PathLike[str]], leave_out: Path | None) -> list[Task]:
    """A task for each file and URL. One that cannot be found has failed from the start.

    `leave_out` is the job's `--annotate`, whose videos of an earlier run are not footage.
    """
    tasks = []
    repeats: Counter[str] = Counter()
    for one in given:
        named = Source.parse(one)
        try:
            sources = expand(one)
        except TinywatchError as error:
            tasks.append(Task(named, "", failure=str(error)))
            continue
        for source in sources:
            if source != named and leave_out and _is_annotation(Path(source.location), leave_out):
                continue
            try:
                identity, size_bytes = _identify(source)
            except OSError as error:
                tasks.append(Task(source, "", failure=error.strerror))
                continue
            repeats[identity] += 1
            key = f"{identity}#{repeats[identity]}"
            tasks.append(Task(source, key, live=source.is_url, size_bytes=size_bytes))
    return tasks


def _identify(source: Source) -> tuple[str, int]:
    """An identity, and a size. A file stays itself when it moves or grows, not when replaced."""
    if source.is_url:
        # A slow hash, as a path or query can hold a password.
        place = os.fsencode(source.location.partition("://")[2].rpartition("@")[2])
        return hashlib.scrypt(place, salt=b"tinywatch", n=4096, r=8, p=1, dklen=8).hex(), 0
    path = Path(source.location)
    return identity(path, os.fsencode(path.name)), path.stat().st_size


def name_tasks(tasks: Sequence[Task], journal: Journal | None) -> Names:
    """Names the tasks after their sources, or as the journal did, and sets where each goes on."""
    names = Names()
    entries = journal.entries if journal else {}
    positions = journal.positions if journal else {}
    names.taken.update(entry.stream for entry in entries.values())
    for task in tasks:
        entry = entries.get(task.key)
        task.name = entry.stream if entry else names.take(task.source.name)
        task.position = positions.get(task.name, Position())
        task.claimed_seq = task.position.seq
        if entry and entry.size_bytes == task.size_bytes:
            task.done = entry.finished_at_seq == task.position.seq
    if strays := positions.keys() - names.taken:
        raise UsageError(
            f"cannot resume: the file holds events of {min(strays)}, whose source is not given"
        )
    return names


def annotation_path(annotate: Path, task: Task, tasks: Sequence[Task]) -> Path:
    """`annotate` itself for a job of one stream, else `OUT-STREAM.mp4`. Refuses to lose footage."""
    path = annotate.with_stem(f"{annotate.stem}-{task.name}") if len(tasks) > 1 else annotate
    if path.exists() and not (path.is_file() and (path.stat().st_size == 0 or is_ours(path))):
        raise UsageError(f"--annotate would replace {path}, which tinywatch did not write")
    return path.absolute()


def _is_annotation(path: Path, annotate: Path) -> bool:
    beside = path.parent.resolve() == annotate.parent.resolve()
    return beside and path.name.startswith(annotate.stem) and is_ours(path)


def share_done(tasks: Sequence[Task], frames: slice | None) -> float | None:
    """How much of the files' work is over, weighing each by its size. None without files."""
    done = total = 0.0
    for task in tasks:
        total += task.size_bytes
        if task.done or task.failure:
            done += task.size_bytes
        elif task.expected_frames:
            first, stop, _ = (frames or slice(None)).indices(task.expected_frames)
            share = (task.position.frame - first) / max(1, stop - first)
            done += task.size_bytes * min(1.0, max(0.0, share))
    return done / total if total else None
