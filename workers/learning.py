"""`learn`: checks the request, starts the teacher, runs the rounds and keeps the student."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tinywatch.model.errors import TinywatchError, UsageError
from tinywatch.model.framing import Framing
from tinywatch.model.layout import FAST
from tinywatch.model.learning.coco_export import write_coco
from tinywatch.model.names import class_ids
from tinywatch.model.reference import open_model, short_name
from tinywatch.model.saved import Model
from tinywatch.pipeline.learning.library import Library
from tinywatch.pipeline.plan import Task, list_tasks, name_tasks
from tinywatch.pipeline.scratch import scratch_folder
from tinywatch.pipeline.sources import PathLike
from tinywatch.workers.cluster import ray_cluster, room
from tinywatch.workers.data_options import (
    TINY_MODEL_MB,
    check_length,
    check_model_file,
    check_network,
    check_report,
    check_room,
)
from tinywatch.workers.learn_result import Learned, conclude, rejected_path
from tinywatch.workers.learn_wishes import Wishes
from tinywatch.workers.options import check_device, check_frames, check_new, check_writable

log = logging.getLogger(__name__)

DEFAULT_MINUTES = 12.0
LEAST_MINUTES = 0.75
READING_SHARE = 0.25
CAMERA_PATIENCE_S = 40.0
EXPORT_MB = 64
STORE_BYTES = 768 << 20


def learn(
    *sources: PathLike,
    out: PathLike,
    classes: Sequence[str] = (),
    teacher: PathLike | None = None,
    frames: slice | None = None,
    region: str | Sequence[float] | None = None,
    tiles: str | Sequence[int] | None = None,
    arch: str | None = None,
    minutes: float | None = None,
    epochs: float | None = None,
    seed: int = 0,
    workers: int = 1,
    export: PathLike | None = None,
    report: PathLike | None = None,
    overwrite: bool = False,
    ray: str | None = None,
    device: str = "auto",
    on_progress: Callable[[float, str], None] = lambda *_: None,
) -> Learned:
    """Trains a student on unlabelled files and cameras, within `minutes`.

    Only one that passes the gate is written to `out`; another goes to `OUT.rejected`. Raises
    UsageError for wrong arguments, and TinywatchError if no source can be read or the job fails.
    """
    started_s, out = time.monotonic(), Path(out)
    report, export = Path(report or f"{out}.html"), None if export is None else Path(export)
    if not sources:
        raise UsageError("name a video file, a folder or a camera's URL")
    check_length(minutes, epochs, seed, workers)
    if minutes is not None and minutes < LEAST_MINUTES:
        raise UsageError(f"--minutes must be at least {LEAST_MINUTES}")
    check_frames(frames)
    Framing().changed(region, tiles)  # before a teacher is fetched
    check_device(device)
    check_network(arch or FAST, None)
    _check_outputs(out, report, export, overwrite)
    tasks = list_tasks(sources, leave_out=None)
    name_tasks(tasks, None)
    readable = _readable(tasks)
    model = open_model(teacher)
    model = replace(model, framing=(framing := model.framing.changed(region, tiles)))
    named = tuple(model.classes[class_id] for class_id in class_ids(classes, model.classes))
    seconds = (minutes or DEFAULT_MINUTES) * 60
    wishes = Wishes(named, arch, seconds, epochs, seed, started_s, framing)

    with (
        Library(readable, frames, framing) as library,
        scratch_folder() as scratch,
        ray_cluster(ray, scratch, STORE_BYTES),
    ):
        from tinywatch.workers.learn_course import Course  # these import Ray, so after its settings
        from tinywatch.workers.teachers import start_teachers
        from tinywatch.workers.train_nodes import place_beside_teachers

        free = room(this_node_only=not ray)
        places = place_beside_teachers(workers, device, free)
        with start_teachers(model, device, free) as teachers:
            notes = _await_footage(library, tasks, wishes)
            log.info("Teacher: %s, %s", short_name(teacher), teachers.describe())
            course = Course(
                wishes,
                library,
                teachers,
                places,
                scratch,
                lambda doing: on_progress(wishes.share_done, doing),
            )
            best = course.run()
        for reel in library.reels:  # a camera may have come back
            reel.task.failure = None if reel.views and reel.stream.live else reel.task.failure
        failed = [f"{task.source.shown}: {task.failure}" for task in tasks if task.failure]
        name = short_name(teacher)
        learned = conclude(best, course, library, name, [*failed, *notes], failed, out, report)
        if export:
            write_coco(
                export,
                dict(zip(("train", "val"), course.lessons(), strict=True)),
                course.classes,
                name,
            )
        return learned


def _check_outputs(out: Path, report: Path, export: Path | None, overwrite: bool) -> None:
    check_new(out, overwrite=overwrite)
    check_writable(rejected_path(out))
    for path in out, rejected_path(out):
        if path.exists():
            Model.load(path)  # it replaces a model, and never a video
    if len({path.resolve() for path in (out, report, export) if path}) < 2 + bool(export):
        raise UsageError("--out, --report and --export need a name each")
    check_report(report)
    check_model_file(out, TINY_MODEL_MB)
    if export and export.exists() and (export.is_file() or any(export.iterdir())):
        raise UsageError(f"--export needs a new or empty folder, and {export} is not one")
    if export:
        check_writable(first := export / "annotations" if export.exists() else export)
        check_room(first, EXPORT_MB)


def _readable(tasks: Sequence[Task]) -> list[Task]:
    if not (readable := [task for task in tasks if not task.failure]):
        raise TinywatchError("; ".join(f"{one.source.shown}: {one.failure}" for one in tasks[:3]))
    return readable


def _await_footage(library: Library, tasks: Sequence[Task], wishes: Wishes) -> list[str]:
    """Sets the failure of each source that has one. Returns notes on what was left unread."""
    readable = _readable(tasks)
    unread = library.await_files(wishes.started_s + READING_SHARE * wishes.seconds)
    reels, deadline_s = library.reels, time.monotonic() + CAMERA_PATIENCE_S
    while library.is_live and time.monotonic() < deadline_s:
        if all(reel.views or reel.trouble for reel in reels if reel.stream.live):
            break
        time.sleep(0.1)
    for reel in reels:
        silent = "it sends no pictures" if not reel.views and reel not in unread else None
        reel.task.failure = reel.trouble or silent
    errors = [f"{task.source.shown}: {task.failure}" for task in tasks if task.failure]
    if not any(reel.views for reel in reels):
        raise TinywatchError("; ".join(errors[:3]) or "there was no time to read the footage")
    for error in errors:
        log.warning("error: %s", error)
    left_out = {
        "Files that were not read to their end, for lack of time": len(unread),
        "Sources that were passed over, as there are so many": len(readable) - len(reels),
    }
    return [f"{what}: {count}" for what, count in left_out.items() if count]
