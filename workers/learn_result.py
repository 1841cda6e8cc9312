"""From the rounds of `learn` to a model file, a verdict and a report."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tinywatch.model.arrays import Picture
from tinywatch.model.dataset import Sample
from tinywatch.model.evaluation import Evaluation
from tinywatch.model.learning.gate import BAR, Verdict, judge, other_classes
from tinywatch.model.learning.lesson import decode_jpeg
from tinywatch.model.report import Report, write_report
from tinywatch.model.saved import Model
from tinywatch.pipeline.learning.library import Library

if TYPE_CHECKING:
    from tinywatch.workers.learn_course import Attempt, Course


@dataclass(frozen=True)
class Learned:
    verdict: Verdict
    facts: dict[str, str]
    notes: list[str]
    failed_sources: list[str]
    model: Model | None = None
    """None, as are the rest, if the teacher found nothing to train on."""
    path: Path | None = None
    evaluation: Evaluation | None = None
    """Against the teacher, on the held-out frames."""
    report: Path | None = None

    @property
    def passed(self) -> bool:
        return self.verdict.passed


def rejected_path(out: Path) -> Path:
    return Path(f"{out}.rejected")


def conclude(
    best: "Attempt | None",
    course: "Course",
    library: Library,
    teacher: str,
    notes: list[str],
    failed: list[str],
    out: Path,
    report: Path,
) -> Learned:
    training, held = course.lessons()
    classes = best.round.classes if best else course.classes
    facts = {"Teacher": f"{teacher}, on {len(training) + len(held):,} frames"}
    if not course.chosen_classes and (others := other_classes(training, classes)):
        notes = [*notes, f"The teacher also found these, which are not learned: {others}"]
    if not best:
        return Learned(judge(training, held, None, classes), facts, notes, failed)

    round_, examined = best.round, best.examined
    verdict, student = examined.verdict, examined.student
    # So that `eval` also leaves out the frames between those that were trained on.
    latest = {lesson.view.source: lesson.view for lesson in round_.training}
    around = (r.marks_before(latest[r.task.name]) for r in library.reels if r.task.name in latest)
    trained_on = student.history.trained_on.union(*around)
    student = replace(student, history=replace(student.history, trained_on=trained_on))
    student.save(path := out if verdict.passed else rejected_path(out))
    if verdict.passed:
        rejected_path(out).unlink(missing_ok=True)

    network = student.framing.describe(student.spec.in_words)
    stretch = "the end of each source"
    if len({lesson.view.source for lesson in round_.held}) == 1:
        stretch = f"{round_.held[0].view.at_s:.1f} s to {round_.held[-1].view.at_s:.1f} s"
    facts |= {
        "Network": f"{network}, {student.onnx_precision} on a CPU",
        "Trained on": f"{len(round_.training):,} frames, in round {best.number}",
        "Scored on": f"{len(round_.held):,} frames of {stretch}, against the teacher's boxes",
        "Gate": f"{'passed' if verdict.passed else 'NOT passed'}; the bar is AP50 {BAR:.2f}",
    }
    jpegs = {lesson.view.mark: lesson.view.jpeg for lesson in round_.held}

    def read(samples: list[Sample]) -> Iterator[tuple[int, Picture]]:
        return enumerate(decode_jpeg(jpegs[sample.mark]) for sample in samples)

    remarks = [*verdict.problems, *notes, "The labels here are model-labelled, by the teacher"]
    page = Report(
        f"Learning of {out.name}", facts, remarks, examined.evaluation, best.fitted.losses
    )
    write_report(report, page, read)
    return Learned(verdict, facts, notes, failed, student, path, examined.evaluation, report)
