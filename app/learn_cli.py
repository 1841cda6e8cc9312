"""`tinywatch learn` and `feedback`: the commands of cameras that learn."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tinywatch.app.options import (
    AsJson,
    Device,
    Frames,
    Overwrite,
    Ray,
    Redis,
    Region,
    Sources,
    Teacher,
    Tiles,
    commands,
    parse_frames,
    split_names,
)
from tinywatch.app.output import say
from tinywatch.app.streams_cli import connect
from tinywatch.app.train_cli import ARCH
from tinywatch.model.errors import UsageError

learning = commands("")


@learning.command()
def learn(
    sources: Sources,
    out: Annotated[
        Path | None, Option(metavar="MODEL", help="Default: the first source's name, with .model.")
    ] = None,
    classes: Annotated[
        str, Option(metavar="A,B", help="Default: those that the teacher finds often.")
    ] = "",
    teacher: Teacher = None,
    frames: Frames = None,
    region: Region = None,
    tiles: Tiles = None,
    minutes: Annotated[float | None, Option(help="The most time to take. Default: 12.")] = None,
    epochs: Annotated[float | None, Option(help="For each round, in place of --minutes.")] = None,
    arch: Annotated[str | None, ARCH] = None,
    seed: int = 0,
    workers: Annotated[int, Option(help="Processes that train together.")] = 1,
    export: Annotated[
        Path | None, Option(metavar="FOLDER", help="Write the teacher's labels here, as COCO.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Default: MODEL.html.")] = None,
    overwrite: Overwrite = False,
    ray: Ray = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Train a fast model on unlabelled video, from a large detector's boxes."""
    from tinywatch.app.learn import default_name, exit_status, learn_and_tell, show_learned

    learned = learn_and_tell(
        sources,
        out=out or default_name(sources),
        classes=split_names(classes),
        teacher=teacher,
        frames=parse_frames(frames),
        region=region,
        tiles=tiles,
        minutes=minutes,
        epochs=epochs,
        arch=arch,
        seed=seed,
        workers=workers,
        export=export,
        report=report,
        overwrite=overwrite,
        ray=ray,
        device=device,
    )
    show_learned(learned, as_json=as_json)
    raise typer.Exit(exit_status(learned))


@learning.command()
def feedback(
    stream: str,
    seq: Annotated[int | None, Argument(help="The `seq` of the event that holds it.")] = None,
    detection: Annotated[
        int | None, Argument(help="Its place in `detections`, from 0, if there are several.")
    ] = None,
    forget: Annotated[bool, Option("--forget", help="Take back the stream's marks.")] = False,
    redis: Redis = None,
) -> None:
    """Mark a detection as false, so that the stream's next model no longer reports it."""
    if forget == (seq is not None):
        raise UsageError("give the `seq` of an event, or --forget")
    with connect(redis) as client:
        if seq is None:
            client.forget_marks(stream)
            say(f"{stream} has no marks")
        else:
            marked = client.mark_false(stream, seq, detection)
            say(f"Marked as false: {marked.label} at {list(marked.box)}")
