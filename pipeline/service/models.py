"""The service's models. A name has numbered revisions, and streams follow its latest."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import BaseModel, Field

from tinywatch.model.errors import NotFoundError, TinywatchError, UsageError, show_path
from tinywatch.model.framing import Framing
from tinywatch.model.names import nearest
from tinywatch.model.reference import is_published, open_model
from tinywatch.pipeline.events import Moment
from tinywatch.pipeline.store import FORMAT_VERSION, model_digest

if TYPE_CHECKING:
    from tinywatch.model.saved import AnyModel

Origin = Path | str
"""A model's file, or the reference of a published one."""


class Revision(BaseModel, frozen=True):
    name: str
    revision: int
    digest: str
    arch: str
    classes: tuple[str, ...]
    input_size: tuple[int, int] | None
    origin: str
    """The file or the stream that it came from."""
    added: Moment = Field(default_factory=lambda: datetime.now(UTC))
    slow: bool = False
    """Whether it is another library's."""
    min_scores: tuple[float, ...] = ()
    framing: Framing = Framing()
    restores: int | None = None
    """The revision that a rollback made it a copy of."""

    @property
    def label(self) -> str:
        return f"{self.name}@{self.revision}"


class History(BaseModel, frozen=True):
    version: int = FORMAT_VERSION
    revisions: tuple[Revision, ...]
    student_of: str | None = None
    """The stream whose learning adds to it."""


@dataclass(frozen=True)
class ModelFile:
    content: bytes
    described: Revision
    """With no name or number yet."""

    @classmethod
    def read(cls, origin: Origin) -> Self:
        """Raises UsageError unless it is a model. A TinySSD is also tried."""
        from tinywatch.model.engine import load_engine  # the client imports NumPy only for this
        from tinywatch.model.saved import Model

        model = open_model(origin)
        try:
            if isinstance(model, Model):
                load_engine(model)
        except TinywatchError as error:
            raise UsageError(f"cannot use the model {show_path(origin)}: {error}") from None
        if is_published(str(origin)):
            return cls.of(model, str(origin))
        return cls.of(model, show_path(os.path.abspath(origin)))  # noqa: PTH100, as links change

    @classmethod
    def of(cls, model: "AnyModel", origin: str) -> Self:
        from tinywatch.model.saved import Foreign

        content = model.to_bytes()
        described = Revision(
            name="",
            revision=0,
            digest=model_digest(content),
            arch=model.arch,
            classes=model.classes,
            input_size=model.input_size,
            origin=origin,
            slow=isinstance(model, Foreign),
            min_scores=model.min_scores,
            framing=model.framing,
        )
        return cls(content, described)


def find(models: dict[str, History], reference: str) -> Revision:
    """`gate` is the latest revision, and `gate@2` the second. Raises UsageError."""
    name, pinned, number = reference.partition("@")
    if name not in models:
        have = f"it has {nearest(name, models)}" if models else "add one: tinywatch models add FILE"
        raise NotFoundError(f"the service has no model {show_path(reference)!r}; {have}")
    revisions = models[name].revisions
    if not pinned:
        return revisions[-1]
    for revision in revisions:
        if str(revision.revision) == number:
            return revision
    first, last = revisions[0].label, revisions[-1].label
    raise UsageError(f"the model {name} has the revisions {first} to {last}")


def to_restore(models: dict[str, History], reference: str) -> Revision:
    """For a rollback: `gate@2`, or else the one before that which `gate` is now."""
    latest = find(models, reference)
    if "@" in reference:
        return latest
    now = latest.restores or latest.revision
    earlier = [one for one in models[latest.name].revisions if one.revision < now]
    if not (others := [one for one in earlier if one.digest != latest.digest]):
        raise UsageError(f"the model {latest.name} has no earlier revision")
    return others[-1]
