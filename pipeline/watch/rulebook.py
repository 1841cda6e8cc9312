"""Rules from a file: one stream's settings, or a whole configuration with those of many."""

import os
from collections import ChainMap, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import yaml

from tinywatch.model.errors import UsageError, show_path
from tinywatch.model.names import nearest
from tinywatch.pipeline.service.config import Service, settings_in
from tinywatch.pipeline.service.spec import (
    NOT_SETTINGS,
    SOURCES,
    Options,
    SettingError,
    at,
    parse,
)
from tinywatch.pipeline.service.submit import locate, model_path
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.watch.rules import NAMED, Rules

PARTS = ("streams", "defaults")


@dataclass(frozen=True)
class Rulebook:
    defaults: Options = field(default_factory=Options)
    streams: dict[str, Options] = field(default_factory=dict)
    """Without the defaults."""
    files: dict[str, str] = field(default_factory=dict, repr=False)
    """The stream whose source each is."""

    @classmethod
    def read(cls, given: str | os.PathLike[str] | Mapping[str, Any] | None) -> Self:
        """Raises UsageError. A camera's password is of no use here, so it need not be set."""
        if given is None or isinstance(given, Mapping):
            return cls._of(given or {}, Path())
        path, variables = Path(given), ChainMap[str, str](os.environ, defaultdict(str))
        needs = "it needs settings, such as `zones:` or `lines:`"
        with settings_in(path, variables, needs) as (_, values):
            return cls._of(values, path.parent)

    def options_for(self, source: Source, stream: str | None) -> Options:
        """Those of `stream`; else of the one with the source's path or name, or the only one."""
        if not self.streams and stream is None:
            return self.defaults
        only = [*self.streams] if len(self.streams) == 1 else []
        names = self.files.get(source.location), source.name, *only
        if not (name := stream or next((one for one in names if one in self.streams), None)):
            raise UsageError(
                f"the configuration has no stream {source.name}: say with --stream whose rules"
                f" {source.shown} gets; there is {nearest(source.name, self.streams)}"
            )
        if name not in self.streams:
            raise UsageError(
                f"the configuration has no stream {show_path(name)!r};"
                f" there is {nearest(name, self.streams)}"
            )
        return self.streams[name].over(self.defaults)

    def settings_of(self, stream: str) -> dict[str, Any]:
        """As changes to a running stream: they replace its zones, lines and masks."""
        options = self.options_for(Source("", stream, stream), stream if self.streams else None)
        return dict.fromkeys(NAMED) | {key: one for key, one in options if one is not None}

    @classmethod
    def _of(cls, values: Mapping[str, Any], folder: Path) -> Self:
        if not values.keys() & PARTS:
            for key in values.keys() & SOURCES:
                raise SettingError("give it on the command line, or under `streams:`", (key,))
            return cls(_options(values, folder))
        for key in values.keys() - {*PARTS, "sinks", *Service.model_fields}:
            raise SettingError("it belongs under `defaults:`, or under a stream", (key,))
        with at("defaults"):
            book = cls(_options(values.get("defaults"), folder))
        if not isinstance(streams := values.get("streams") or {}, Mapping):
            raise SettingError(NOT_SETTINGS, ("streams",))
        for name, given in streams.items():
            settings = {"source": given} if isinstance(given, str) else given
            with at("streams", name):
                book.streams[name] = _options(settings, folder)
            if isinstance(source := (settings or {}).get("source"), str):
                with suppress(UsageError):  # a camera's URL may lack its variables
                    book.files[locate(source, folder)] = name
        return book


def to_yaml(rules: Rules) -> str:
    """What `Rulebook.read` reads back as the same rules."""
    values = rules.model_dump(mode="json", exclude_defaults=True)
    text = yaml.safe_dump(values, allow_unicode=True, default_flow_style=None, sort_keys=False)
    return text.replace("${", "$${")


def _options(values: Any, folder: Path) -> Options:
    if not isinstance(values, Mapping | None):
        raise SettingError(NOT_SETTINGS)
    options = parse(Options, {k: one for k, one in (values or {}).items() if k not in SOURCES})
    if options.model and (path := model_path(options.model, folder)):
        return options.model_copy(update={"model": os.fspath(path)})
    return options
