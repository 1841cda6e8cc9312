"""One round of learning, around its training: what to train on, and whether it has passed."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from tinywatch.model.arrays import Picture
from tinywatch.model.dataset import Sample
from tinywatch.model.decoding import Detections, Query
from tinywatch.model.evaluation import Evaluation, evaluation_of
from tinywatch.model.framed import as_tiles
from tinywatch.model.framing import Framing
from tinywatch.model.layout import FAST
from tinywatch.model.learning.gate import PART_BAR, Verdict, agreement, judge
from tinywatch.model.learning.grouping import scenes_of, typical
from tinywatch.model.learning.lesson import Box, Lesson, boxes_of, overlap
from tinywatch.model.learning.mining import HIT_IOU, mistakes
from tinywatch.model.learning.scenes import known_scenes, likeness, unpack
from tinywatch.model.outcome import Loss
from tinywatch.model.recipe import Recipe, choose_spec
from tinywatch.model.saved import History, Model
from tinywatch.model.selection import choose_iou, detect_all, select
from tinywatch.pipeline.learning.viewing import canvases

MAX_EPOCHS = 200
FALSE_ALARM_SHARE = 0.15  # of the pictures trained on, at least, once a user has marked some
STILL_REPORTED = 0.05
MAX_SCENES = 16


@dataclass(frozen=True)
class Round:
    training: Sequence[Lesson]
    held: Sequence[Lesson]
    """Those that the gate judges by."""
    classes: tuple[str, ...]
    arch: str = FAST
    earlier: Model | None = None
    """The student to go on from."""
    seconds: float = math.inf
    epochs: float = MAX_EPOCHS
    seed: int = 0
    serving: Model | None = None
    """The student to be replaced."""
    held_elsewhere: Sequence[Lesson] = ()
    """Of other scenes. They only tell whether the student still knows those."""
    framing: Framing = field(default_factory=Framing)
    """That of all its lessons."""


@dataclass(frozen=True)
class Examined:
    student: Model
    verdict: Verdict
    evaluation: Evaluation
    """Against the teacher, on the held-out frames."""
    serving_agreement: float = 0.0


def prepare(round_: Round) -> tuple[Recipe, list[Sample]]:
    """Frames on which the earlier student is wrong come twice, and marked ones more often."""
    lessons, classes, earlier = round_.training, round_.classes, round_.earlier
    once = [lesson.sample(classes, to_train=True) for lesson in lessons]
    framing, seen = round_.framing, as_tiles(once, round_.framing.tiles)
    kept, reframed = (earlier.spec, earlier.framing != framing) if earlier else (None, False)
    spec = choose_spec(seen, classes, round_.arch, earlier=kept, reframed=reframed)
    earlier = earlier and replace(earlier, framing=framing)
    samples = list(once)
    for lesson, boxes in zip(lessons, reported(earlier, lessons) if earlier else (), strict=False):
        missed, false = mistakes(lesson, boxes, classes)
        samples += [lesson.sample(classes, to_train=True, hard=false)] * bool(missed or false)
    if marked := [sample for sample, one in zip(once, lessons, strict=True) if one.marked]:
        samples += marked * math.ceil(FALSE_ALARM_SHARE * len(samples) / len(marked))
    lengths = {"seconds": round_.seconds, "epochs": round_.epochs, "seed": round_.seed}
    return Recipe.of(spec, seen, framing=framing, **lengths), samples


def reported(student: Model, lessons: Sequence[Lesson]) -> Iterator[tuple[Box, ...]]:
    for found in detect_all(student, _pictures(lessons, student), Query()):
        yield boxes_of(found, student.classes)


def examine(
    round_: Round, float32: Model, int8: Model | None, losses: tuple[Loss, ...]
) -> Examined:
    held, classes = round_.held, round_.classes
    samples = [lesson.sample(classes, to_train=False) for lesson in held]
    pictures = [*_pictures(held, float32)]
    iou = choose_iou(int8 or float32, pictures, samples)
    float32, int8 = replace(float32, iou_threshold=iou), int8 and replace(int8, iou_threshold=iou)
    chosen = select(float32, int8, pictures, dict(enumerate(samples)))
    assert isinstance(chosen.model, Model)
    verdict = judge(round_.training, held, chosen.found, classes)
    verdict = _with_false_alarms(verdict, chosen.model, round_.training)
    before = round_.earlier.history.trained_on if round_.earlier else frozenset()
    history = History(
        losses,
        before | {lesson.view.mark for lesson in round_.training},
        frozenset(lesson.view.mark for lesson in held),
        _known_scenes(round_, chosen.model),
    )
    student = replace(chosen.model, history=history)
    evaluation = evaluation_of(chosen.measures, samples, classes, student.min_scores)
    serving = round_.serving
    comparable = serving and serving.classes == classes and known_scenes(serving, round_.framing)
    return Examined(
        student, verdict, evaluation, _worst(serving, held) if serving and comparable else 0
    )


def _pictures(lessons: Sequence[Lesson], student: Model) -> Iterator[Picture]:
    return canvases([lesson.view.jpeg for lesson in lessons], student)


def _worst(student: Model, lessons: Sequence[Lesson]) -> float:
    """The agreement of the worst class that these lessons show."""
    found: list[Detections] = detect_all(student, _pictures(lessons, student))
    of_class = partial(agreement, lessons, found, student.classes, part=range(len(lessons)))
    scores = map(of_class, range(len(student.classes)))
    return min((score for score in scores if score is not None), default=1.0)


def _with_false_alarms(verdict: Verdict, student: Model, lessons: Sequence[Lesson]) -> Verdict:
    """It may report none in a marked frame, and few in the others that show a marked thing."""
    showing = [lesson for lesson in lessons if lesson.false_alarms]
    shares: dict[str, float] = defaultdict(float)
    for lesson, boxes in zip(showing, reported(student, showing), strict=True):
        for name in {box.name for box in boxes if overlap(box, lesson.false_alarms) >= HIT_IOU}:
            shares[name] += 1 if lesson.marked else 1 / len(showing)
    names = {name for name, share in shares.items() if share > STILL_REPORTED}
    classes = [
        replace(one, problem=f"it still reports a {one.name} that is marked as false")
        if one.name in names
        else one
        for one in verdict.classes
    ]
    return replace(verdict, classes=classes)


def _known_scenes(round_: Round, student: Model) -> bytes:
    """Those that the gate has seen, and those that the serving student knew and this one kept."""
    scenes = scenes_of([*round_.training, *round_.held, *round_.held_elsewhere])
    before = unpack(known_scenes(round_.serving, round_.framing))
    held, elsewhere = set(round_.held), set(round_.held_elsewhere)

    def is_known(members: list[Lesson]) -> bool:
        if held.intersection(members):
            return True
        was_known = any(likeness(one.view.thumbnail, before).any() for one in members[-3:])
        checks = [one for one in members if one in elsewhere]
        return was_known and _worst(student, checks) >= PART_BAR

    known = sorted(filter(is_known, scenes), key=len, reverse=True)[:MAX_SCENES]
    return b"".join(map(typical, known))
