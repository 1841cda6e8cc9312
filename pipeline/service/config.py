"""The service's configuration file."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field

from tinywatch.model.errors import UsageError, show_path
from tinywatch.model.userfile import read_text
from tinywatch.pipeline.service.document import Document
from tinywatch.pipeline.service.spec import (
    NOT_SETTINGS,
    Options,
    SettingError,
    Spec,
    Text,
    at,
    parse,
)
from tinywatch.pipeline.service.submit import located
from tinywatch.pipeline.service.wanted import Limits
from tinywatch.pipeline.sinks.book import check_count
from tinywatch.pipeline.sinks.spec import SinkSpec, parse_sink
from tinywatch.pipeline.sinks.trial import check_sink
from tinywatch.pipeline.sources import check_name

PASTED_SPACE = re.compile(r"(?m)(^ *-?|:)\xa0")  # as a web page gives it


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


class Service(Limits, frozen=True, extra="forbid"):
    redis: str | None = Field(default=None, repr=False)
    ray: str | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    host: Text = "127.0.0.1"
    port: int | None = Field(default=None, ge=0, le=65_535)
    media: Annotated[tuple[Text, ...], BeforeValidator(_listed)] = ()
    """The folders whose files the HTTP API may read."""


class _Top(Service, frozen=True):
    defaults: Any = None
    streams: Any = None
    sinks: Any = None


@dataclass(frozen=True)
class Config:
    path: Path
    service: Service
    defaults: Options
    streams: dict[str, Spec]
    sinks: dict[str, SinkSpec]
    document: Document

    @classmethod
    def read(cls, path: Path, variables: Mapping[str, str] = os.environ) -> Self:
        """Raises UsageError with the file, the line and the keys that lead to what is wrong."""
        needs = "it needs `streams:`, with a line `NAME: SOURCE` for each below it"
        with settings_in(path, variables, needs) as (document, values):
            top = parse(_Top, values)
            with at("defaults"):
                defaults = parse(Options, _settings(top.defaults))
            with at("streams"):
                streams = dict(_streams(_settings(top.streams), path.parent))
            with at("sinks"):
                sinks = dict(_sinks(_settings(top.sinks), path.parent))
        return cls(path, top, defaults, streams, sinks, document)

    @property
    def media(self) -> list[Path]:
        return [self.path.parent / os.path.expanduser(one) for one in self.service.media]  # noqa: PTH111


@contextmanager
def settings_in(
    path: Path, variables: Mapping[str, str], needs: str
) -> Iterator[tuple[Document, dict[str, Any]]]:
    """The block's errors get the file and the line. `needs` is the error if it has no settings."""
    text = read_text(path)
    try:
        with errors_in(path, None):
            document = Document(text, variables)
        with errors_in(path, document):
            if not isinstance(values := document.values(), dict):
                raise UsageError(needs)
            # Keys that start with x- are there to hold anchors.
            yield document, {key: one for key, one in values.items() if key[:2] != "x_"}
    except UsageError as error:
        if not (found := PASTED_SPACE.search(text)):
            raise
        line = text.count("\n", 0, found.start()) + 1
        raise UsageError(f"{error}; line {line} has a no-break space: type a plain one") from None


@contextmanager
def errors_in(path: Path, document: Document | None) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        line = document.line(error.place) if document and isinstance(error, SettingError) else None
        raise UsageError(f"{show_path(path)}{f', line {line}' if line else ''}: {error}") from None


def _settings(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise UsageError(NOT_SETTINGS)
    return value or {}


def _streams(values: dict[str, Any], folder: Path) -> Iterator[tuple[str, Spec]]:
    for name, value in values.items():
        with at(name):
            spec = parse(Spec, {"source": value} if isinstance(value, str) else _settings(value))
            spec = located(spec, folder)
            name = check_name(name)
        yield name, spec


def _sinks(values: dict[str, Any], folder: Path) -> Iterator[tuple[str, SinkSpec]]:
    check_count(values)  # first, as trying each takes a moment
    for name, value in values.items():
        with at(name):
            spec = parse_sink(
                {"url": value} if isinstance(value, str) else _settings(value), folder
            )
            check_sink(name := check_name(name, "sink"), spec)
        yield name, spec
