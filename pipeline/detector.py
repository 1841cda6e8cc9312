"""A detector: chunks of pictures in, boxes out. It holds nothing but models."""

import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, islice
from typing import Any, NamedTuple

import numpy as np

from tinywatch.model.arrays import Array, Picture
from tinywatch.model.decoding import Detections, Query, Sifted, finish
from tinywatch.model.engine import AnchorEngine, Device, Engine, load_engine, prepare_device
from tinywatch.model.errors import TinywatchError
from tinywatch.model.memory import Halving
from tinywatch.model.saved import from_bytes
from tinywatch.pipeline.store import StoreError

CACHED_MODELS = 16  # and beyond them, all that are in use: taking turns would reload every one
IN_USE_S = 60.0
NOTHING = Detections(np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int64))


class Request(NamedTuple):
    model_digest: str
    query: Query
    picture: Picture


class Failure(NamedTuple):
    cause: str
    lasting: bool
    """Whether another try would fail too."""


@dataclass(frozen=True)
class Answer:
    found: list[Detections]
    """In the order of the requests."""
    busy_s: float
    engines: frozenset[str] = frozenset()
    failures: dict[str, Failure] = field(default_factory=dict)
    """By model digest. The pictures of these models were not looked at."""
    refused: dict[int, Failure] = field(default_factory=dict)
    """By place among the requests: single pictures on which a model that works has failed."""

    def failure_of(self, place: int, model_digest: str) -> Failure | None:
        return self.failures.get(model_digest) or self.refused.get(place)

    def __reduce__(self) -> tuple[Any, ...]:
        """Travels as three arrays, as three for each picture would cost more than making them."""
        rows = [(one.boxes_xyxy, one.scores, one.class_ids) for one in self.found]
        columns = [np.concatenate(column) for column in zip(*rows, strict=True)]
        counts = [(len(one.scores), one.cut, one.faint) for one in self.found]
        return _unpack, (columns, counts, self.busy_s, self.engines, self.failures, self.refused)


def _unpack(columns: list[Array], counts: list[tuple[int, int, int]], *rest: Any) -> Answer:
    boxes, scores, class_ids = columns
    found, start = [], 0
    for count, cut, faint in counts:
        rows = slice(start, start := start + count)
        found.append(Detections(boxes[rows], scores[rows], class_ids[rows], cut, faint))
    return Answer(found, *rest)


class Detector:
    def __init__(
        self,
        fetch_model: Callable[[str], bytes],
        device: Device,
        cached_models: int = CACHED_MODELS,
    ) -> None:
        self._cached_models = cached_models
        self._fetch_model = fetch_model
        self._device: Device = device
        self._engines: OrderedDict[str, tuple[Engine, float]] = OrderedDict()
        self._halving = Halving(self._engines.clear)
        self.errors_in_a_row = 0
        self.working_since_s: float | None = None
        """When it began the chunk or the model that it is at."""

    def load(self, model_digest: str | None) -> str:
        """Gets a model ready, or just the device, and describes what will run."""
        if model_digest is None:
            return prepare_device(self._device)
        return self._engine(model_digest).description

    @property
    def batch_limit(self) -> int | None:
        """Set once the device has run out of memory."""
        return self._halving.limit

    def detect(self, chunk: Sequence[Request]) -> Answer:
        try:
            parts = self._halving.run(self._detect, chunk)
        except RuntimeError:
            self.errors_in_a_row += 1
            raise
        finally:
            self.working_since_s = None
        self.errors_in_a_row = 0
        starts = accumulate((len(part.found) for part in parts), initial=0)
        refused = {
            start + place: failure
            for part, start in zip(parts, starts, strict=False)
            for place, failure in part.refused.items()
        }
        return Answer(
            [found for part in parts for found in part.found],
            sum(part.busy_s for part in parts),
            frozenset(engine for part in parts for engine in part.engines),
            {digest: failure for part in parts for digest, failure in part.failures.items()},
            refused,
        )

    def _detect(self, chunk: Sequence[Request]) -> Answer:
        """Pictures with the same model and query make one batch, whatever their streams.

        Boxes are then made for several models' batches at once.
        """
        batches = defaultdict(list)
        for place, request in enumerate(chunk):
            batches[request.model_digest, request.query].append(place)
        engines, failures = {}, {}
        for digest, _ in batches:
            self.working_since_s = time.monotonic()
            try:
                engines[digest] = self._engine(digest)
            except TinywatchError as error:
                lasting = not isinstance(error, StoreError)
                failures[digest] = Failure(f"cannot load its model: {error}", lasting)

        started_s = time.perf_counter()
        outcomes: dict[int, Detections | Failure] = {}
        anchored = []
        for (digest, query), places in batches.items():
            engine, pictures = engines.get(digest), [chunk[place].picture for place in places]
            if isinstance(engine, AnchorEngine):
                anchored.append(_Batch(engine, engine.settled(query), places, pictures))
            elif engine:
                outcomes.update(zip(places, _detect_each(engine, pictures, query), strict=True))
        outcomes.update(_detect_together(anchored))
        refused = {place: one for place, one in outcomes.items() if isinstance(one, Failure)}
        found = {place: one for place, one in outcomes.items() if isinstance(one, Detections)}
        in_order = [found.get(place, NOTHING) for place in range(len(chunk))]
        used = frozenset(engine.description for engine in engines.values())
        return Answer(in_order, time.perf_counter() - started_s, used, failures, refused)

    def _engine(self, digest: str) -> Engine:
        engines, now_s = self._engines, time.monotonic()
        if digest in engines:
            engine, _ = engines.pop(digest)
        else:
            engine = load_engine(from_bytes(self._fetch_model(digest)), self._device)
        engines[digest] = engine, now_s
        while (
            len(engines) > self._cached_models
            and now_s - next(iter(engines.values()))[1] > IN_USE_S
        ):
            engines.popitem(last=False)
        return engine


class _Batch(NamedTuple):
    engine: AnchorEngine
    query: Query
    places: list[int]
    pictures: list[Picture]


def _detect_together(batches: Sequence[_Batch]) -> Iterator[tuple[int, Detections]]:
    """Each place in the chunk, with its boxes."""
    alike: dict[Any, list[Sifted]] = defaultdict(list)
    found: dict[int, list[Detections]] = {}
    begun = [
        one.engine.begin(one.engine.cut(one.pictures, one.query), one.query) for one in batches
    ]
    sifted = [wait() for wait in begun]
    for batch, parts in zip(batches, sifted, strict=True):
        for part in parts:
            alike[batch.query, part.logits.shape[1], type(part.logits)].append(part)
    for (query, *_), parts in alike.items():
        finished = iter(finish(parts, query))
        found |= {id(part): [*islice(finished, part.pictures_in_batch)] for part in parts}
    for (engine, query, places, pictures), parts in zip(batches, sifted, strict=True):
        of_tiles = [one for part in parts for one in found[id(part)]]
        yield from zip(places, engine.merge(of_tiles, pictures, query), strict=True)


def _detect_each(
    engine: Engine, pictures: Sequence[Picture], query: Query
) -> list[Detections | Failure]:
    """A picture that the model fails on takes no other with it."""
    try:
        return [*engine.detect(pictures, query)]
    except TinywatchError as error:
        if len(pictures) == 1:
            return [Failure(str(error), lasting=True)]
    return [one for picture in pictures for one in _detect_each(engine, [picture], query)]
