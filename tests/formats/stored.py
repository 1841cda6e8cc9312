"""What the script that makes a folder of fixtures and the tests that open it have in common."""

from pathlib import Path

import numpy as np
import torch

from tests.toy import SIZE, rectangles
from tinywatch.model import checkpoint, saved
from tinywatch.model.decoding import Query
from tinywatch.model.engine import load_engine
from tinywatch.model.learning import lesson
from tinywatch.model.recipe import Recipe
from tinywatch.model.training import Trainer
from tinywatch.pipeline import events, journal, store
from tinywatch.pipeline.evidence import archive
from tinywatch.workers import storage

FOLDER = Path(__file__).parent
VERSIONS = {
    "model": saved.FORMAT_VERSION,
    "checkpoint": checkpoint.FORMAT_VERSION,
    "training run": storage.FORMAT_VERSION,
    "Redis": store.FORMAT_VERSION,
    "events": events.FORMAT_VERSION,
    "journal": journal.Header(settings={}).version,
    "gathered frame": lesson.FORMAT_VERSION,
    "evidence": int(archive.LAYOUT),
}


def trainer_of(spec):
    return Trainer(Recipe(spec, SIZE, epochs=60), rectangles(128, seed=0), torch.device("cpu"))


def sure_boxes(model, pictures):
    """Rows of picture, class, score and corners, from left to right."""
    found = load_engine(model).detect(pictures, Query())
    return [
        [number, int(class_id), *np.round([float(score), *box.tolist()], 3).tolist()]
        for number, one in enumerate(found)
        for class_id, score, box in sorted(
            zip(one.class_ids, one.scores, one.boxes_xyxy, strict=True), key=lambda row: row[2][0]
        )
    ]
