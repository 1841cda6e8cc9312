"""The wanted streams that have not ended, as goals to place and as orders for workers."""

from tinywatch.model.decoding import Query
from tinywatch.model.layout import Size
from tinywatch.pipeline.cluster.places import Goal
from tinywatch.pipeline.cluster.records import Order
from tinywatch.pipeline.service.catalog import Catalog, Wanted
from tinywatch.pipeline.service.progress import Progress, read_progress
from tinywatch.pipeline.stream import StreamModel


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
            name: self.orders[name] if one is known.get(name) else self._order(one)
            for name, one in wanted.items()
        }
        self._made_from, self._made_with = wanted, context
        self.goals = {
            name: Goal(one.job, not one.spec.source.startswith("/")) for name, one in wanted.items()
        }

    def _order(self, wanted: Wanted) -> str:
        options, model, class_ids = self._catalog.resolve(wanted.spec)
        query = Query(
            options.min_score,
            Query.iou_threshold if options.iou is None else options.iou,
            class_ids or None,
            bool(options.across_classes),
        )
        known = StreamModel(model.label, model.digest, model.classes, Size(*model.input_size))
        source = wanted.spec.source
        order = Order(job=wanted.job, source=source, model=known, query=query, fps=options.fps)
        return order.model_dump_json()
