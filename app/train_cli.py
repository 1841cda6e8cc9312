"""`tinywatch train`, `eval` and `anchors`: the commands on labelled data."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tinywatch.app.options import (
    IOU,
    MODEL_KINDS,
    AsJson,
    Device,
    Frames,
    Overwrite,
    Ray,
    Region,
    Tiles,
    commands,
    parse_frames,
    split_names,
)
from tinywatch.model.errors import UsageError
from tinywatch.model.reference import short_name

labelled = commands("")

Data = Annotated[Path, Argument(help="A data set's folder or label file, or a video.")]
Labels = Annotated[
    Path | None, Option(metavar="FILE|FOLDER", help="The labels, if they are not within DATA.")
]
Format = Annotated[
    str | None, Option(metavar="voc|coco|yolo|mot|csv", help="If DATA holds several.")
]
Classes = Annotated[
    str, Option(metavar="A,B", help="Only these classes; or names for the labels' numbers.")
]
InputSize = Annotated[
    str | None, Option(metavar="WxH", help="The network's input. Default: to suit the boxes.")
]
ARCH = Option(metavar="tinyssd-fast|tinyssd-mobilenet|tinyssd")
ANY_ARCH = Option(help="tinyssd-fast, tinyssd-mobilenet, tinyssd, ssd300, ssdlite or fasterrcnn.")


@labelled.command()
def train(
    data: Data,
    out: Annotated[Path, Option(metavar="MODEL", help="The model file to write.")],
    labels: Labels = None,
    format: Format = None,
    frames: Frames = None,
    classes: Classes = "",
    region: Region = None,
    tiles: Tiles = None,
    minutes: Annotated[float | None, Option(help="How long to take. Default: 4.")] = None,
    epochs: Annotated[
        float | None, Option(help="Passes over the pictures, in place of --minutes.")
    ] = None,
    init: Annotated[str | None, Option(metavar="MODEL", help="Fine-tune this model.")] = None,
    arch: Annotated[str | None, ANY_ARCH] = None,
    anchors: Annotated[str, Option(metavar="fitted|textbook")] = "fitted",
    size: InputSize = None,
    seed: int = 0,
    workers: Annotated[int, Option(help="Processes that train together, one for a GPU.")] = 1,
    storage: Annotated[
        str | None, Option(metavar="FOLDER|s3://…", help="For checkpoints; shared by all nodes.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Default: MODEL.html.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue an interrupted run.")] = False,
    overwrite: Overwrite = False,
    ray: Ray = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Train a detector on labelled pictures or video, and score it on some that are held out."""
    from tinywatch.app.train import show_result, training_progress
    from tinywatch.workers import train

    with training_progress() as on_step:
        trained = train(
            data,
            out=out,
            labels=labels,
            format=format,
            frames=parse_frames(frames),
            classes=split_names(classes),
            region=region,
            tiles=tiles,
            arch=arch,
            anchors=anchors,
            size=_parse_size(size),
            init=init,
            minutes=minutes,
            epochs=epochs,
            seed=seed,
            workers=workers,
            storage=storage,
            report=report,
            resume=resume,
            overwrite=overwrite,
            ray=ray,
            device=device,
            on_step=on_step,
        )
    show_result(trained, out, as_json=as_json)


@labelled.command("eval")
def evaluate(
    model: Annotated[str, Argument(help=f"{MODEL_KINDS}, or a .json file of COCO detections.")],
    data: Data,
    labels: Labels = None,
    format: Format = None,
    frames: Frames = None,
    classes: Classes = "",
    region: Region = None,
    tiles: Tiles = None,
    split: Annotated[
        str | None,
        Option(metavar="train|val|test|all", help="Default: the first of test, val and all."),
    ] = None,
    iou: Annotated[float | None, IOU] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Default: MODEL.eval.html, in this folder.")
    ] = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Score a model on labelled data that it was not trained on, and write a report."""
    from tinywatch.app.train import scoring_progress, show_evaluated
    from tinywatch.workers import evaluate

    with scoring_progress() as on_progress:
        evaluated = evaluate(
            model,
            data,
            labels=labels,
            format=format,
            frames=parse_frames(frames),
            classes=split_names(classes),
            region=region,
            tiles=tiles,
            split=split,
            iou=iou,
            report=report or f"{short_name(model)}.eval.html",
            device=device,
            on_progress=on_progress,
        )
    show_evaluated(evaluated, as_json=as_json)


@labelled.command()
def anchors(
    data: Data,
    labels: Labels = None,
    format: Format = None,
    frames: Frames = None,
    classes: Classes = "",
    region: Region = None,
    tiles: Tiles = None,
    arch: Annotated[str, ARCH] = "tinyssd-fast",
    size: InputSize = None,
    out: Annotated[Path, Option(metavar="FILE.png", help="The picture.")] = Path("anchors.png"),
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Fit anchors to a data set, compare them with the textbook's, and draw both."""
    from tinywatch.app.train import show_anchors
    from tinywatch.workers import study_anchors

    study = study_anchors(
        data,
        labels=labels,
        format=format,
        frames=parse_frames(frames),
        classes=split_names(classes),
        region=region,
        tiles=tiles,
        arch=arch,
        size=_parse_size(size),
        out=out,
        overwrite=overwrite,
    )
    show_anchors(study, out, as_json=as_json)


def _parse_size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (sides := re.fullmatch(r"\s*([0-9]{1,6})\s*(?:[xX×]\s*([0-9]{1,6})\s*)?", text)):
        raise UsageError(f"--size is written WIDTHxHEIGHT, not {text!r}")
    return int(sides[1]), int(sides[2] or sides[1])
