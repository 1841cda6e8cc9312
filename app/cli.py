"""The commands and their options. Each imports its work only when it runs, so help is quick."""

import logging
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from tinywatch.app.cluster_cli import cluster
from tinywatch.app.learn_cli import learning
from tinywatch.app.models_cli import models
from tinywatch.app.options import (
    CLASSES,
    IOU,
    MIN_SCORE,
    MODEL_KINDS,
    Device,
    Fps,
    Frames,
    Lazy,
    Ray,
    Redis,
    Region,
    Sources,
    Start,
    Tiles,
    Track,
    commands,
    parse_frames,
    split_names,
)
from tinywatch.app.output import explain, open_streams, say
from tinywatch.app.rules_cli import pictures, rules
from tinywatch.app.service_cli import service
from tinywatch.app.sinks_cli import sinks
from tinywatch.app.streams_cli import streams
from tinywatch.app.train_cli import labelled
from tinywatch.model.errors import TinywatchError, UsageError

app = commands("Object detection on many video streams, with a tiny model for each camera.")
app.add_typer(learning)
app.add_typer(labelled)
app.add_typer(service)
app.add_typer(cluster)
app.add_typer(streams, name="streams")
app.add_typer(models, name="models")
app.add_typer(rules, name="rules")
app.add_typer(pictures)
app.add_typer(sinks, name="sinks")


@app.command()
def detect(
    sources: Sources,
    model: Annotated[
        str | None, Option(metavar="M", help=f"{MODEL_KINDS}. Default: the general one.")
    ] = None,
    classes: Annotated[str, CLASSES] = "",
    min_score: Annotated[float | None, MIN_SCORE] = None,
    iou: Annotated[float | None, IOU] = None,
    across_classes: Annotated[
        bool, Option("--across-classes", help="Apply --iou between classes too.")
    ] = False,
    fps: Fps = None,
    lazy: Lazy = None,
    frames: Frames = None,
    region: Region = None,
    tiles: Tiles = None,
    track: Track = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="Zones, lines and masks, in YAML.")
    ] = None,
    stream: Annotated[
        str | None, Option(metavar="NAME", help="Whose rules, if --config has several streams.")
    ] = None,
    start: Start = None,
    join: Annotated[
        bool, Option("--join", help="Take consecutive recordings as one camera.")
    ] = False,
    annotate: Annotated[
        Path | None, Option(metavar="OUT.mp4", help="Write a video with the boxes drawn in.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the events here, not to stdout.")
    ] = None,
    format: Annotated[
        str | None, Option(metavar="jsonl|csv|mot|coco", help="Of the detections. Default: jsonl.")
    ] = None,
    counts: Annotated[
        Path | None, Option(metavar="OUT.csv", help="Write the crossings of each line.")
    ] = None,
    every: Annotated[
        str | None, Option(metavar="15m", help="The intervals of --counts. Default: 15m.")
    ] = None,
    events: Annotated[
        Path | None, Option(metavar="FILE", help="Write the events of objects, zones and lines.")
    ] = None,
    evidence: Annotated[
        Path | None, Option(metavar="FOLDER", help="Write those events' snapshots and clips.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue an interrupted --out.")] = False,
    learn: Annotated[
        bool, Option("--learn", help="First learn a fast model from --model.")
    ] = False,
    minutes: Annotated[float | None, Option(help="How long --learn may take. Default: 12.")] = None,
    redis: Redis = None,
    ray: Ray = None,
    device: Device = "auto",
) -> None:
    """Detect objects in videos and cameras, and print one JSON event for each frame."""
    from tinywatch.app.detect import Showing, show_job
    from tinywatch.workers import detect

    if minutes is not None and not learn:
        raise UsageError("--minutes is for --learn")

    def learner(teacher: str | None, classes: Sequence[str] | None, **framing: object) -> str:
        from tinywatch.app.learn import learn_first

        wishes = {"classes": classes or (), "frames": parse_frames(frames), "minutes": minutes}
        where = {"ray": ray, "device": device}
        return learn_first(sources, out, resume, teacher=teacher, **wishes, **framing, **where)

    starting = detect(
        *sources,
        model=model,
        classes=split_names(classes),
        min_score=min_score,
        iou=iou,
        across_classes=across_classes,
        fps=fps,
        lazy=lazy,
        frames=parse_frames(frames),
        region=region,
        tiles=tiles,
        track=track,
        config=config,
        stream=stream,
        start=start,
        join=join,
        annotate=annotate,
        out=out,
        format=format,
        counts=counts,
        every=every,
        events=events,
        evidence=evidence,
        resume=resume,
        learner=learner if learn else None,
        redis=redis,
        ray=ray,
        device=device,
    )
    format, objects = (format or "jsonl").lower(), bool((config or evidence) and not events)
    also = [path for path in (counts, events, evidence) if path]
    raise typer.Exit(show_job(starting, Showing(out, format, objects, also, bool(counts))))


@app.command()
def demo(
    folder: Annotated[Path, Option(help="Where to leave the results.")] = Path("demo"),
    video: Annotated[
        str | None, Option(metavar="SOURCE", help="Your own footage or camera.")
    ] = None,
    model: Annotated[
        str | None, Option(metavar="M", help="For --video. Default: the general one.")
    ] = None,
    minutes: Annotated[float, Option(help="How long to train.")] = 0.75,
) -> None:
    """Draw a street, train on it, and run four streams through the pipeline."""
    from tinywatch.app.demo import run_demo

    raise typer.Exit(run_demo(folder, video, model, minutes))


def main() -> None:
    open_streams()
    log = logging.getLogger("tinywatch")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    warnings.filterwarnings("ignore", module="PIL")  # it would speak beside our own refusals
    logging.getLogger("PIL").setLevel(logging.CRITICAL)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(app(standalone_mode=False))
    except typer.TyperException as error:
        # It repeats the argument that it stumbles over, which may be a URL with a password.
        error.message = re.sub(r"://.*", "://…", error.message, flags=re.DOTALL)
        error.show()  # type: ignore[attr-defined]
        sys.exit(error.exit_code)
    except (TinywatchError, OSError) as error:
        line, status = explain(error)
        say(f"error: {line}")
        sys.exit(status)
