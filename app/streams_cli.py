"""`tinywatch streams` and `tinywatch models`: changing what the service does, while it runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from tinywatch.app.options import (
    CLASSES,
    IOU,
    MIN_SCORE,
    MODEL_KINDS,
    AsJson,
    Fps,
    Lazy,
    Overwrite,
    Redis,
    Region,
    Start,
    Teacher,
    Tiles,
    Track,
    commands,
    split_names,
)
from tinywatch.app.output import say
from tinywatch.model.errors import TinywatchError, UsageError
from tinywatch.model.names import nearest

if TYPE_CHECKING:
    from tinywatch.pipeline import Client

streams = commands("Add, change, remove and list the service's streams.")
models = commands("Add, list, export and roll back models.")

Model = Annotated[str | None, Option(metavar="M", help=f"{MODEL_KINDS}, or a stored one's name.")]
Learn = Annotated[bool | None, Option(help="Have a camera learn a fast model of its own.")]
LearnMinutes = Annotated[float | None, Option(help="For a round of training. Default: 3.")]
Classes = Annotated[str | None, CLASSES]
MinScore = Annotated[float | None, MIN_SCORE]
Iou = Annotated[float | None, IOU]
Across = Annotated[bool | None, Option(help="Apply --iou between classes too.")]
Trim = Annotated[bool | None, Option(help="Delete detections that all groups have handled.")]
Rules = Annotated[Path | None, Option(metavar="FILE", help="Zones, lines and masks, in YAML.")]
Snapshot = Annotated[bool | None, Option(help="Keep a picture of each event. Default: of cameras.")]
Clip = Annotated[bool | None, Option(help="Keep the video around each event.")]
MainSource = Annotated[
    str | None, Option(metavar="URL", help="The camera's larger stream, for snapshots and clips.")
]
NOT_RUNNING = "No service runs on this Redis just now; `tinywatch serve` will carry it out"
SOURCE_HELP = "A video file, a folder of them, or an rtsp(s) or http(s) URL."


def connect(redis: str | None) -> "Client":
    from tinywatch.pipeline import Client

    return Client(redis)


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _settings(context: typer.Context, stream: str) -> dict[str, Any]:
    """The command's options that are a stream's settings, over those in its --rules."""
    from tinywatch.pipeline.service.spec import Spec
    from tinywatch.pipeline.watch.rulebook import Rulebook

    options = context.params
    filed = Rulebook.read(options["rules"]).settings_of(stream) if options["rules"] else {}
    return filed | _given(**{key: options.get(key) for key in Spec.model_fields})


def report(client: "Client", verb: str, names: list[str]) -> None:
    if len(names) == 1:
        stream = client.stream(names[0])
        say(f"{verb} {stream.name}: {stream.source}, with {stream.model}")
        if verb == "Updated" and stream.state == "finished":
            say("It has finished; to run it again, remove it and add it")
    else:
        say(f"{verb} {len(names)} streams" if names else "Nothing to change")
    if not client.status(streams=False).running:
        say(NOT_RUNNING)


@streams.command()
def add(
    context: typer.Context,
    name: str,
    source: Annotated[str, Argument(help=SOURCE_HELP)],
    model: Model = None,
    classes: Classes = None,
    min_score: MinScore = None,
    iou: Iou = None,
    across_classes: Across = None,
    fps: Fps = None,
    lazy: Lazy = None,
    trim: Trim = None,
    learn: Learn = None,
    teacher: Teacher = None,
    learn_minutes: LearnMinutes = None,
    region: Region = None,
    tiles: Tiles = None,
    track: Track = None,
    rules: Rules = None,
    snapshot: Snapshot = None,
    clip: Clip = None,
    main_source: MainSource = None,
    start: Start = None,
    wait: Annotated[bool, Option("--wait", help="Wait until the files have finished.")] = False,
    redis: Redis = None,
) -> None:
    """Start watching a camera, or working through a file."""
    settings = _settings(context, name)
    with connect(redis) as client:
        added = client.add_stream(name, **settings)
        report(client, "Added", added)
        failed = False
        for one in added if wait else ():
            try:
                say(f"{one} finished, with {client.wait(one).events:,} events")
            except TinywatchError as error:
                say(f"error: {error}")
                failed = True
    raise typer.Exit(int(failed))


@streams.command()
def update(
    context: typer.Context,
    name: str,
    source: Annotated[str | None, Option(metavar="FILE|URL")] = None,
    model: Model = None,
    classes: Classes = None,
    min_score: MinScore = None,
    iou: Iou = None,
    across_classes: Across = None,
    fps: Fps = None,
    lazy: Lazy = None,
    trim: Trim = None,
    learn: Learn = None,
    teacher: Teacher = None,
    learn_minutes: LearnMinutes = None,
    region: Region = None,
    tiles: Tiles = None,
    track: Track = None,
    rules: Rules = None,
    snapshot: Snapshot = None,
    clip: Clip = None,
    main_source: MainSource = None,
    start: Start = None,
    unset: Annotated[str, Option(metavar="A,B", help="Put these back to their default.")] = "",
    redis: Redis = None,
) -> None:
    """Change a stream's settings. One that has failed is tried again."""
    from tinywatch.pipeline.service.spec import setting_name

    changes = _settings(context, name)
    cleared = dict.fromkeys(map(setting_name, split_names(unset)))
    if both := cleared.keys() & changes.keys():
        raise UsageError(f"{min(both)} is both set and unset")
    with connect(redis) as client:
        client.update_stream(name, **changes, **cleared)
        report(client, "Updated", [name])


