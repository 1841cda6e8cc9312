"""How a configuration file combines with the changes made since it was last read."""

import hashlib
import os
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel

from tinywatch.model.errors import show_path
from tinywatch.pipeline import keys
from tinywatch.pipeline.service.catalog import Catalog
from tinywatch.pipeline.service.config import Config, errors_in
from tinywatch.pipeline.service.models import Origin
from tinywatch.pipeline.service.spec import MODEL_SETTINGS, SOURCES, Options, Spec, at
from tinywatch.pipeline.service.submit import check_exists, model_path
from tinywatch.pipeline.sinks.book import place_groups
from tinywatch.pipeline.sinks.edits import apply_file
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.store import FORMAT_VERSION, read_record

Settings = TypeVar("Settings", bound=Options)


class Baseline(BaseModel):
    """A file as it was last applied."""

    version: int = FORMAT_VERSION
    streams: dict[str, Spec] = {}
    """With a hash in place of each source."""
    models: dict[str, str] = {}
    """The digest of each model's file."""
    sinks: dict[str, str] = {}
    """The digest of each one's settings."""


class Merged(NamedTuple):
    spec: Spec | None
    notes: list[str]


def without_secrets(spec: Spec) -> Spec:
    given = {key: url for key in SOURCES if (url := getattr(spec, key))}
    return spec.model_copy(
        update={key: hashlib.sha256(url.encode()).hexdigest() for key, url in given.items()}
    )


def merge(before: Spec | None, filed: Spec | None, current: Spec | None) -> Merged:
    """One stream, from the file as it was (`without_secrets`), as it is, and the service.

    For each setting, the later change wins, and an edit of the file counts as made just now.
    Whatever loses is named in a note.
    """
    if filed is None:
        if before is None or current is None:
            return Merged(current, [])
        if without_secrets(current) == before:
            return Merged(None, ["removed, as it is no longer in the file"])
        return Merged(current, ["no longer in the file, but kept, as it was changed since"])
    hashed = without_secrets(filed)
    if current is None:
        if hashed == before:
            return Merged(None, ["in the file, but stays removed"])
        return Merged(filed, ["was removed, and is back, as the file changed it"] * bool(before))
    kept, notes = {}, []
    for key in Spec.model_fields:
        in_file, in_use = getattr(filed, key), getattr(current, key)
        was = getattr(before, key) if before else None
        if in_file == in_use:
            continue
        if getattr(hashed, key) == was:
            kept[key] = in_use
            notes.append(f"{key} stays {_show(key, in_use)}; the file has {_show(key, in_file)}")
        elif getattr(without_secrets(current), key) != was:
            notes.append(f"the file's {key}, {_show(key, in_file)}, replaces {_show(key, in_use)}")
    return Merged(filed.model_copy(update=kept), notes)


def _show(key: str, value: Any) -> str:
    if key in SOURCES and value:
        return Source.parse(value).shown
    if isinstance(value, tuple | dict):
        return ",".join(map(str, value)) or ("all" if key == "classes" else "none")
    return (
        "the default" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
    )


def apply(
    config: Config, catalog: Catalog, *, file_wins: bool = False, only_check: bool = False
) -> list[str]:
    """Changes all that the file asks for, or nothing. Returns what the user has to be told."""
    with errors_in(config.path, config.document):
        notes = catalog.change(
            lambda: _Application(config, catalog, file_wins).run(), only_check=only_check
        )
    if not only_check:
        place_groups(catalog.store)
    return notes


class _Application:
    def __init__(self, config: Config, catalog: Catalog, file_wins: bool) -> None:
        self._config = config
        self._catalog = catalog
        self._file_wins = file_wins
        self._key = show_path(os.path.abspath(config.path))  # noqa: PTH100
        stored = catalog.store.redis.hget(keys.CONFIGS, self._key)
        self._before = read_record(Baseline, stored or b"{}")
        self._after = Baseline()
        self._names: dict[Origin, str] = {}
        self._notes: list[str] = []

    def run(self) -> list[str]:
        config, catalog = self._config, self._catalog
        with at("defaults"):
            catalog.set_defaults(self._with_stored_model(config.defaults), config.service)
            if catalog.defaults.model:
                catalog.check(Options())
        for name in config.streams | self._before.streams:
            with at("streams", name):
                self._merge_stream(name)
        catalog.check_all()
        with at("sinks"):
            self._notes += apply_file(catalog, config.sinks, self._before.sinks, self._file_wins)
        self._after.sinks = {name: spec.digest for name, spec in config.sinks.items()}
        catalog.write("HSET", keys.CONFIGS, self._key, self._after.model_dump_json())
        return self._notes

    def _merge_stream(self, name: str) -> None:
        catalog, filed = self._catalog, self._config.streams.get(name)
        if filed:
            filed = self._with_stored_model(filed)
            self._after.streams[name] = without_secrets(filed)
        current = catalog.streams[name].spec if name in catalog.streams else None
        before = self._before.streams.get(name)
        spec, notes = merge(
            current and without_secrets(current) if self._file_wins else before, filed, current
        )
        self._notes += [f"{name}: {note}" for note in notes]
        if spec is None and current:
            catalog.remove(name, may_return=True)  # a slip in the file is soon made
        elif spec and spec != current:
            if not current or current.source != spec.source:
                with at("source"):
                    check_exists(spec.source)
            catalog.put(name, spec)

    def _with_stored_model(self, options: Settings) -> Settings:
        stored = {}
        for key in MODEL_SETTINGS:
            if path := (given := getattr(options, key)) and model_path(
                given, self._config.path.parent
            ):
                with at(key):
                    self._names[path] = stored[key] = self._names.get(path) or self._store_model(
                        path
                    )
        return options.model_copy(update=stored)

    def _store_model(self, path: Origin) -> str:
        catalog = self._catalog
        name, file = catalog.name_for(path), catalog.read_model(path)
        origin, digest = file.described.origin, file.described.digest
        self._after.models[origin] = digest
        latest = catalog.models[name].revisions[-1] if name in catalog.models else None
        if latest and self._before.models.get(origin) == digest and not self._file_wins:
            if latest.digest != digest:
                self._notes.append(f"{latest.label} stays in use, as it is newer than {origin}")
        elif (added := catalog.add_model(name, file)) != latest and latest:
            self._notes.append(f"{origin} is now {added.label}, and replaces {latest.label}")
        return name
