"""The policy of when a student may stand in for its teacher."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tinywatch.model.decoding import Detections
from tinywatch.model.learning.grouping import scenes_of
from tinywatch.model.learning.lesson import Box, Lesson, overlap
from tinywatch.model.metrics import ap50
from tinywatch.model.names import nearest

BAR = 0.88
PART_BAR = 0.80  # in each half of the held-out time, and in each scene
MIN_TRAINING_EXAMPLES = 25
MIN_HELD_EXAMPLES = 12
MIN_HELD_S = 5.0  # a shorter stretch shows the very objects that were trained on
SAME_EXAMPLE_S = 2.0
SAME_EXAMPLE_IOU = 0.5
COMMON_SHARE = 0.1


@dataclass(frozen=True)
class ClassVerdict:
    name: str
    training_examples: int
    held_examples: int
    agreement: float | None
    """AP50 against the teacher's boxes, on the held-out frames."""
    problem: str | None


@dataclass(frozen=True)
class Verdict:
    classes: list[ClassVerdict] = field(default_factory=list)
    lacking: list[str] = field(default_factory=list)
    """The footage without which no student can pass."""

    @property
    def problems(self) -> list[str]:
        return self.lacking or [one.problem for one in self.classes if one.problem]

    @property
    def passed(self) -> bool:
        return bool(self.classes) and not self.problems

    @property
    def agreement(self) -> float:
        """That of the worst class."""
        return min((one.agreement or 0.0 for one in self.classes), default=0.0)


def count_examples(lessons: Sequence[Lesson]) -> Counter[str]:
    """By folded name. An object counts again only once it has moved, or a while has passed."""
    counts: Counter[str] = Counter()
    recent: dict[str, list[tuple[float, Box]]] = defaultdict(list)
    for lesson in sorted(lessons, key=lambda one: one.view.at_s):
        at_s, seen = lesson.view.at_s, recent[lesson.view.source]
        seen[:] = [(then_s, box) for then_s, box in seen if at_s - then_s < SAME_EXAMPLE_S]
        before = [box for _, box in seen]
        new = [box for box in lesson.sure if overlap(box, before) < SAME_EXAMPLE_IOU]
        counts.update(box.name.casefold() for box in new)
        seen += [(at_s, box) for box in new]
    return counts


def common_classes(lessons: Sequence[Lesson]) -> tuple[str, ...]:
    """What to learn if the user has not said: those that make up a fair share of the examples."""
    counts = count_examples(lessons)
    names = {box.name.casefold(): box.name for lesson in lessons for box in lesson.sure}
    least = max(COMMON_SHARE * counts.total(), MIN_TRAINING_EXAMPLES)
    ranked = counts.most_common()
    return tuple(names[name] for name, count in ranked if count >= min(least, ranked[0][1]))


def other_classes(lessons: Sequence[Lesson], classes: Sequence[str]) -> str:
    """For a message: what else the teacher finds, and how often. Empty if nothing."""
    learned, counts = {name.casefold() for name in classes}, count_examples(lessons).most_common()
    others = [f"{name} ({count})" for name, count in counts if name not in learned]
    return nearest("", others) if others else ""


def what_is_lacking(
    training: Sequence[Lesson], held: Sequence[Lesson], classes: Sequence[str]
) -> list[str]:
    if not classes:
        return ["the teacher finds nothing in the footage"]
    lacking = []
    if (span_s := _held_s(training, held)) < MIN_HELD_S:
        lacking.append(
            f"more footage is needed: the gate takes {MIN_HELD_S:.0f} s that are not trained on,"
            f" and has {span_s:.1f} s"
        )
    trained, checked = count_examples(training), count_examples(held)
    for name in classes:
        counts = trained[name.casefold()], checked[name.casefold()]
        if counts[0] < MIN_TRAINING_EXAMPLES or counts[1] < MIN_HELD_EXAMPLES:
            lacking.append(
                f"more footage of {name} is needed: the teacher finds {counts[0]} examples to train"
                f" on and {counts[1]} later ones to check on, and it takes {MIN_TRAINING_EXAMPLES}"
                f" and {MIN_HELD_EXAMPLES}"
            )
    return lacking


def judge(
    training: Sequence[Lesson],
    held: Sequence[Lesson],
    found: Sequence[Detections] | None,
    classes: Sequence[str],
) -> Verdict:
    """`found` is the student's, for each held lesson and down to low scores. None without one."""
    trained, checked = count_examples(training), count_examples(held)
    parts = [(name, part, count_examples([held[n] for n in part])) for name, part in _parts(held)]
    verdicts = []
    for class_id, name in enumerate(classes):
        folded, whole = name.casefold(), range(len(held))
        score = None if found is None else agreement(held, found, classes, class_id, whole)
        problem = None if score and score >= BAR else _short(name, score, "", BAR)
        for where, part, counts in parts:
            if found and not problem and counts[folded] >= MIN_HELD_EXAMPLES:
                own = agreement(held, found, classes, class_id, part) or 0
                problem = _short(name, own, where, PART_BAR) if own < PART_BAR else None
        verdicts.append(ClassVerdict(name, trained[folded], checked[folded], score, problem))
    return Verdict(verdicts, what_is_lacking(training, held, classes))


def agreement(
    lessons: Sequence[Lesson],
    found: Sequence[Detections],
    classes: Sequence[str],
    class_id: int,
    part: Sequence[int],
) -> float | None:
    truths = [lessons[n].sample([classes[class_id]], to_train=False).truth for n in part]
    own = []
    for one in (found[n] for n in part):
        rows = one.class_ids == class_id
        own.append(Detections(one.boxes_xyxy[rows], one.scores[rows], one.class_ids[rows] * 0))
    return ap50(own, truths, 1) if own else None


def _short(name: str, score: float | None, where: str, bar: float) -> str:
    return (
        f"agreement on {name} is {score or 0:.2f}{where}, below {bar:.2f}: it needs longer footage,"
        f" with more of {name} in more places"
    )


def _times(lessons: Sequence[Lesson]) -> dict[str, list[float]]:
    times = defaultdict(list)
    for lesson in lessons:
        times[lesson.view.source].append(lesson.view.at_s)
    return {source: sorted(own) for source, own in times.items()}


def _held_s(training: Sequence[Lesson], held: Sequence[Lesson]) -> float:
    """Of one file among many, a single frame may be held out. It stands for up to a second."""
    trained, total_s = _times(training), 0.0
    for source, own in _times(held).items():
        apart_s = min((abs(own[0] - at_s) for at_s in trained.get(source, ())), default=1.0)
        total_s += max(own[-1] - own[0], min(1.0, apart_s))
    return total_s


def _parts(held: Sequence[Lesson]) -> Iterator[tuple[str, list[int]]]:
    """A good average must not hide a stretch, or one camera of a group, where the student fails."""
    middles = {source: (times[0] + times[-1]) / 2 for source, times in _times(held).items()}
    late = [one.view.at_s > middles[one.view.source] for one in held]
    for half, name in enumerate(("first", "second")):
        places = [n for n, is_late in enumerate(late) if is_late == half]
        yield f" in the {name} half of the held-out time", places
    scenes, place_of = scenes_of(held), {lesson: place for place, lesson in enumerate(held)}
    for scene in scenes if len(scenes) > 1 else ():
        yield f" in one scene of {scene[0].view.source}", [place_of[lesson] for lesson in scene]
