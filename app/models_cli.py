"""`tinywatch models`: the service's models and their revisions."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tinywatch.app.options import IOU, MODEL_KINDS, AsJson, Overwrite, Redis, commands
from tinywatch.app.output import say
from tinywatch.app.streams_cli import connect
from tinywatch.model.names import nearest

models = commands("Add, list, export and roll back models.")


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
    iou: Annotated[float | None, IOU] = None,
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
