"""Options that several commands take."""

import re
from typing import Annotated

import typer
from typer import Argument, Option

from tinywatch.model.errors import UsageError

Ray = Annotated[
    str | None,
    Option(metavar="ADDRESS", envvar="TINYWATCH_RAY", help="A Ray cluster. Default: embedded."),
]
Redis = Annotated[
    str | None, Option(metavar="URL", envvar="TINYWATCH_REDIS", help="A Redis. Default: embedded.")
]
DEVICE = Option(metavar="auto|cpu|cuda", envvar="TINYWATCH_DEVICE")
Device = Annotated[str, DEVICE]
LogFormat = Annotated[str, Option(metavar="text|json", envvar="TINYWATCH_LOG_FORMAT")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Frames = Annotated[
    str | None, Option(metavar="A:B", help="Frames of a video file, from 0, with B left out.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is at --out.")]

MIN_SCORE = Option(help="Leave out boxes that score less. Default: the model's own limits.")
IOU = Option(help="Of two boxes that overlap more, keep the better. Default: the model's own.")
MODEL_KINDS = "A trained model, hf:ORG/NAME, torchvision:NAME or a YOLO .onnx file"
Teacher = Annotated[
    str | None, Option(metavar="MODEL", help="The model to learn from. Default: the general one.")
]
Sources = Annotated[list[str], Argument(help="Video files, folders, and rtsp(s) or http(s) URLs.")]
CLASSES = Option(metavar="A,B", help="Only these classes.")
Fps = Annotated[
    float | None, Option(help="Frames a second. Default: all of a file, 5 of a camera.")
]


Region = Annotated[
    str | None, Option(metavar="X1,Y1,X2,Y2", help="Look only here, in fractions of the picture.")
]
Tiles = Annotated[
    str | None, Option(metavar="CxR", help="Look at overlapping tiles, for small objects.")
]
Track = Annotated[bool | None, Option(help="Follow objects from frame to frame. Default: on.")]
Lazy = Annotated[bool | None, Option(help="Carry boxes over while the scene is still.")]
Start = Annotated[
    str | None,
    Option(metavar="TIME|PATTERN", help="When a file began, or its name's form: %Y%m%d_%H%M%S."),
]


def commands(about: str) -> typer.Typer:
    return typer.Typer(
        help=about,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def parse_frames(text: str | None) -> slice | None:
    if text is None:
        return None
    if not (ends := re.fullmatch(r"\s*([0-9]{0,12})\s*:\s*([0-9]{0,12})\s*", text)):
        raise UsageError(f"--frames is written A:B, A: or :B, not {text!r}")
    return slice(*(int(end) if end else None for end in ends.groups()))
