"""The files that `detect` is asked to write, checked before any work starts."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tinywatch.model.errors import UsageError
from tinywatch.pipeline.plan import Task, annotation_path
from tinywatch.pipeline.reports.counts import HEADER
from tinywatch.pipeline.reports.formats import FORMATS
from tinywatch.pipeline.reports.reports import Wanted
from tinywatch.pipeline.sources import PathLike
from tinywatch.pipeline.watch.schedule import parse_duration_s
from tinywatch.workers.options import check_writable

DAY_S = 24 * 3600


@dataclass(frozen=True)
class Outputs:
    out: Path | None
    annotate: Path | None
    evidence: Path | None
    reports: Wanted

    @classmethod
    def checked(
        cls,
        *,
        out: PathLike | None,
        format: str | None,
        annotate: PathLike | None,
        counts: PathLike | None,
        every: str | float | None,
        events: PathLike | None,
        evidence: PathLike | None,
        resume: bool,
    ) -> Self:
        """Raises UsageError."""
        given = {"--out": out, "--annotate": annotate, "--counts": counts, "--events": events}
        paths = {option: Path(one) for option, one in given.items() if one is not None}
        out, annotate, counts, events = map(paths.get, given)
        format = (format or ("csv" if out and out.suffix.lower() == ".csv" else "jsonl")).lower()
        if format not in FORMATS:
            raise UsageError(f"--format is {', '.join(FORMATS)}, not {format!r}")
        if resume and out is None:
            raise UsageError("--resume continues the file that --out names")
        if resume and annotate:
            raise UsageError("--resume cannot continue a video: leave out --annotate")
        if annotate and annotate.suffix.lower() != ".mp4":
            raise UsageError(f"--annotate writes MP4, so its name must end in .mp4: {annotate}")
        for place, times in Counter(path.resolve() for path in paths.values()).items():
            if times > 1:
                same = [option for option, path in paths.items() if path.resolve() == place]
                raise UsageError(f"{' and '.join(sorted(same))} name the same file")
        for path in paths.values():
            check_writable(path)
        table = None if format == "jsonl" else out
        reports = Wanted(table, format, counts, _interval_s(every, counts), events, out is not None)
        outputs = cls(out, annotate, None if evidence is None else _folder(Path(evidence)), reports)
        outputs._check_nothing_is_lost(resume)
        return outputs

    @property
    def journal(self) -> Path | None:
        """Another format cannot be resumed, so the events are kept beside it until it is whole."""
        table = self.reports.table
        return table.with_name(f".{table.name}.jsonl") if table else self.out

    def check_for(self, tasks: Sequence[Task]) -> None:
        sound = [task for task in tasks if not task.failure]
        if self.reports.format == "mot" and len(sound) > 1:
            raise UsageError("MOT holds one sequence: give one source, or add --join")
        for task in sound:
            rules = task.settings.rules
            if rules.track is False and (self.reports.format == "mot" or self.reports.events):
                raise UsageError("--format mot and --events need tracking")
        if self.reports.counts and sound and not any(one.settings.rules.lines for one in sound):
            raise UsageError("--counts needs a --config with `lines:`")
        inputs = {Path(one.location).resolve() for task in sound for one in task.recordings}
        for task in tasks if self.annotate else ():
            assert self.annotate
            if (path := annotation_path(self.annotate, task, tasks)).resolve() in inputs:
                raise UsageError(f"--annotate would replace {path}, which is a source")

    def _check_nothing_is_lost(self, resume: bool) -> None:
        wanted, resumable = self.reports, bool(self.journal and self.journal.exists())
        for path in wanted.table, wanted.counts, wanted.events:
            if not (path and path.exists() and (path.stat().st_size or not path.is_file())):
                continue
            if not resumable:
                raise UsageError(f"{path} exists, and is not part of an unfinished run: remove it")
            if not resume:
                raise UsageError(f"{path} exists: add --resume to continue it, or remove it")
            if path == wanted.counts and not _starts_with(path, ",".join(HEADER)):
                raise UsageError(f"--counts would replace {path}, which holds no counts")


def _interval_s(every: str | float | None, counts: Path | None) -> float:
    if every is None:
        return Wanted.every_s
    if not counts:
        raise UsageError("--every is for --counts")
    every_s = parse_duration_s(every)
    if not every_s or every_s % 1 or DAY_S % every_s:
        raise UsageError("--every must divide a day into whole seconds, as 15m and 1h do")
    return every_s


def _folder(path: Path) -> Path:
    if not path.exists():
        check_writable(path)
    elif not (path.is_dir() and os.access(path, os.W_OK)):
        raise UsageError(f"--evidence needs a folder to write in, and {path} is not one")
    return path.absolute()


def _starts_with(path: Path, text: str) -> bool:
    with path.open("rb") as file:
        return file.read(len(text)) == text.encode()
