"""Changing the sinks, by call or by configuration file."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tinywatch.model.errors import UsageError, show_path
from tinywatch.model.names import nearest
from tinywatch.pipeline.service.catalog import Catalog
from tinywatch.pipeline.sinks.book import named, place_groups, read_sinks, write_sinks
from tinywatch.pipeline.sinks.spec import SinkSpec, parse_sink
from tinywatch.pipeline.sinks.trial import check_sink
from tinywatch.pipeline.sources import check_name

log = logging.getLogger(__name__)


def add_sink(catalog: Catalog, name: str, values: Mapping[str, Any], replace: bool) -> None:
    name, spec = check_name(name, "sink"), parse_sink(values)
    check_sink(name, spec)

    def add(specs: dict[str, SinkSpec]) -> None:
        if name in specs and not replace and specs[name].digest != spec.digest:
            raise UsageError(f"there is a sink {name} already; --replace changes it")
        specs[name] = spec

    _edit(catalog, add)
    for doubt in _doubts(catalog, spec):
        log.warning("%s", doubt)


def remove_sink(catalog: Catalog, name: str) -> None:
    def remove(specs: dict[str, SinkSpec]) -> None:
        named(specs, name)
        del specs[check_name(name)]

    _edit(catalog, remove)


def merge_sink(
    before: str | None, filed: SinkSpec | None, current: SinkSpec | None
) -> tuple[SinkSpec | None, str | None]:
    """The later change wins, for the sink as a whole. Whatever loses is named in a note.

    `before` is the digest of what the file held when it was last applied.
    """
    in_file, in_use = filed and filed.digest, current and current.digest
    if in_file == in_use or not (before or filed):
        return current, None
    if in_file == before:
        why = "stays as a command changed it" if current else "in the file, but stays removed"
        return current, why
    if in_use == before:
        return filed, None if filed else "removed, as it is no longer in the file"
    if not filed:
        return current, "no longer in the file, but kept, as it was changed since"
    if not current:
        return filed, "was removed, and is back, as the file changed it"
    return filed, "the file's settings replace a command's"


def apply_file(
    catalog: Catalog, filed: Mapping[str, SinkSpec], before: Mapping[str, str], file_wins: bool
) -> list[str]:
    """Within `Catalog.change`. Returns what the user has to be told."""
    stored, specs, notes = read_sinks(catalog.store), {}, []
    for name in {**filed, **before, **stored}:
        current = stored[name].spec if name in stored else None
        was = before.get(name)
        if file_wins and (was or name in filed):
            was = current.digest if current else None
        spec, note = merge_sink(was, filed.get(name), current)
        if spec:
            specs[name] = spec
        said = [note, *(_doubts(catalog, spec) if spec and name in filed else ())]
        notes += [f"sink {name}: {one}" for one in said if one]
    write_sinks(catalog, stored, specs)
    return notes


def _edit(catalog: Catalog, edit: Callable[[dict[str, SinkSpec]], None]) -> None:
    def attempt() -> None:
        before = read_sinks(catalog.store)
        specs = {name: sink.spec for name, sink in before.items()}
        edit(specs)
        write_sinks(catalog, before, specs)

    catalog.change(attempt)
    place_groups(catalog.store)


def _doubts(catalog: Catalog, spec: SinkSpec) -> Iterator[str]:
    """A filter may name what comes later, so one that matches nothing is told of, not refused."""
    options = [catalog.defaults, *(one.spec for one in catalog.streams.values())]
    rules = {rule for one in options for rule in one.named}
    classes = {name for one in catalog.models.values() for name in one.revisions[-1].classes}
    for what, wanted, known, fold in (
        ("stream", spec.streams, catalog.streams, str),
        ("rule", spec.rules, rules, str.casefold),
        ("class", spec.classes, classes, str.casefold),
    ):
        for name in wanted:
            if fold(name) not in map(fold, known):
                like = nearest(name, sorted(known))
                yield f"so far there is no {what} {show_path(name)!r}; there is {like}"
