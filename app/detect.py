"""Showing a detection job: events on stdout, and all else on stderr."""

import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, redirect_stdout
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tinywatch.app.progress import Meter, clock
from tinywatch.pipeline.events import (
    FAILED,
    GAP,
    OFFLINE,
    ONLINE,
    DetectionsEvent,
    StreamEvent,
    json_lines,
)
from tinywatch.pipeline.job import Job
from tinywatch.pipeline.plan import Task
from tinywatch.pipeline.reports.formats import FORMATS, JsonLines

INTERRUPTED = 128 + signal.SIGINT
SETTLING_S = 1.0  # before this, a rate and the time left would be wild guesses
LONG_JOB_S = 300.0
FASTER_WAY = (
    "For fixed cameras, `tinywatch detect --learn --classes A,B` is faster on a long job: it"
    " learns a tiny model in 12 minutes or less, and runs that at hundreds of frames a second"
)


class Showing(NamedTuple):
    out: Path | None
    format: str = "jsonl"
    """Of stdout."""
    objects: bool = False
    """Whether the events of objects are wanted, and have no file."""
    other_files: Sequence[Path] = ()
    counts: bool = False
    """Whether a table of counts is the result, which detections would only drown on a terminal."""


def show_job(starting: AbstractContextManager[Job], showing: Showing) -> int:
    """Runs the job to its end, and returns the exit status."""
    out = showing.out
    prints = not (out or (showing.counts and sys.stdout.isatty()))
    # Events that scroll by on the terminal would tear a bar apart.
    meter = Meter("Detecting", bar_allowed=not (prints and sys.stdout.isatty()))
    interrupted = False
    stdout = sys.stdout.buffer
    # Starting may learn first, with a bar of its own. Ray's notices are not for stdout.
    with redirect_stdout(sys.stderr), starting as job, meter:
        writer = FORMATS[showing.format](stdout, job.classes) if prints else None
        objects = showing.objects and prints and showing.format == "jsonl"
        if job.engine:
            meter.say(f"Detectors: {job.engine}")
        started_s = time.monotonic()
        try:
            _follow(job, meter, writer, stdout if objects else None)
        except KeyboardInterrupt:
            interrupted = True
        seconds = time.monotonic() - started_s
        if writer:
            writer.end()

    unfinished = any(not (task.done or task.failure or task.live) for task in job.tasks)
    if job.engine:
        meter.say(_summary(job.tasks, seconds, interrupted))
        videos = [task.annotated for task in job.tasks if task.annotated and task.frames]
        for path in filter(None, [out, *videos, *showing.other_files]):
            if path.exists():
                meter.say(
                    f"Wrote {os.path.relpath(path) if path.is_relative_to(Path.cwd()) else path}"
                )
    elif all(task.done for task in job.tasks):
        meter.say(f"{out} is already complete")
    if showing.objects and not (objects or showing.counts):
        meter.say("The events of zones and lines were not kept: --events FILE does that")
    if unfinished and out:
        meter.say("Run the same command with --resume to go on")
    if unfinished:
        return INTERRUPTED
    return int(job.lost_evidence or any(task.failure for task in job.tasks))


def _follow(job: Job, meter: Meter, writer: JsonLines | None, objects_to: BinaryIO | None) -> None:
    tasks = {task.name: task for task in job.tasks}
    started_s = time.monotonic()
    frames, advised = 0, not job.is_slow
    if from_start := job.is_slow and not any(task.position.seq for task in job.tasks):
        meter.start_from(0)  # so that its first frames already tell its pace
    for batch in job.batches():
        looked_at = [event for event in batch if isinstance(event, DetectionsEvent)]
        if objects_to:
            objects_to.write(json_lines(one for one in batch if type(one) is not StreamEvent))
            objects_to.flush()
        elif writer:
            writer.write(looked_at)
        for change in (event for event in batch if type(event) is StreamEvent):
            if change.stream not in tasks:  # renamed, as Redis had a stream of its name
                tasks = {task.name: task for task in job.tasks}
            if line := _describe(change, tasks[change.stream]):
                meter.say(line)
        if looked_at and not frames and not from_start:
            meter.start_from(job.share_done or 0)
        frames += len(looked_at)
        if looked_at and meter.is_due and (seconds := time.monotonic() - started_s) > SETTLING_S:
            meter.update(job.share_done, f"{frames:,} frames, {_rate(frames / seconds)} a second")
            if not advised and (meter.left_s(job.share_done or 0) or 0) > LONG_JOB_S:
                meter.say(FASTER_WAY)
                advised = True


def _describe(event: StreamEvent, task: Task) -> str | None:
    source = task.source.shown
    if event.type == FAILED:
        return f"error: {source}: {event.cause}"
    if event.type == OFFLINE:
        return f"{source} is offline, and will be tried again: {event.cause}"
    if event.type == ONLINE and (task.live or task.name != task.source.name):
        return f"{source} is online as the stream {task.name}"
    if event.type == GAP or event.cause:
        return f"{source}: {event.cause}"
    return None


def _summary(tasks: list[Task], seconds: float, interrupted: bool) -> str:
    frames = sum(task.frames for task in tasks)
    line = (
        f"{'Stopped' if interrupted else 'Done'}: {_count(frames, 'frame')} of"
        f" {_count(len(tasks), 'source')} in {clock(seconds)} ({_rate(frames / seconds)} a second),"
        f" {_count(sum(task.detections for task in tasks), 'detection')}"
    )
    if dropped := sum(task.dropped for task in tasks):
        line += f", {_count(dropped, 'live frame')} dropped"
    if failed := sum(task.failure is not None for task in tasks):
        line += f", {_count(failed, 'source')} failed"
    return line


def _rate(per_second: float) -> str:
    return f"{per_second:.0f}" if per_second >= 10 else f"{per_second:.2g}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
