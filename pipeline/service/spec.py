"""A stream as users ask for it: by command, call, configuration file or spreadsheet."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from tinywatch.model.errors import UsageError, show_path
from tinywatch.model.framing import Region, Tiles, parse_region, parse_tiles
from tinywatch.model.names import nearest
from tinywatch.pipeline.filmed import check_start
from tinywatch.pipeline.store import Record
from tinywatch.pipeline.watch.rules import Line, Rules, Share, Zone, checked

MAX_FPS = 1000
MODEL_SETTINGS = ("model", "teacher")
SOURCES = ("source", "main_source")
PARTS: dict[object, type[BaseModel]] = {"zones": Zone, "lines": Line}
NOT_SETTINGS = "must be lines of `KEY: VALUE`, with a space after the colon and no dash"

Place = tuple[str | int, ...]


class SettingError(UsageError):
    """A wrong setting. Its `place` is the path of keys that leads to it."""

    def __init__(self, cause: str, place: Place = ()) -> None:
        super().__init__(f"{show_place(place)}: {cause}" if place else cause)
        self.cause = cause
        self.place = place


@contextmanager
def at(*place: str | int) -> Iterator[None]:
    """Gives a UsageError within the block its place."""
    try:
        yield
    except SettingError as error:
        raise SettingError(error.cause, (*place, *error.place)) from None
    except UsageError as error:
        raise SettingError(str(error), place) from None


def show_place(place: Place) -> str:
    return ".".join(show_path(str(part)) for part in place)


Text = Annotated[str, Field(min_length=1, pattern="^[^\\x00]*$")]


class Options(Rules, frozen=True):
    """None leaves a setting to the service's defaults, and failing those to tinywatch's own."""

    model: Text | None = None
    iou: Share | None = None
    across_classes: bool | None = None
    fps: Annotated[float, Field(gt=0, le=MAX_FPS)] | None = None
    lazy: bool | None = None
    """Whether to save work while the scene is still."""
    trim: bool | None = None
    """Whether to delete the detections that all of the stream's groups have handled."""
    learn: bool | None = None
    teacher: Text | None = None
    learn_minutes: Annotated[float, Field(ge=0.25, le=600)] | None = None
    """The length of a round of training."""
    region: Annotated[Region, BeforeValidator(checked(parse_region))] | None = None
    tiles: Annotated[Tiles, BeforeValidator(checked(parse_tiles))] | None = None
    start: Annotated[Text, BeforeValidator(checked(check_start))] | None = None
    """When a file was filmed, or how its name tells that."""

    @property
    def rules(self) -> Rules:
        return Rules.model_construct(**{name: getattr(self, name) for name in Rules.model_fields})

    def over(self, defaults: "Options") -> "Options":
        own = {name: getattr(self, name) for name in Options.model_fields}
        return defaults.model_copy(update={k: v for k, v in own.items() if v is not None})


class Spec(Options, frozen=True):
    source: Text = Field(repr=False)
    main_source: Text | None = Field(default=None, repr=False)
    """A camera's larger stream, for evidence alone."""

    @property
    def is_file(self) -> bool:
        """Once it is located, a source is a URL or an absolute path."""
        return self.source.startswith("/")


def parse(kind: type[Record], values: Mapping[Any, Any], place: Place = ()) -> Record:
    """Raises SettingError. Unlike pydantic's, its message never repeats a value."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise explained(error.errors(), kind, place) from None


def explained(errors: Sequence[Any], kind: type[BaseModel], place: Place = ()) -> SettingError:
    """The most useful of pydantic's errors: a misspelt key also leaves the right one missing."""
    first = min(errors, key=lambda one: one["type"] != "extra_forbidden")
    cause = first["msg"].replace("Input should", "must").replace("String should", "must")
    cause, where = cause.removeprefix("Value error, "), [*first["loc"]]
    if first["type"] == "extra_forbidden":
        within = PARTS.get(where[0], kind) if where[1:] else kind
        valid = nearest(str(where[-1]), within.model_fields)
        cause = f"there is no such setting; there is {valid}"
    elif first["type"] == "missing":
        cause = "it is missing"
    elif first["type"] in ("dict_type", "model_type"):
        cause = NOT_SETTINGS
    elif first["type"] == "too_long":
        cause = f"it has more than the limit of {first['ctx']['max_length']}"
    elif first["type"] in ("string_unicode", "string_pattern_mismatch"):
        cause = "must be UTF-8 text, without NUL"
    return SettingError(cause, (*place, *(one for one in where if one != "[key]")))


def setting_name(text: str) -> str:
    """`Min score` and `min-score` are `min_score`."""
    name = "_".join(text.lower().replace("-", " ").split())
    return "source" if name == "url" else name
