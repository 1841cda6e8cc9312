"""From a fitted network to a model file with its precision and minimum scores, and a report."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tinywatch.model.dataset import Dataset, Sample
from tinywatch.model.decoding import Detections
from tinywatch.model.engine import load_engine
from tinywatch.model.errors import show_path
from tinywatch.model.evaluation import (
    MIN_BOXES_TO_CHOOSE,
    Evaluation,
    choose_min_score,
    evaluation_of,
    hardest_negatives,
)
from tinywatch.model.labels.loading import LabelledSet
from tinywatch.model.metrics import SCORING, ap50, measure
from tinywatch.model.names import nearest
from tinywatch.model.outcome import Scores
from tinywatch.model.report import Report, figure, write_report
from tinywatch.model.saved import History, Model
from tinywatch.pipeline.footage import read_pictures
from tinywatch.workers.storage import TENSORBOARD
from tinywatch.workers.train_board import Fitted, Job


@dataclass(frozen=True)
class Trained:
    model: Model
    scores: Scores
    evaluation: Evaluation
    """On the validation pictures, in the precision that serves."""
    training_pictures: int
    epochs: float
    device: str
    """Where, and in which precision, it was trained."""
    facts: dict[str, str]
    """The same, and more, in words."""
    notes: list[str]
    """What was mended, dropped or assumed, and anything that makes the score flatter."""
    report: Path
    tensorboard: str


def finish(
    job: Job,
    fitted: Fitted,
    labelled: LabelledSet,
    shown: tuple[Dataset, list[Sample]],
    data: Path,
    out: Path,
    report: Path,
) -> Trained:
    """`shown` has the validation pictures, and the training pictures to look for negatives in."""
    pictures, samples = shown
    trained_ids = set(map(id, job.samples))
    held, mined = (
        [n for n, one in enumerate(samples) if (id(one) in trained_ids) == kind]
        for kind in (False, True)
    )
    validation, classes = [samples[n] for n in held], job.recipe.spec.classes
    truths = [sample.truth for sample in validation]
    found = [_detect(model, pictures, held) for model in (fitted.float32, fitted.int8)]
    scores = Scores(*(ap50(one, truths, len(classes)) for one in found))
    model = fitted.int8 if scores.int8_holds else fitted.float32
    measures = measure(
        found[scores.int8_holds], truths, [one.size for one in validation], len(classes)
    )

    earlier = job.init.history if job.init else History()
    trained_on = earlier.trained_on | {sample.mark for sample in labelled.splits["train"]}
    history = History(fitted.losses, trained_on, frozenset(one.mark for one in validation))
    model = replace(
        model, min_scores=tuple(map(choose_min_score, measures.outcomes)), history=history
    )
    model.save(out)

    evaluation = evaluation_of(measures, validation, classes, model.min_scores)
    notes = []
    if few := [one.name for one in evaluation.classes if one.boxes < MIN_BOXES_TO_CHOOSE]:
        notes.append(f"Too few validation boxes for a sound score: {nearest('', few)}")
    if seen := len(earlier.trained_on & history.tuned_on):
        notes.append(f"The score flatters: --init was trained on {seen} validation pictures")
    facts = _facts(job, fitted, labelled, validation, model, scores, data)
    negatives = hardest_negatives(
        _detect(model, pictures, mined), [samples[n] for n in mined], classes
    )
    notes = [*labelled.notes, *notes]
    page = Report(
        f"Training of {show_path(out.name)}", facts, notes, evaluation, fitted.losses, negatives
    )
    write_report(report, page, partial(read_pictures, size=None))
    epochs, curves = fitted.losses[-1].epochs, f"{job.folder}/{TENSORBOARD}"
    return Trained(
        model,
        scores,
        evaluation,
        len(job.samples),
        epochs,
        fitted.device,
        facts,
        notes,
        report,
        curves,
    )


def _detect(model: Model, data: Dataset, indices: list[int]) -> list[Detections]:
    engine = load_engine(model)
    return [engine.detect([data.pictures[index]], SCORING)[0] for index in indices]


def _facts(
    job: Job,
    fitted: Fitted,
    labelled: LabelledSet,
    validation: list[Sample],
    model: Model,
    scores: Scores,
    data: Path,
) -> dict[str, str]:
    spec, origin = model.spec, "the set's own split" if labelled.own_validation else "held out"
    effort = f"{fitted.losses[-1].epochs:.0f} epochs on {fitted.device}"
    return {
        "Data": f"{show_path(data)}, {labelled.format}",
        "Network": f"{spec.arch} at {spec.input_size.width}×{spec.input_size.height}",
        "Trained on": f"{_extent(job.samples)}, {effort}",
        "Scored on": f"{_extent(validation)}, {origin}",
        "On a CPU": f"{model.onnx_precision}; AP50 is {figure(scores.float32)} in float32"
        f" and {figure(scores.int8)} in int8",
    }


def _extent(samples: list[Sample]) -> str:
    if len({sample.path for sample in samples}) == 1 and samples[0].frame is not None:
        return f"{len(samples):,} frames from {samples[0].frame} to {samples[-1].frame}"
    return f"{len(samples):,} pictures"
