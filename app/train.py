"""Showing a training job, a model's scores, and anchors."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tinywatch.app.progress import Meter
from tinywatch.app.tables import show, table
from tinywatch.model.errors import path_text
from tinywatch.model.evaluation import Evaluation
from tinywatch.model.outcome import Step
from tinywatch.model.recipe import MATCH_IOU
from tinywatch.model.report import figure

if TYPE_CHECKING:
    from tinywatch.workers.evaluation import Evaluated
    from tinywatch.workers.inspection import AnchorStudy
    from tinywatch.workers.train_result import Trained

QUIET_S = 3.0


@contextmanager
def training_progress() -> Iterator[Callable[[Step], None]]:
    started = False

    def show(step: Step) -> None:
        nonlocal started
        if not started:
            meter.start_from(step.done)
            started = True
        if step.done == 1:
            meter.update(1, "exporting and scoring")
        elif meter.is_due:
            meter.update(step.done, f"epoch {step.epochs:.1f}, loss {step.loss:.2f}")

    with Meter("Training") as meter:
        yield show


@contextmanager
def scoring_progress() -> Iterator[Callable[[float], None]]:
    """Silent for the first seconds, in which a fast model is done."""
    first_s = None

    def show(done: float) -> None:
        nonlocal first_s
        if first_s is None:
            first_s = time.monotonic()
            meter.start_from(done)
        elif meter.is_due and time.monotonic() > first_s + QUIET_S:
            meter.update(done, "detecting")

    with Meter("Scoring") as meter:
        yield show


def show_result(trained: "Trained", out: Path, *, as_json: bool = False) -> None:
    model = trained.model
    record = {
        "model": path_text(out),
        "arch": model.arch,
        "input_size": model.input_size,
        **asdict(model.framing),
        "training_pictures": trained.training_pictures,
        "epochs": round(trained.epochs, 2),
        "device": trained.device,
        "ap50_float32": trained.scores.float32,
        "ap50_int8": trained.scores.int8,
        "cpu_precision": "int8" if trained.scores.int8_holds else "float32",
        "report": path_text(trained.report),
        "tensorboard": path_text(trained.tensorboard),
        "notes": trained.notes,
    }
    facts = {"Model": str(out), **trained.facts, "Report": str(trained.report)}
    _show_scores(trained.evaluation, record, facts, trained.notes, as_json)


def show_evaluated(evaluated: "Evaluated", *, as_json: bool) -> None:
    report = path_text(evaluated.report)
    record = {"engine": evaluated.engine, "report": report, "notes": evaluated.notes}
    facts = {"Scored on": evaluated.scored_on, "Engine": evaluated.engine, "Report": str(report)}
    _show_scores(evaluated.evaluation, record, facts, evaluated.notes, as_json)


def show_anchors(study: "AnchorStudy", out: Path, *, as_json: bool) -> None:
    both = study.fitted, study.textbook
    rows = [
        ("Anchors", *(f"{one.anchors:,}" for one in both)),
        ("Mean best IoU", *(f"{one.mean_iou:.2f}" for one in both)),
        ("Boxes covered", *(f"{one.covered:.1%}" for one in both)),
    ]
    for name in study.fitted.covered_by_class:
        rows.append((f"  {name}", *(f"{one.covered_by_class[name]:.1%}" for one in both)))
    for number, maps in enumerate(zip(*(one.shapes_px for one in both), strict=True), 1):
        rows.append((f"Map {number}", *(" ".join(f"{w}×{h}" for w, h in one) for one in maps)))
    width, height = study.input_size
    lines = [*table(("", "FITTED", "TEXTBOOK"), rows, ""), ""]
    covered = f"A box is covered at an IoU over {MATCH_IOU}"
    lines.append(f"Sizes are pixels at {width}×{height}. {covered}")
    lines.append(f"They are drawn in {out}")
    show(asdict(study), as_json, [*lines, *(f"Note: {note}" for note in study.notes)])


def _show_scores(
    scored: Evaluation,
    record: dict[str, Any],
    facts: dict[str, str],
    notes: list[str],
    as_json: bool,
) -> None:
    figures = ("pictures", "ap", "ap50", "ap75", "ap_by_size", "classes")
    header = "CLASS", "BOXES", "AP50", "AP", "MIN SCORE", "PRECISION", "RECALL"
    rows = [
        (
            one.name,
            one.boxes,
            *map(figure, (one.ap50, one.ap)),
            f"{one.min_score:.2f}",
            *map(figure, (one.precision, one.recall)),
        )
        for one in scored.classes
    ]
    sizes = ", ".join(f"{size} {figure(ap)}" for size, ap in scored.ap_by_size.items())
    lines = [
        *(f"{name:12}{value}" for name, value in facts.items()),
        *(f"{'Note':12}{note}" for note in notes),
        "",
        *table(header, rows, ""),
        "",
        f"AP50 {figure(scored.ap50)}, AP75 {figure(scored.ap75)}, AP {figure(scored.ap)} ({sizes})",
    ]
    show(record | {name: getattr(scored, name) for name in figures}, as_json, lines)
