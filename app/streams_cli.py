"""`tinywatch streams`: changing what the service watches, while it runs."""

from collections.abc import Callable
from inspect import Parameter, Signature, signature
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

if TYPE_CHECKING:
    from tinywatch.pipeline import Client

streams = commands("Add, change, remove and list the service's streams.")

Model = Annotated[str | None, Option(metavar="M", help=f"{MODEL_KINDS}, or a stored one's name.")]
Learn = Annotated[bool | None, Option(help="Have a camera learn a fast model of its own.")]
Classes = Annotated[str | None, CLASSES]
MinScore = Annotated[float | None, MIN_SCORE]
SETTINGS: dict[str, Any] = {
    "model": Model,
    "classes": Classes,
    "min_score": MinScore,
    "iou": Annotated[float | None, IOU],
    "across_classes": Annotated[bool | None, Option(help="Apply --iou between classes too.")],
    "fps": Fps,
    "lazy": Lazy,
    "trim": Annotated[bool | None, Option(help="Delete detections that all groups have handled.")],
    "learn": Learn,
    "teacher": Teacher,
    "learn_minutes": Annotated[float | None, Option(help="For a round of training. Default: 3.")],
    "region": Region,
    "tiles": Tiles,
    "track": Track,
    "rules": Annotated[
        Path | None, Option(metavar="FILE", help="Zones, lines and masks, in YAML.")
    ],
    "snapshot": Annotated[
        bool | None, Option(help="Keep a picture of each event. Default: of cameras.")
    ],
    "clip": Annotated[bool | None, Option(help="Keep the video around each event.")],
    "main_source": Annotated[
        str | None,
        Option(metavar="URL", help="The camera's larger stream, for snapshots and clips."),
    ],
    "start": Start,
}
NOT_RUNNING = "No service runs on this Redis just now; `tinywatch serve` will carry it out"
SOURCE_HELP = "A video file, a folder of them, or an rtsp(s) or http(s) URL."


def connect(redis: str | None) -> "Client":
    from tinywatch.pipeline import Client

    return Client(redis)


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer an option for each of SETTINGS, after the name and the source."""
    name, source, *own, _ = signature(command).parameters.values()
    added = (
        Parameter(key, Parameter.POSITIONAL_OR_KEYWORD, default=None, annotation=kind)
        for key, kind in SETTINGS.items()
    )
    vars(command)["__signature__"] = Signature([name, source, *added, *own])
    return command


def _settings(stream: str, rules: Path | None, **options: Any) -> dict[str, Any]:
    """The options that were given, over the settings in --rules."""
    from tinywatch.pipeline.watch.rulebook import Rulebook

    return (Rulebook.read(rules).settings_of(stream) if rules else {}) | _given(**options)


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
@_with_settings
def add(
    name: str,
    source: Annotated[str, Argument(help=SOURCE_HELP)],
    wait: Annotated[bool, Option("--wait", help="Wait until the files have finished.")] = False,
    redis: Redis = None,
    **options: Any,
) -> None:
    """Start watching a camera, or working through a file."""
    settings = _settings(name, **options)
    with connect(redis) as client:
        added = client.add_stream(name, source, **settings)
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
@_with_settings
def update(
    name: str,
    source: Annotated[str | None, Option(metavar="FILE|URL")] = None,
    unset: Annotated[str, Option(metavar="A,B", help="Put these back to their default.")] = "",
    redis: Redis = None,
    **options: Any,
) -> None:
    """Change a stream's settings. One that has failed is tried again."""
    from tinywatch.pipeline.service.spec import setting_name

    changes = _settings(name, source=source, **options)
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
