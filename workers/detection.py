"""`detect`: starts the pipeline, runs one job on it, and stops it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tinywatch.model.decoding import Query
from tinywatch.model.errors import UsageError
from tinywatch.model.names import class_ids
from tinywatch.model.reference import open_model, short_name
from tinywatch.model.saved import Foreign
from tinywatch.pipeline.embedded_redis import embedded_redis
from tinywatch.pipeline.job import Job, Services
from tinywatch.pipeline.journal import Header, Journal
from tinywatch.pipeline.plan import Task, annotation_path, list_tasks, name_tasks
from tinywatch.pipeline.scratch import scratch_folder
from tinywatch.pipeline.sources import PathLike, mend_name
from tinywatch.pipeline.store import Store, model_digest
from tinywatch.pipeline.stream import Settings, StreamModel
from tinywatch.workers.launch import Workload, start_pipeline
from tinywatch.workers.options import check_device, check_frames, check_writable


@contextmanager
def detect(
    *sources: PathLike,
    model: PathLike | None = None,
    classes: Sequence[str] = (),
    min_score: float | None = None,
    iou: float | None = None,
    across_classes: bool = False,
    fps: float | None = None,
    frames: slice | None = None,
    annotate: PathLike | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    redis: str | None = None,
    ray: str | None = None,
    device: str = "auto",
) -> Iterator[Job]:
    """Runs a model over files, folders and URLs. Iterate over the Job for their events.

    Without a `model`, it is the general detector.
    A source that fails gives a `stream.failed` event, and the others go on. Raises UsageError
    for wrong arguments, and TinywatchError if Ray, Redis or the output file fails.
    """
    annotate_path = None if annotate is None else Path(annotate)
    check_outputs(sources, fps, annotate_path, out, resume)
    check_frames(frames)
    check_device(device)
    loaded = open_model(model)
    content = loaded.to_bytes()
    iou = loaded.iou_threshold if iou is None else iou
    query = Query(min_score, iou, class_ids(classes, loaded.classes) or None, across_classes)
    digest = model_digest(content)
    name = mend_name(short_name(model))
    stream_model = StreamModel(
        name, digest, loaded.classes, loaded.input_size, isinstance(loaded, Foreign)
    )
    settings = Settings(stream_model, query, fps, frames, annotate_path)
    tasks = list_tasks(sources, leave_out=annotate_path)

    with ExitStack() as stack:
        journal = None
        if out is not None:
            journal = Journal(Path(out), _header(settings), name, resume=resume)
            stack.enter_context(closing(journal))
        names = name_tasks(tasks, journal)
        if annotate_path:
            _check_annotations(annotate_path, tasks)
        streams = sum(not task.done and not task.failure for task in tasks)
        services = (
            _start(stack, content, Workload(digest, streams, stream_model.slow), redis, ray, device)
            if streams
            else None
        )
        yield Job(tasks, names, settings, journal, services)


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


def check_outputs(
    sources: Sequence[PathLike],
    fps: float | None,
    annotate: Path | None,
    out: PathLike | None,
    resume: bool,
) -> None:
    if not sources:
        raise UsageError("name a video file, a folder or a camera's URL")
    if fps is not None and not 0 < fps < math.inf:
        raise UsageError(f"--fps must be above 0, not {fps}")
    if resume and out is None:
        raise UsageError("--resume continues the file that --out names")
    if resume and annotate:
        raise UsageError("--resume cannot continue a video: leave out --annotate")
    if annotate and annotate.suffix.lower() != ".mp4":
        raise UsageError(f"--annotate writes MP4, so its name must end in .mp4: {annotate}")
    if annotate and out is not None and annotate.resolve() == Path(out).resolve():
        raise UsageError("--annotate and --out name the same file")
    for path in (annotate, out):
        if path is not None:
            check_writable(Path(path))


def _check_annotations(annotate: Path, tasks: Sequence[Task]) -> None:
    inputs = {Path(task.source.location).resolve() for task in tasks if task.size_bytes}
    for task in tasks:
        path = annotation_path(annotate, task, tasks)
        if path.resolve() in inputs:
            raise UsageError(f"--annotate would replace {path}, which is a source")


def _header(settings: Settings) -> Header:
    query = settings.query
    values = {
        "--model": settings.model.digest,
        "--classes": query.class_ids,
        "--min-score": None if query.min_score is None else float(query.min_score),
        "--iou": float(query.iou_threshold or 0),
        "--across-classes": query.across_classes,
        "--fps": settings.fps and float(settings.fps),
        "--frames": settings.frames and (settings.frames.start or 0, settings.frames.stop),
    }
    return Header(settings={option: str(value) for option, value in values.items()})
