"""A detector: chunks of pictures in, boxes out. It holds nothing but models."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tinywatch.model.arrays import Array, Picture
from tinywatch.model.decoding import Detections, Query
from tinywatch.model.engine import Device, Engine, load_engine
from tinywatch.model.saved import Model

CACHED_MODELS = 64


class Request(NamedTuple):
    model_digest: str
    query: Query
    picture: Picture


@dataclass(frozen=True)
class Answer:
    found: list[Detections]
    """In the order of the requests."""
    busy_s: float

    def __reduce__(self) -> tuple[Any, ...]:
        """Travels as three arrays, as three for each picture would cost more than making them."""
        rows = [(one.boxes_xyxy, one.scores, one.class_ids) for one in self.found]
        columns = [np.concatenate(column) for column in zip(*rows, strict=True)]
        counts = [(len(one.scores), one.cut) for one in self.found]
        return _unpack, (columns, counts, self.busy_s)


def _unpack(columns: list[Array], counts: list[tuple[int, int]], busy_s: float) -> Answer:
    boxes, scores, class_ids = columns
    found, start = [], 0
    for count, cut in counts:
        rows = slice(start, start := start + count)
        found.append(Detections(boxes[rows], scores[rows], class_ids[rows], cut))
    return Answer(found, busy_s)


class Detector:
    def __init__(self, fetch_model: Callable[[str], bytes], device: Device) -> None:
        @lru_cache(CACHED_MODELS)
        def engine(digest: str) -> Engine:
            return load_engine(Model.from_bytes(fetch_model(digest)), device)

        self._engine = engine

    def load(self, model_digest: str) -> str:
        """Gets a model ready, and describes the engine that runs it."""
        return self._engine(model_digest).description

    def detect(self, chunk: Sequence[Request]) -> Answer:
        """Pictures with the same model and query make one batch, whatever their streams."""
        started_s = time.perf_counter()
        batches = defaultdict(list)
        for place, request in enumerate(chunk):
            batches[request.model_digest, request.query].append(place)
        found: dict[int, Detections] = {}
        for (digest, query), places in batches.items():
            pictures = [chunk[place].picture for place in places]
            found.update(zip(places, self._engine(digest).detect(pictures, query), strict=True))
        in_order = [found[place] for place in range(len(chunk))]
        return Answer(in_order, time.perf_counter() - started_s)
