"""What all adapters share: from a library's boxes to the ones that a query asks for."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tinywatch.model.arrays import Picture
from tinywatch.model.boxes import area
from tinywatch.model.decoding import MAX_CANDIDATES, Detections, Query
from tinywatch.model.engine import Engine
from tinywatch.model.errors import TinywatchError, UsageError, last_line
from tinywatch.model.memory import is_out_of_memory
from tinywatch.model.nms import nms
from tinywatch.model.packed import MISSHAPEN
from tinywatch.model.saved import Foreign


class Raw(NamedTuple):
    """One picture's boxes, in any order, in fractions that may reach past its edges."""

    boxes_xyxy: NDArray[np.float32]
    scores: NDArray[np.float32]
    labels: NDArray[Any]
    """The library's own numbers."""


class Adapter(Engine):
    def __init__(self, model: Foreign) -> None:
        super().__init__(model)
        self._model = model
        self._class_of_label = np.array([*model.settings["class_of_label"], -1])

    def _detect(self, tiles: Sequence[Picture], query: Query) -> list[Detections]:
        model = self._model
        least = np.full(len(model.classes) + 1, np.inf, np.float32)  # the last is for -1
        wanted = list(query.class_ids or range(len(model.classes)))
        own = np.array(model.min_scores)[wanted]
        least[wanted] = own if query.min_score is None else query.min_score
        try:
            with np.errstate(all="ignore"):  # half precision overflows, and such boxes are dropped
                found = self._run(tiles, float(least.min()) * query.leniency, query.iou)
                return [_select(raw, self._class_ids(raw.labels), least, query) for raw in found]
        except MISSHAPEN as error:
            if is_out_of_memory(error) or "CUDA" in str(error):  # the device's fault
                raise
            raise TinywatchError(f"the model fails on a picture: {last_line(str(error))}") from None

    def _class_ids(self, labels: NDArray[Any]) -> NDArray[np.int64]:
        """-1 for a number that names no class."""
        known = (labels >= 0) & (labels < len(self._class_of_label))
        return np.take(self._class_of_label, np.where(known, labels, -1).astype(np.int64))

    @abstractmethod
    def _run(self, pictures: Sequence[Picture], min_score: float, iou: float) -> Iterator[Raw]:
        """It may leave out boxes below `min_score`, and those that overlap by more than `iou`."""


def _select(
    raw: Raw, class_ids: NDArray[np.int64], least: NDArray[np.float32], query: Query
) -> Detections:
    least = least[class_ids]
    faint = raw.scores < least
    sound = (raw.scores >= least * query.leniency) & np.isfinite(raw.scores)
    rows = np.flatnonzero(sound & (raw.boxes_xyxy[:, :2] < raw.boxes_xyxy[:, 2:]).all(axis=1))
    rows = rows[area(raw.boxes_xyxy[rows].clip(0, 1)) > 0]
    rows = rows[np.lexsort((-raw.scores[rows], faint[rows]))][:MAX_CANDIDATES]
    if query.iou < 1:
        # The libraries suppress before they clip. Shrinking keeps the overlaps, and fits 0..1.
        shrunk = ((raw.boxes_xyxy[rows] + 1) / 3).clip(0, 1)
        rows = rows[nms(shrunk, class_ids[rows] * (not query.across_classes), query.iou)]
    best = rows[: query.most_boxes]
    boxes = raw.boxes_xyxy[best].clip(0, 1).astype(np.float32)
    scores = raw.scores[best].astype(np.float32)
    cut = int((~faint[rows[query.most_boxes :]]).sum())
    return Detections(boxes, scores, class_ids[best], cut, int(faint[best].sum()))


def name_classes(labels: dict[int, str]) -> tuple[tuple[str, ...], list[int]]:
    """A library's classes without its gaps and repeats, and for each of its numbers the index."""
    names: dict[str, str] = {}
    for number, name in sorted(labels.items()):
        if number >= 0 and name not in ("N/A", "__background__"):
            names.setdefault(name.casefold(), name)
    if not names:
        raise UsageError("it names no class")
    places = {folded: place for place, folded in enumerate(names)}
    by_number = [places.get(labels.get(n, "N/A").casefold(), -1) for n in range(max(labels) + 1)]
    return tuple(names.values()), by_number
