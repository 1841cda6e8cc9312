"""Making one task of consecutive recordings."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from tinywatch.model.errors import TinywatchError, UsageError
from tinywatch.pipeline.filmed import is_pattern
from tinywatch.pipeline.plan import Task, list_tasks
from tinywatch.pipeline.sources import PathLike, Source, mend_name
from tinywatch.pipeline.stream import Settings
from tinywatch.pipeline.timeline import start_of
from tinywatch.pipeline.video import Video


def list_joined(given: Sequence[PathLike], leave_out: Path | None) -> list[Task]:
    """A task for each folder, and one for all other files. Those not found fail on their own."""
    if any(Source.parse(one).is_url for one in given):
        raise UsageError("--join is for files and folders")
    folders = [one for one in dict.fromkeys(given) if Path(one).is_dir()]
    groups = [[one for one in given if one not in folders], *([one] for one in folders)]
    tasks = []
    for group in groups:
        listed = list_tasks(group, leave_out)
        tasks += [one for one in listed if one.failure]
        if parts := [one for one in listed if not one.failure]:
            source = Source.parse(group[0]) if group[0] in folders else parts[0].source
            if group[0] in folders:
                source = replace(source, name=mend_name(Path(group[0]).resolve().name))
            key = hashlib.sha256(repr(sorted(one.key for one in parts)).encode()).hexdigest()[:32]
            size_bytes = sum(one.size_bytes for one in parts)
            sources = tuple(one.source for one in parts)
            tasks.append(Task(source, key, size_bytes=size_bytes, parts=sources))
    return tasks


def put_in_order(task: Task, settings: Settings) -> None:
    """By when they were filmed. Else as given, but with `part2` before `part10`."""
    parts = [*task.parts]
    if parts == sorted(parts, key=lambda one: Path(one.location)):
        parts.sort(key=_with_numbers)
    starts: dict[Source, datetime | None] = {}
    frames = 0
    for part in parts:
        with suppress(TinywatchError), Video(part) as video:  # its reader will tell the cause
            frames += video.expected_frames or 0
            starts[part] = start_of(part, video, settings)
    dated = {part: start for part, start in starts.items() if start}
    if len(dated) == len(starts) and (not settings.start or is_pattern(settings.start)):
        parts = [*sorted(dated, key=dated.__getitem__), *(one for one in parts if one not in dated)]
    task.parts, task.expected_frames = tuple(parts), frames or None


def _with_numbers(source: Source) -> list[str]:
    return [
        part.zfill(32) if part.isdigit() else part for part in re.split(r"(\d+)", source.location)
    ]
