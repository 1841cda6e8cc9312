"""Running a model over a labelled set, through the engine that serves."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from tinywatch.model.dataset import IGNORED, Sample, Truth, ignored_label, spread
from tinywatch.model.decoding import Detections, Query
from tinywatch.model.engine import Engine
from tinywatch.model.layout import Size
from tinywatch.pipeline.footage import read_pictures

BATCH = 16
MINED_PICTURES = 100


def detect_in(
    samples: Sequence[Sample],
    engine: Engine,
    size: Size | None,
    query: Query,
    on_progress: Callable[[float], None] = lambda _: None,
) -> tuple[list[Sample], list[Detections]]:
    """The samples that exist, and what is found in each. Only a batch is in memory at a time."""
    present, found = [], []
    pictures = read_pictures(samples, size)
    while batch := list(islice(pictures, max(1, BATCH // math.prod(query.tiles)) if size else 1)):
        present += [samples[index] for index, _ in batch]
        found += engine.detect([picture for _, picture in batch], query)
        on_progress(len(present) / len(samples))
    return present, found


def to_mine(samples: Sequence[Sample]) -> list[Sample]:
    """The training pictures in which a report looks for hard negatives."""
    return spread(samples, MINED_PICTURES)


def relabelled(
    samples: Sequence[Sample], names: Sequence[str], wanted: Sequence[str]
) -> list[Sample]:
    """With labels that count in `wanted`, and without the boxes of other classes."""
    places = {name.casefold(): label for label, name in enumerate(wanted, 1)}
    labels = {
        n: places[name.casefold()] for n, name in enumerate(names, 1) if name.casefold() in places
    }
    labels |= {IGNORED: IGNORED} | {
        ignored_label(old): ignored_label(new) for old, new in labels.items()
    }

    def truth_of(old: Truth) -> Truth:
        new = np.array([labels.get(label, 0) for label in old.labels.tolist()], np.int64)
        areas_px = None if old.areas_px is None else old.areas_px[new != 0]
        return Truth(old.boxes_xyxy[new != 0], new[new != 0], areas_px)

    return [replace(sample, truth=truth_of(sample.truth)) for sample in samples]