@streams.command()
def remove(names: list[str], redis: Redis = None) -> None:
    """Stop streams, and delete their detections."""
    with connect(redis) as client:
        client.remove_stream(*names)
    say(f"Removed {', '.join(names)}")


@streams.command("list")
def list_streams(as_json: AsJson = False, redis: Redis = None) -> None:
    """Show each stream's source, settings and state."""
    from tinywatch.app.tables import show_streams

    with connect(redis) as client:
        show_streams(client.streams(), as_json=as_json)


@streams.command("import")
def import_streams(
    sheet: Annotated[Path, Argument(help="A CSV file with the columns name and source.")],
    model: Model = None,
    classes: Classes = None,
    min_score: MinScore = None,
    fps: Fps = None,
    learn: Learn = None,
    update: Annotated[bool, Option("--update", help="Let rows change existing streams.")] = False,
    redis: Redis = None,
) -> None:
    """Add a spreadsheet's streams: all, or none. The options fill its empty cells."""
    settings = _given(model=model, classes=classes, min_score=min_score, fps=fps, learn=learn)
    with connect(redis) as client:
        report(client, "Imported", client.import_streams(sheet, update=update, **settings))


@models.command("add")
def add_model(
    file: Annotated[str, Argument(help=f"{MODEL_KINDS}.")],
    name: Annotated[str | None, Option(help="Default: the file's name.")] = None,
    redis: Redis = None,
) -> None:
    """Store a model. Under a name in use, it is the next revision, and streams change over."""
    with connect(redis) as client:
        added = client.add_model(file, name)
    say(f"Stored {added.label}, for {nearest('', added.classes)}")


@models.command()
def rollback(
    model: Annotated[str, Argument(help="NAME for the revision before, or NAME@N.")],
    redis: Redis = None,
) -> None:
    """Restore an earlier revision, as the next one. Streams change over between two frames."""
    with connect(redis) as client:
        added = client.rollback(model)
    say(f"{added.label} is in use, and the same as {added.name}@{added.restores or added.revision}")


@models.command("list")
def list_models(as_json: AsJson = False, redis: Redis = None) -> None:
    """Show every model and revision."""
    from tinywatch.app.tables import show_models

    with connect(redis) as client:
        show_models(client.models(), client.streams(), as_json=as_json)


@models.command("export")
def export_model(
    model: Annotated[str, Argument(help="A model's file, or its name in the service.")],
    out: Annotated[
        Path | None, Option(metavar="FILE.onnx", help="Default: MODEL.onnx, in this folder.")
    ] = None,
    iou: Iou = None,
    overwrite: Overwrite = False,
    redis: Redis = None,
) -> None:
    """Write one ONNX file for other runtimes, with decoding and NMS inside."""
    from tinywatch.workers import export

    out = out or Path(f"{Path(model).name}.onnx")
    if Path(model).is_file() or "/" in model:
        export(model, out, iou=iou, overwrite=overwrite)
    else:
        with connect(redis) as client:
            export(client.model(model), out, iou=iou, overwrite=overwrite)
    say(f"Wrote {out}")
