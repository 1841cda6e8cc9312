"""Turning what a user submits into changes of the catalog: paths made absolute, models stored."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tinywatch.model.errors import (
    ConflictError,
    NotFoundError,
    TinywatchError,
    UsageError,
    show_path,
)
from tinywatch.model.names import nearest
from tinywatch.model.reference import HUB, is_published
from tinywatch.pipeline.fence import Fence
from tinywatch.pipeline.service.catalog import Catalog
from tinywatch.pipeline.service.models import Origin, find
from tinywatch.pipeline.service.spec import MODEL_SETTINGS, SOURCES, Spec, at, parse
from tinywatch.pipeline.sources import Names, Source, check_name, expand, mend_name


def locate(source: str, folder: Path) -> str:
    """A URL as FFmpeg needs it, or an absolute path. A relative one starts from `folder`."""
    if not Source.parse(source).is_url:
        source = os.path.abspath(folder / os.path.expanduser(source))  # noqa: PTH100, PTH111
    return Source.parse(source).location


def located(spec: Spec, folder: Path) -> Spec:
    sources = {}
    for key in SOURCES:
        with at(key):
            sources[key] = (given := getattr(spec, key)) and locate(given, folder)
    return spec.model_copy(update=sources)


def check_exists(location: str) -> None:
    source = Source.parse(location)
    if os.path.isdir(location):  # noqa: PTH112, as it never raises
        raise UsageError(f"{source.shown} is a folder: add those with `tinywatch streams add`")
    if not source.is_url and not os.path.isfile(location):  # noqa: PTH113
        raise UsageError(f"there is no file {source.shown}, and a camera's URL starts with rtsp://")


def model_path(reference: str, folder: Path) -> Origin | None:
    """The file or the published model that a stream's `model` means; None for a name."""
    if reference.startswith(f"{HUB}."):
        return f"{HUB}{os.path.abspath(folder / reference.removeprefix(HUB))}"  # noqa: PTH100
    if is_published(reference):
        return reference
    path = folder / os.path.expanduser(reference)  # noqa: PTH111
    return path if "/" in reference or os.path.isfile(path) else None  # noqa: PTH113


class Submission:
    """One call's changes. Use it within `Catalog.change`."""

    def __init__(
        self, catalog: Catalog, folder: Path, *, same_machine: bool, fence: Fence | None = None
    ) -> None:
        """With a `fence`, new sources keep within it, and models are only the service's own."""
        self._fence = fence
        self._catalog = catalog
        self._folder = folder
        self._same_machine = same_machine
        self.changed: list[str] = []
        self._models_before = dict(catalog.models)

    def add(self, name: str, values: Mapping[str, Any], *, update: bool = False) -> list[str]:
        """Returns its streams: a folder gives one for each video in it."""
        name, spec = check_name(name), self._settle(values)
        streams = self._streams_of(name, spec.source)
        for stream, source in streams.items():
            one, old = spec.model_copy(update={"source": source}), self._catalog.streams.get(stream)
            if old and update:
                one = old.spec.model_copy(update={k: v for k, v in one if v is not None})
            if old and old.spec == one:
                continue
            if old and not update:
                raise ConflictError(
                    f"there is a stream {stream} with other settings: update that one"
                )
            self._put(stream, one)
            self.changed.append(stream)
        return list(streams)

    def update(self, name: str, values: Mapping[str, Any]) -> None:
        old = self._catalog.named(name).spec
        given = self._settle(values, old.source)
        self._put(name, old.model_copy(update={key: getattr(given, key) for key in values}))
        spec = self._catalog.named(name).spec
        if given.model and "model" in values:
            chosen, used = (
                find(self._catalog.models, given.model),
                self._catalog.resolve(spec, name),
            )
            if used.teacher and not chosen.slow and used.model not in (chosen, used.teacher):
                raise UsageError(
                    f"{name} learns, so {used.model.label} serves it: add --no-learn, or replace"
                    f" that with `tinywatch models add FILE --name {used.model.name}`"
                )
        if not values.keys() - {"source"}:
            self._catalog.restart(name)

    def arm(self, name: str, rule: str | None, armed: bool) -> None:
        options = self._catalog.named(name).spec.over(self._catalog.defaults)
        if rule is None:
            self.update(name, {"armed": armed})
            return
        for kind in "zones", "lines":
            if rule in (rules := getattr(options, kind) or {}):
                changed = rules[rule].model_copy(update={"armed": armed})
                self.update(name, {kind: rules | {rule: changed}})
                return
        raise NotFoundError(
            f"{name} has no rule {show_path(rule)!r}; it has {nearest(rule, options.named)}"
        )

    def finish(self) -> None:
        """Refuses a model's new revision that another stream could not use."""
        models = self._catalog.models
        if any(models[name] is not history for name, history in self._models_before.items()):
            self._catalog.check_all()

    def _put(self, name: str, spec: Spec) -> None:
        old = self._catalog.streams.get(name)
        if self._same_machine and not (old and old.spec.source == spec.source):
            with at("source"):
                check_exists(spec.source)
        self._catalog.put(name, spec, confined=bool(self._fence))

    def _settle(self, values: Mapping[str, Any], old_source: str | None = None) -> Spec:
        plain = ({"source": old_source} if old_source else {}) | dict(values)
        for key, value in values.items():
            if isinstance(value, os.PathLike):
                plain[key] = os.path.join(os.curdir, value)  # noqa: PTH118, to keep the "./"
        spec = parse(Spec, plain)
        if self._fence:
            return located(self._admitted(spec, values.keys(), self._fence), self._folder)
        spec = located(spec, self._folder)
        stored = {}
        for key in MODEL_SETTINGS:
            with at(key):
                stored[key] = (reference := getattr(spec, key)) and self._store_model(reference)
        return spec.model_copy(update=stored)

    def _admitted(self, spec: Spec, given: Collection[str], fence: Fence) -> Spec:
        if spec.teacher:  # or it would be looked up only once the stream learns
            with at("teacher"):
                find(self._catalog.models, spec.teacher)
        admitted = {}
        for key in SOURCES:
            if key in given and (source := getattr(spec, key)):
                with at(key):
                    admitted[key] = fence.admit(source)
        return spec.model_copy(update=admitted)

    def _store_model(self, reference: str) -> str:
        """What the stream keeps in place of a path."""
        catalog = self._catalog
        if not (path := model_path(reference, self._folder)):
            return reference
        name, file = catalog.name_for(path), catalog.read_model(path)
        if reference in catalog.models and name != reference:
            raise UsageError(
                f"{reference} is one of the service's models, and also another model's file here:"
                f" write ./{reference} for the file, or run this elsewhere for the service's"
            )
        revisions = catalog.revisions(name)
        same = [one for one in revisions if one.digest == file.described.digest]
        if same and same[-1] is not revisions[-1]:
            return reference if reference in catalog.models else same[-1].label
        return catalog.add_model(name, file).name

    def _streams_of(self, name: str, location: str) -> dict[str, str]:
        if not os.path.isdir(location):  # noqa: PTH112
            return {name: location}
        try:
            sources = expand(location)
        except TinywatchError as error:
            raise UsageError(f"{show_path(location)}: {error}") from None
        streams, names = {}, Names()
        for source in sources:
            inside = Path(source.location).relative_to(location).with_suffix("")
            with at("source"):  # a folder can hold links
                path = self._fence.admit(source.location) if self._fence else source.location
            streams[names.take(mend_name(f"{name} {inside}"))] = path
        return streams
