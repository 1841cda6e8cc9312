"""The service's models. A name has numbered revisions, and streams follow its latest."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field

from tinywatch.model.errors import TinywatchError, UsageError, show_path
from tinywatch.model.names import nearest
from tinywatch.pipeline.events import Moment
from tinywatch.pipeline.store import FORMAT_VERSION, model_digest


class Revision(BaseModel, frozen=True):
    name: str
    revision: int
    digest: str
    arch: str
    classes: tuple[str, ...]
    input_size: tuple[int, int]
    origin: str
    """The file that it came from."""
    added: Moment = Field(default_factory=lambda: datetime.now(UTC))

    @property
    def label(self) -> str:
        return f"{self.name}@{self.revision}"


class History(BaseModel, frozen=True):
    version: int = FORMAT_VERSION
    revisions: tuple[Revision, ...]


@dataclass(frozen=True)
class ModelFile:
    content: bytes
    described: Revision
    """With no name or number yet."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """Raises UsageError unless the file is a model that runs."""
        from tinywatch.model.engine import load_engine  # the client imports NumPy only for this
        from tinywatch.model.saved import Model

        model = Model.load(path)
        try:
            load_engine(model)
        except TinywatchError as error:
            raise UsageError(f"cannot use the model {show_path(path)}: {error}") from None
        content, spec = model.to_bytes(), model.spec
        described = Revision(
            name="",
            revision=0,
            digest=model_digest(content),
            arch=spec.arch,
            classes=spec.classes,
            input_size=spec.input_size,
            origin=show_path(os.path.abspath(path)),  # noqa: PTH100, as a link may be repointed
        )
        return cls(content, described)


def find(models: dict[str, History], reference: str) -> Revision:
    """`gate` is the latest revision, and `gate@2` the second. Raises UsageError."""
    name, pinned, number = reference.partition("@")
    if name not in models:
        have = f"it has {nearest(name, models)}" if models else "add one: tinywatch models add FILE"
        raise UsageError(f"the service has no model {show_path(reference)!r}; {have}")
    revisions = models[name].revisions
    if not pinned:
        return revisions[-1]
    for revision in revisions:
        if str(revision.revision) == number:
            return revision
    raise UsageError(f"the model {name} has the revisions {name}@1 to {revisions[-1].label}")
