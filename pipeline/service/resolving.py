"""Which model serves a stream, which teaches it, and with what settings."""

from collections.abc import Sequence
from typing import NamedTuple

from tinywatch.model.errors import UsageError
from tinywatch.model.framing import Framing
from tinywatch.model.names import class_ids
from tinywatch.model.reference import GENERAL, short_name
from tinywatch.pipeline.service.models import History, Revision, find
from tinywatch.pipeline.service.spec import Options, Spec, at
from tinywatch.pipeline.sources import mend_name, name_variants


class Resolved(NamedTuple):
    options: Options
    """With the defaults."""
    model: Revision
    """The one that serves. A stream that learns starts with its teacher."""
    class_ids: tuple[int, ...]
    teacher: Revision | None = None

    @property
    def framing(self) -> Framing:
        return self.model.framing.changed(self.options.region, self.options.tiles)


class NoGeneralError(UsageError):
    """The general detector is needed, and has to be stored first."""


def learns(spec: Options, defaults: Options) -> bool:
    wanted = defaults.learn if spec.learn is None else spec.learn
    return bool(wanted) and not (isinstance(spec, Spec) and spec.is_file)


def resolve(
    spec: Options, defaults: Options, models: dict[str, History], learned: Sequence[Revision]
) -> Resolved:
    """`learned` is the stream's latest student, if it has one. Raises SettingError."""
    options = spec.over(defaults)
    with at("model"):
        model = find(models, options.model) if options.model else None
    teacher = None
    if learns(spec, defaults):
        with at("teacher"):
            given = find(models, options.teacher) if options.teacher else None
        teacher = given or (model if model and model.slow else _general(models))
        with at("classes"):
            class_ids(options.classes or (), teacher.classes)
        wanted = _folded(options.classes or ())
        students = (one for one in (*learned, model) if one and not one.slow)
        model = next((one for one in students if wanted <= _folded(one.classes)), teacher)
    model = model or _general(models)
    with at("classes"):
        return Resolved(options, model, class_ids(options.classes or (), model.classes), teacher)


def _folded(names: tuple[str, ...]) -> set[str]:
    return {name.casefold() for name in names}


def _general(models: dict[str, History]) -> Revision:
    for name in name_variants(mend_name(short_name(GENERAL))):
        if name not in models:
            break
        if models[name].revisions[0].origin == GENERAL:
            return models[name].revisions[-1]
    raise NoGeneralError("the general detector has not been added")
