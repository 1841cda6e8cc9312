"""A stream as users ask for it: by command, call, configuration file or spreadsheet."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from tinywatch.model.errors import UsageError, show_path
from tinywatch.model.names import nearest
from tinywatch.pipeline.store import Record

MAX_FPS = 1000
MODEL_SETTINGS = ("model", "teacher")

Place = tuple[str | int, ...]


class SettingError(UsageError):
    """A wrong setting. Its `place` is the path of keys that leads to it."""

    def __init__(self, cause: str, place: Place = ()) -> None:
        super().__init__(f"{show_place(place)}: {cause}" if place else cause)
        self.cause = cause
        self.place = place


def show_place(place: Place) -> str:
    return ".".join(show_path(str(part)) for part in place)


def _split(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in value.replace(";", ",").split(",") if name.strip()]
    return value


Text = Annotated[str, Field(min_length=1, pattern="^[^\\x00]*$")]
Share = Annotated[float, Field(ge=0, le=1)]


class Options(BaseModel, frozen=True, extra="forbid"):
    """None leaves a setting to the service's defaults, and failing those to tinywatch's own."""

    model: Text | None = None
    classes: Annotated[tuple[str, ...], BeforeValidator(_split)] | None = None
    min_score: Share | None = None
    iou: Share | None = None
    across_classes: bool | None = None
    fps: Annotated[float, Field(gt=0, le=MAX_FPS)] | None = None
    trim: bool | None = None
    """Whether to delete the detections that all of the stream's groups have handled."""
    learn: bool | None = None
    teacher: Text | None = None
    learn_minutes: Annotated[float, Field(ge=0.25, le=600)] | None = None
    """The length of a round of training."""

    def over(self, defaults: "Options") -> "Options":
        own = {name: getattr(self, name) for name in Options.model_fields}
        return defaults.model_copy(update={k: v for k, v in own.items() if v is not None})


class Spec(Options, frozen=True):
    source: Text = Field(repr=False)


def parse(kind: type[Record], values: Mapping[Any, Any], place: Place = ()) -> Record:
    """Raises SettingError. Unlike pydantic's, its message never repeats a value."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing, and is the more useful to hear of.
        first = min(error.errors(), key=lambda one: one["type"] != "extra_forbidden")
    cause = first["msg"].replace("Input should", "must").replace("String should", "must")
    if first["type"] == "extra_forbidden":
        valid = nearest(str(first["loc"][-1]), kind.model_fields)
        cause = f"there is no such setting; there is {valid}"
    elif first["type"] == "missing":
        cause = "it is missing"
    elif first["type"] in ("string_unicode", "string_pattern_mismatch"):
        cause = "must be UTF-8 text, without NUL"
    raise SettingError(cause, (*place, *first["loc"])) from None


def setting_name(text: str) -> str:
    """`Min score` and `min-score` are `min_score`."""
    name = "_".join(text.lower().replace("-", " ").split())
    return "source" if name == "url" else name
