"""From a fitted network to a model file with its precision and minimum scores, and a report."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tinywatch.model.dataset import Dataset, Sample
from tinywatch.model.errors import show_path
from tinywatch.model.evaluation import (
    MIN_BOXES_TO_CHOOSE,
    Evaluation,
    evaluation_of,
    hardest_negatives,
)
from tinywatch.model.labels.loading import LabelledSet
from tinywatch.model.names import nearest
from tinywatch.model.outcome import Scores
from tinywatch.model.report import Report, figure, write_report
from tinywatch.model.saved import AnyModel, Foreign, History, Model
from tinywatch.model.selection import detect_all, select
from tinywatch.pipeline.footage import read_pictures
from tinywatch.workers.storage import TENSORBOARD
from tinywatch.workers.train_board import Fitted, Job


@dataclass(frozen=True)
class Trained:
    model: AnyModel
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
    model, scores, _, measures = select(
        fitted.float32, fitted.int8, pictures.pictures, dict(zip(held, validation, strict=True))
    )

    earlier = job.init.history if job.init else History()
    trained_on = earlier.trained_on | {sample.mark for sample in labelled.splits["train"]}
    history = History(fitted.losses, trained_on, frozenset(one.mark for one in validation))
    model = replace(model, history=history)
    model.save(out)

    evaluation = evaluation_of(measures, validation, classes, model.min_scores)
    notes = []
    if few := [one.name for one in evaluation.classes if one.boxes < MIN_BOXES_TO_CHOOSE]:
        notes.append(f"Too few validation boxes for a sound score: {nearest('', few)}")
    if isinstance(model, Foreign) and not job.init:
        notes.append(f"It started untrained; --init torchvision:{model.arch} starts from COCO")
    if seen := len(earlier.trained_on & history.tuned_on):
        notes.append(f"The score flatters: --init was trained on {seen} validation pictures")
    facts = _facts(job, fitted, labelled, validation, model, scores, data)
    negatives = hardest_negatives(
        detect_all(model, (pictures.pictures[n] for n in mined)),
        [samples[n] for n in mined],
        classes,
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


def _facts(
    job: Job,
    fitted: Fitted,
    labelled: LabelledSet,
    validation: list[Sample],
    model: AnyModel,
    scores: Scores,
    data: Path,
) -> dict[str, str]:
    spec, origin = job.recipe.spec, "the set's own split" if labelled.own_validation else "held out"
    epochs = fitted.losses[-1].epochs
    effort = f"{epochs:.{int(epochs < 1)}f} epochs on {fitted.device}"
    on_a_cpu = "PyTorch"
    if isinstance(model, Model):
        both = f"{figure(scores.float32)} in float32 and {figure(scores.int8)} in int8"
        on_a_cpu = f"{model.onnx_precision}; AP50 is {both}"
    return {
        "Data": f"{show_path(data)}, {labelled.format}",
        "Network": model.framing.describe(spec.in_words),
        "Trained on": f"{_extent(job.samples)}, {effort}",
        "Scored on": f"{_extent(validation)}, {origin}",
        "On a CPU": on_a_cpu,
    }


def _extent(samples: list[Sample]) -> str:
    if len({sample.path for sample in samples}) == 1 and samples[0].frame is not None:
        return f"{len(samples):,} frames from {samples[0].frame} to {samples[-1].frame}"
    return f"{len(samples):,} pictures"
