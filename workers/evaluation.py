"""`evaluate`: scores a model, or a file of detections, on labelled data. It needs no Ray."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tinywatch.model.dataset import Sample
from tinywatch.model.decoding import DEFAULT_MIN_SCORE
from tinywatch.model.engine import Engine, load_engine
from tinywatch.model.errors import TinywatchError, UsageError, show_path
from tinywatch.model.evaluation import Evaluation, evaluation_of, hardest_negatives, only_labelled
from tinywatch.model.framed import cropped
from tinywatch.model.framing import Framing
from tinywatch.model.labels.loading import SPLITS, LabelledSet
from tinywatch.model.labels.results import read_results
from tinywatch.model.metrics import SCORING, measure
from tinywatch.model.names import nearest
from tinywatch.model.reference import open_model, short_name
from tinywatch.model.report import Report, write_report
from tinywatch.model.saved import AnyModel, Foreign, History
from tinywatch.pipeline.footage import load_labelled, read_pictures
from tinywatch.pipeline.scoring import detect_in, relabelled, to_mine
from tinywatch.pipeline.sources import PathLike
from tinywatch.workers.data_options import (
    check_report,
    count_boxes,
    data_request,
    outside_notes,
)
from tinywatch.workers.options import check_device


@dataclass(frozen=True)
class Evaluated:
    evaluation: Evaluation
    scored_on: str
    engine: str
    notes: list[str]
    """What was mended, dropped or assumed, and anything that makes the score flatter."""
    report: Path | None


def evaluate(
    model: PathLike,
    data: PathLike,
    *,
    labels: PathLike | None = None,
    format: str | None = None,
    frames: slice | None = None,
    classes: Sequence[str] = (),
    region: str | Sequence[float] | None = None,
    tiles: str | Sequence[int] | None = None,
    split: str | None = None,
    iou: float | None = None,
    report: PathLike | None = None,
    device: str = "auto",
    on_progress: Callable[[float], None] = lambda _: None,
) -> Evaluated:
    """`model` may be a .json file of detections in COCO's form. Raises UsageError for bad input.

    Without `split`, it takes the set's test split, or else its own validation split, or else all
    of it, and leaves out the pictures that the model was trained on. `region` and `tiles` are the
    model's own by default.
    """
    if split not in (None, "all", *SPLITS):
        raise UsageError(f"--split is {', '.join(SPLITS)} or all, not {split!r}")
    check_device(device)
    query = replace(SCORING, iou_threshold=iou)
    if report is not None:
        check_report(report := Path(report))
    loaded = None if Path(model).suffix.casefold() == ".json" else open_model(model)
    framing = (loaded.framing if loaded else Framing()).changed(region, tiles)
    if not loaded and framing != Framing():
        raise UsageError("--region and --tiles are for a model, and not for a file of detections")
    request = data_request(data, labels, format, frames, classes)
    labelled = load_labelled(replace(request, likely_classes=loaded.classes if loaded else ()))
    history = loaded.history if loaded else History()
    scored_on, samples, notes = _choose(labelled, split, history)
    notes = [*labelled.notes, *notes]

    negatives = []
    if loaded:
        names, engine = loaded.classes, _engine(loaded, device)
        size = loaded.input_size and framing.canvas_of(loaded.input_size)
        query, scored_on = replace(query, tiles=framing.tiles), framing.describe(scored_on)
        notes += _unknown_classes(labelled.classes, names)
        samples = relabelled(samples, labelled.classes, names)
        notes += outside_notes(samples, framing.region)
        samples, found = detect_in(
            cropped(samples, framing.region), engine, size, query, on_progress
        )
        if report:
            trained = to_mine([one for one in labelled.samples if one.mark in history.trained_on])
            trained, hard = detect_in(cropped(trained, framing.region), engine, size, query)
            negatives = hardest_negatives(hard, trained, names)
    else:
        names, found = labelled.classes, read_results(Path(model), labelled, samples)
    if not count_boxes(samples):
        raise UsageError(f"there is no labelled box to score in {scored_on}")
    measures = measure(
        found, [one.truth for one in samples], [one.size for one in samples], len(names)
    )
    min_scores = (loaded and loaded.min_scores) or [DEFAULT_MIN_SCORE] * len(names)
    evaluation = evaluation_of(measures, samples, names, min_scores)
    if loaded and isinstance(loaded, Foreign):
        evaluation = only_labelled(evaluation)
    described = engine.description if loaded else "a file of detections"
    if report:
        facts = {"Data": f"{show_path(data)}, {labelled.format}", "Scored on": scored_on}
        title = f"Evaluation of {show_path(short_name(model))}"
        page = Report(
            title, facts | {"Engine": described}, notes, evaluation, history.losses, negatives
        )
        write_report(report, page, partial(read_pictures, size=None))
    return Evaluated(evaluation, scored_on, described, notes, report)


def _choose(
    labelled: LabelledSet, split: str | None, history: History
) -> tuple[str, list[Sample], list[str]]:
    name = split or (
        "test" if labelled.splits["test"] else "val" if labelled.own_validation else "all"
    )
    samples = labelled.samples if name in ("all", labelled.only_split) else labelled.splits[name]
    where = "the whole set" if name == "all" else f"the {name} split"
    if not samples:
        raise UsageError(f"the set has no {name} split")
    notes = []
    unseen = [sample for sample in samples if sample.mark not in history.trained_on]
    if (seen := len(samples) - len(unseen)) and split in ("train", "all"):
        notes.append(f"The score flatters: the model was trained on {seen} of these pictures")
    elif seen and not unseen:
        raise UsageError(f"the model was trained on all of {where}; --split all scores it anyway")
    elif seen:
        notes.append(f"Pictures that the model was trained on, left out: {seen}")
        samples = unseen
    if tuned := sum(sample.mark in history.tuned_on for sample in samples):
        notes.append(f"The model's minimum scores were chosen on {tuned} of these pictures")
    return f"{len(samples):,} pictures of {where}", samples, notes


def _unknown_classes(names: Sequence[str], known: Sequence[str]) -> list[str]:
    folded = {name.casefold() for name in known}
    unknown = [name for name in names if name.casefold() not in folded]
    if len(unknown) == len(names):
        raise UsageError(
            f"the labels have {nearest('', names)}, and the model knows {nearest('', known)}"
        )
    return [f"Classes that the model does not know, left out: {nearest('', unknown)}"] * bool(
        unknown
    )


def _engine(model: AnyModel, device: str) -> Engine:
    # Without NVIDIA's driver there is no need to import torch, which takes seconds.
    if device == "cuda" or (device == "auto" and Path("/dev/nvidiactl").exists()):
        try:
            return load_engine(model, "cuda")
        except TinywatchError:
            if device == "cuda":
                raise
    return load_engine(model, "cpu")
