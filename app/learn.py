"""Showing `learn`, on its own or before `detect`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import typer

from tinywatch.app.output import say
from tinywatch.app.progress import Meter
from tinywatch.app.tables import show, table
from tinywatch.model.errors import UsageError, path_text, printable
from tinywatch.model.report import figure
from tinywatch.pipeline.sources import Source, name_variants
from tinywatch.workers import learn
from tinywatch.workers.learn_result import Learned

NOT_PASSED = 3


def default_name(sources: Sequence[str]) -> Path:
    return Path(f"{Source.parse(sources[0]).name}.model")


def learn_and_tell(sources: Sequence[str], **options: Any) -> Learned:
    def tell(done: float, doing: str) -> None:
        if meter.is_due:
            meter.update(done, doing)

    with Meter("Learning") as meter:
        meter.start_from(0)
        return learn(*sources, on_progress=tell, **options)


def learn_first(sources: Sequence[str], out: Path | None, resume: bool, **options: Any) -> str:
    """Returns the student's file, which lies beside `out` or here. Exits if it has not passed."""
    free = (Path(f"{name}.model") for name in name_variants(default_name(sources).stem))
    path = Path(f"{out}.model") if out else next(one for one in free if not one.exists())
    if resume and path.exists():
        return str(path)
    if out and out.exists() and out.stat().st_size and resume:
        raise UsageError(f"{out} was not made with --learn: there is no {path}")
    for earlier in (one for one in (out, path) if one and one.exists() and one.stat().st_size):
        raise UsageError(f"{earlier} exists: add --resume to go on with it, or remove it")
    learned = learn_and_tell(sources, out=path, **options)
    for line in _lines(learned):
        say(printable(line))
    if not learned.passed:
        say("Nothing was detected. Without --learn, the teacher itself runs")
        raise typer.Exit(NOT_PASSED)
    return str(path)


def exit_status(learned: Learned) -> int:
    return int(bool(learned.failed_sources)) if learned.passed else NOT_PASSED


def show_learned(learned: Learned, *, as_json: bool) -> None:
    record = {
        "passed": learned.passed,
        "problems": learned.verdict.problems,
        "classes": [asdict(one) for one in learned.verdict.classes],
        "model": path_text(learned.path),
        "arch": learned.model and learned.model.arch,
        "report": path_text(learned.report),
        "notes": learned.notes,
    }
    show(record, as_json, _lines(learned))


def _lines(learned: Learned) -> list[str]:
    facts = {"Model": learned.path, **learned.facts, "Report": learned.report}
    header = "CLASS", "TRAINED ON", "CHECKED ON", "AGREEMENT", "PRECISION", "RECALL"
    scored = {one.name: one for one in learned.evaluation.classes} if learned.evaluation else {}
    rows = [
        (
            one.name,
            one.training_examples,
            one.held_examples,
            *map(figure, (one.agreement, *((own.precision, own.recall) if own else (None, None)))),
        )
        for one in learned.verdict.classes
        for own in [scored.get(one.name)]
    ]
    return [
        *(f"{name:12}{value}" for name, value in facts.items() if value),
        *(f"{'Note':12}{note}" for note in learned.notes),
        "",
        *table(header, rows, "No classes"),
        *(f"Not learned: {problem}" for problem in learned.verdict.problems),
    ]
