"""`detect`: starts the pipeline, runs one job on it, and stops it."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from typing import Any

from tinywatch.model.decoding import Query
from tinywatch.model.errors import UsageError
from tinywatch.model.framing import Region, Tiles
from tinywatch.model.names import class_ids
from tinywatch.model.reference import open_model, short_name
from tinywatch.model.saved import AnyModel, Foreign
from tinywatch.pipeline.embedded_redis import embedded_redis
from tinywatch.pipeline.filmed import check_start, is_pattern
from tinywatch.pipeline.job import Job, Services
from tinywatch.pipeline.joining import list_joined, put_in_order
from tinywatch.pipeline.journal import Header, Journal
from tinywatch.pipeline.plan import Task, list_tasks, name_tasks
from tinywatch.pipeline.reports.reports import Reports
from tinywatch.pipeline.scratch import scratch_folder
from tinywatch.pipeline.service.spec import Options
from tinywatch.pipeline.sources import PathLike, mend_name
from tinywatch.pipeline.store import Store, model_digest
from tinywatch.pipeline.stream import Settings, StreamModel, query_of
from tinywatch.pipeline.watch.rulebook import Rulebook
from tinywatch.workers.launch import Workload, start_pipeline
from tinywatch.workers.options import check_device, check_frames
from tinywatch.workers.outputs import Outputs


@contextmanager
def detect(
    *sources: PathLike,
    model: PathLike | None = None,
    classes: Sequence[str] = (),
    min_score: float | None = None,
    iou: float | None = None,
    across_classes: bool = False,
    fps: float | None = None,
    lazy: bool | None = None,
    frames: slice | None = None,
    region: Region | str | None = None,
    tiles: Tiles | str | None = None,
    track: bool | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    stream: str | None = None,
    start: datetime | str | None = None,
    join: bool = False,
    annotate: PathLike | None = None,
    out: PathLike | None = None,
    format: str | None = None,
    counts: PathLike | None = None,
    every: str | float | None = None,
    events: PathLike | None = None,
    evidence: PathLike | None = None,
    resume: bool = False,
    learner: Callable[..., PathLike] | None = None,
    redis: str | None = None,
    ray: str | None = None,
    device: str = "auto",
) -> Iterator[Job]:
    """Runs a model over files, folders and URLs. Iterate over the Job for their events.

    Without a `model`, it is the configuration's, or else the general detector. A `learner` gets
    that model with the classes, region and tiles, once all is checked, and returns the one to run.
    A source that fails gives a `stream.failed` event, and the others go on. Raises UsageError
    for wrong arguments, and TinywatchError if Ray, Redis or an output file fails.
    """
    if not sources:
        raise UsageError("name a video file, a folder or a camera's URL")
    if fps is not None and not 0 < fps < math.inf:
        raise UsageError(f"--fps must be above 0, not {fps}")
    check_frames(frames)
    check_device(device)
    Query(min_score, iou)
    outputs = Outputs.checked(
        out=out,
        format=format,
        annotate=annotate,
        counts=counts,
        every=every,
        events=events,
        evidence=evidence,
        resume=resume,
    )
    given = Options().model_copy(
        update={"model": model, "classes": tuple(classes) or None, "min_score": min_score}
        | {"iou": iou, "across_classes": across_classes or None, "fps": fps, "track": track}
        | {"region": region, "tiles": tiles, "start": start and check_start(start), "lazy": lazy}
    )
    book = Rulebook.read(config)
    tasks = (list_joined if join else list_tasks)(sources, outputs.annotate)
    wishes = {
        task: given if task.failure else given.over(book.options_for(task.source, stream))
        for task in tasks
    }
    sound = [options for task, options in wishes.items() if not task.failure] or [given]
    model = _agreed(sound, "model")

    def settle(model: PathLike | None) -> tuple[AnyModel, bytes, StreamModel]:
        loaded = open_model(model)
        content, name = loaded.to_bytes(), mend_name(short_name(model))
        slow = isinstance(loaded, Foreign)
        known = StreamModel(name, model_digest(content), loaded.classes, loaded.input_size, slow)
        for task, options in wishes.items():
            task.settings = _settings(options, loaded, known, frames, outputs)
        outputs.check_for(tasks)
        return loaded, content, known

    _check_starts({task: one.start for task, one in wishes.items() if not task.failure})
    loaded, content, known = settle(model)
    if learner:
        taught = {key: _agreed(sound, key) for key in ("classes", "region", "tiles")}
        loaded, content, known = settle(learner(model, **taught))
    for task in (task for task in tasks if task.parts):
        put_in_order(task, task.settings)

    with ExitStack() as stack:
        shared = _settings(given, loaded, known, frames, outputs)
        header = _header(shared, (book, stream), [task.key for task in tasks if task.parts])
        journal = None
        if outputs.journal:
            opened = journal = Journal(outputs.journal, header, resume=resume)
            stack.push(
                lambda failed, *_: opened.close(discard=not failed and _is_spent(outputs, tasks))
            )
        names, job = name_tasks(tasks, journal), (journal.header if journal else header).job
        outputs.check_for(tasks)
        reports = stack.enter_context(closing(Reports(outputs.reports, job, tasks, loaded.classes)))
        reports.replay(journal.events() if journal else ())
        streams = sum(not task.done and not task.failure for task in tasks)
        if streams and outputs.evidence:
            outputs.evidence.mkdir(exist_ok=True)
        workload = Workload(known.digest, streams, known.slow)
        services = _start(stack, content, workload, redis, ray, device) if streams else None
        yield Job(job, tasks, names, shared, journal, reports, services)


def _agreed(options: Sequence[Options], key: str) -> Any:
    first, *others = (getattr(one, key) for one in options)
    if any(one != first for one in others):
        raise UsageError(f"the configuration gives these sources different {key}: add --{key}")
    return first


def _check_starts(starts: Mapping[Task, str | None]) -> None:
    fixed = [start for start in starts.values() if start and not is_pattern(start)]
    if len(fixed) > len(set(fixed)):
        raise UsageError(
            "one start cannot be that of several recordings: add --join, or give a pattern in"
            " their names, such as %Y%m%d_%H%M%S"
        )


def _settings(
    options: Options, model: AnyModel, known: StreamModel, frames: slice | None, outputs: Outputs
) -> Settings:
    framing = model.framing.changed(options.region, options.tiles)
    query = query_of(options, class_ids(options.classes or (), model.classes), framing)
    options.check(model.classes)
    return Settings(
        known,
        query,
        options.fps,
        frames,
        outputs.annotate,
        framing=framing,
        rules=options.rules,
        start=options.start,
        lazy=bool(options.lazy),
        evidence=outputs.evidence,
    )


def _is_spent(outputs: Outputs, tasks: Sequence[Task]) -> bool:
    """Whether the journal was only there to resume from, and there is nothing to resume."""
    return bool(outputs.reports.table) and all(task.done for task in tasks)


def _start(
    stack: ExitStack, model: bytes, job: Workload, redis: str | None, ray: str | None, device: str
) -> Services:
    scratch = stack.enter_context(scratch_folder())
    url = redis or stack.enter_context(embedded_redis(scratch, len(model)))
    store = Store(url)
    stack.callback(store.redis.close)
    store.check()
    store.put_model(model)
    workers, engine = stack.enter_context(start_pipeline(url, ray, scratch, device, job))
    return Services(store, workers, engine, sole_reader=not redis)


def _header(settings: Settings, config: tuple[Rulebook, str | None], joined: list[str]) -> Header:
    query, (book, stream) = settings.query, config
    written = [
        one.model_dump(exclude={"model"}, exclude_none=True)
        for one in (book.defaults, *book.streams.values())
    ]
    values = {
        "--model": settings.model.digest,
        "--classes": query.class_ids,
        "--min-score": None if query.min_score is None else float(query.min_score),
        "--iou": None if query.iou_threshold is None else float(query.iou_threshold),
        "--across-classes": query.across_classes,
        "--fps": settings.fps and float(settings.fps),
        "--frames": settings.frames and (settings.frames.start or 0, settings.frames.stop),
        "--region": settings.framing.region,
        "--tiles": settings.framing.tiles,
        "--track": query.faint,
        "--lazy": settings.lazy,
        "--start": settings.start,
        "--config": hashlib.sha256(repr((written, [*book.streams])).encode()).hexdigest(),
        "--stream": stream,
        "set of recordings to --join": sorted(joined),
    }
    return Header(settings={option: str(value) for option, value in values.items()})
