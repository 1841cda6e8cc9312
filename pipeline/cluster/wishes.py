"""The wanted streams that have not ended, as goals to place and as orders for workers."""

from dataclasses import replace

from tinywatch.pipeline.cluster.places import Goal
from tinywatch.pipeline.cluster.records import Order
from tinywatch.pipeline.service.catalog import Catalog
from tinywatch.pipeline.service.progress import Progress, read_progress
from tinywatch.pipeline.service.wanted import Wanted
from tinywatch.pipeline.stream import StreamModel, Teacher, query_of


class Wishes:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.progress: dict[str, Progress] = {}
        self.goals: dict[str, Goal] = {}
        self.orders: dict[str, str] = {}
        self._made_from: dict[str, Wanted] = {}
        self._made_with: object = None

    def read(self) -> None:
        """From the catalog as it was last refreshed."""
        catalog = self._catalog
        self.progress = read_progress(catalog.store, catalog.streams)
        wanted = {
            name: one for name, one in catalog.streams.items() if not self.progress[name].ended
        }
        context = catalog.defaults, catalog.models
        known = self._made_from if context == self._made_with else {}
        self.orders = {
            name: self.orders[name] if one is known.get(name) else self._order(name, one)
            for name, one in wanted.items()
        }
        self._made_from, self._made_with = wanted, context
        self.goals = {name: Goal(one.job, not one.spec.is_file) for name, one in wanted.items()}

    def _order(self, name: str, wanted: Wanted) -> str:
        resolved = self._catalog.resolve(wanted.spec, name)
        (options, model, class_ids, taught_by), framing = resolved, resolved.framing
        teacher = None
        if taught_by:
            classes = frozenset(map(str.casefold, options.classes or model.classes))
            # Whatever its kind, a teacher's frames go the slow way.
            teacher = Teacher(
                replace(StreamModel.of(taught_by), slow=True), taught_by.min_scores, classes
            )
        source, rules = wanted.spec.source, options.rules
        if wanted.spec.is_file and rules.snapshot is None:  # they would push out the cameras'
            rules = rules.model_copy(update={"snapshot": False})
        order = Order(
            job=wanted.job,
            source=source,
            model=StreamModel.of(model),
            query=query_of(options, class_ids, framing),
            fps=options.fps,
            teacher=teacher,
            framing=framing,
            rules=rules,
            start=options.start,
            lazy=bool(options.lazy),
            main_source=wanted.spec.main_source,
            confined=wanted.confined,
        )
        return order.model_dump_json()
