"""The policy of one learning stream: whether it is degraded, and what to ask the teacher."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from tinywatch.model.arrays import Picture
from tinywatch.model.learning.lesson import Box, Lesson, overlap
from tinywatch.model.learning.mining import HIT_IOU, mistakes
from tinywatch.model.learning.scenes import THUMBNAIL, Thumbnails, likeness, moving_cells
from tinywatch.pipeline.learning.records import Phase

STRANGE = "its picture is unlike those that its model has learned"
DISAGREES = "its model no longer agrees with the teacher"

CHECK_EVERY_S = 0.9
SETTLED_S = 3.0
STIRRING_CELLS = 1.5
BOXED = 0.1  # so that a routine audit prefers a frame with boxes
MOST_MOVING = 0.5  # of the cells. More is a change of light or of scene, and not an object
QUESTION_HALF_LIFE_S = 15.0
BOREDOM_HALF_LIFE_S = 120.0
AUDIT_EVERY_S = 120.0
STIRRED_AUDIT_EVERY_S = 2.0
STIR_WEIGHT = 10.0
AUDITS_JUDGED = 20
AUDITS_TO_JUDGE = 10
DISAGREES_BELOW, AGREES_FROM = 0.6, 0.7
RATE_WINDOW_S = 600.0
LESSON_EVERY_S = 0.5
STILL_LESSON_EVERY_S = 20.0

Frame = TypeVar("Frame")
Cells = NDArray[np.bool_]


@dataclass(frozen=True)
class Question(Generic[Frame]):
    frame: Frame
    at_s: float
    thumbnail: Picture
    reported: Sequence[Box] | None
    """By the student, if there is one."""
    unexplained: Cells
    """Where something moves that has no box."""
    stir: float


class Attention(Generic[Frame]):
    def __init__(self, now_s: float) -> None:
        self.improving = False
        self.has_student = False
        self._known: Thumbnails | None = None
        self._strange = self._disagrees = self._has_missed = False
        self._checked_s = self._lesson_s = -math.inf
        self._as_it_is_s = self._started_s = self._asked_s = now_s
        self._before: tuple[Picture, Cells] | None = None
        self._lesson: Picture | None = None
        self._lesson_boxes: Sequence[Box] = ()
        self._boredom = np.zeros((THUMBNAIL.height, THUMBNAIL.width), np.float32)
        self._best: Question[Frame] | None = None
        self._audits: deque[tuple[int, int]] = deque(maxlen=AUDITS_JUDGED)
        self._answers_s: deque[float] = deque()

    def meet(self, known: Thumbnails | None) -> None:
        """A new student takes over, with the scenes that it knows. None is the teacher itself."""
        self.has_student, self._known = known is not None, known
        self._audits.clear()
        self._disagrees = False
        self._strange &= known is not None and len(known) > 0
        self._as_it_is_s = -math.inf if self._strange else self._as_it_is_s

    @property
    def trouble(self) -> str | None:
        return STRANGE if self._strange else DISAGREES if self._disagrees else None

    @property
    def phase(self) -> Phase:
        if not self.has_student:
            return "gathering"
        if self.trouble:
            return "relearning"
        has_passed = self._known is not None and len(self._known) > 0
        return "auditing" if has_passed and not self.improving else "improving"

    @property
    def agreement(self) -> float | None:
        hits, errors = (sum(audit[kind] for audit in self._audits) for kind in (0, 1))
        return 2 * hits / (2 * hits + errors) if len(self._audits) >= AUDITS_TO_JUDGE else None

    def per_minute(self, now_s: float) -> float:
        while self._answers_s and self._answers_s[0] < now_s - RATE_WINDOW_S:
            self._answers_s.popleft()
        return 60 * len(self._answers_s) / min(RATE_WINDOW_S, max(now_s - self._started_s, 10))

    def see(
        self, now_s: float, frame: Frame, thumbnail: Picture, reported: Sequence[Box] | None
    ) -> None:
        """Keeps the frame in which most has stirred, until a busy teacher gets to it."""
        if now_s - self._checked_s >= CHECK_EVERY_S:
            self._check_scene(now_s, thumbnail)
        boxed = _cells_under(reported or ())
        before, boxed_before = self._before or (thumbnail, boxed)
        self._before = thumbnail, boxed
        moving = moving_cells(thumbnail, before)
        unexplained = moving & ~boxed & ~boxed_before & (moving.mean() <= MOST_MOVING)
        stir = float((1 - self._boredom[unexplained]).sum())
        if stir < STIRRING_CELLS:
            # Audits seek out misses. Each is weighed against an ordinary frame, or all would fail.
            stir = bool(reported) * (STIRRING_CELLS if self._has_missed else BOXED)
        best = self._best
        if not best or stir >= best.stir * 2 ** ((best.at_s - now_s) / QUESTION_HALF_LIFE_S):
            self._best = Question(frame, now_s, thumbnail, reported, unexplained, stir)
        elif now_s - best.at_s > AUDIT_EVERY_S:
            self._best = None

    def urgency(self, now_s: float) -> float:
        """0 if it has nothing to ask. It grows while it waits, so every stream gets its turn."""
        if not self._best:
            return 0.0
        waited_s, stirred = now_s - self._asked_s, self._best.stir >= 1
        if self.phase == "auditing" and waited_s < (
            STIRRED_AUDIT_EVERY_S if stirred else AUDIT_EVERY_S
        ):
            return 0.0
        weight = STIR_WEIGHT if stirred else 1.0
        return (waited_s + 1) * weight / (STIR_WEIGHT if self.phase == "improving" else 1)

    def ask(self, now_s: float) -> Question[Frame]:
        assert self._best
        question, self._best = self._best, None
        self._boredom *= 2 ** ((self._asked_s - now_s) / BOREDOM_HALF_LIFE_S)
        self._asked_s = now_s
        return question

    def hear(
        self, now_s: float, question: Question[Frame], answer: Lesson, classes: Sequence[str]
    ) -> bool:
        """Takes the teacher's answer on these classes. Returns whether it is worth gathering."""
        self._answers_s.append(now_s)
        names = {name.casefold() for name in classes}
        wanted = [box for box in answer.sure if box.name.casefold() in names]
        in_vain = question.unexplained & ~_cells_under(wanted)  # leaves, shadows, other classes
        self._boredom[in_vain] += (1 - self._boredom[in_vain]) / 2
        if question.reported is not None and not self._strange:
            missed, false = mistakes(answer, question.reported, classes)
            self._has_missed = bool(missed and question.unexplained.sum() >= STIRRING_CELLS)
            if wanted or false:
                self._audits.append((len(wanted) - len(missed), len(missed) + len(false)))
            limit = AGREES_FROM if self._disagrees else DISAGREES_BELOW
            self._disagrees = self.agreement is not None and self.agreement < limit
        differs = self._lesson is None or bool(moving_cells(question.thumbnail, self._lesson).any())
        if answer.view.framing.tile_count > 1:  # what needs tiles is too small for a thumbnail
            differs = differs or any(overlap(box, self._lesson_boxes) < HIT_IOU for box in wanted)
        if question.at_s - self._lesson_s < (LESSON_EVERY_S if differs else STILL_LESSON_EVERY_S):
            return False
        self._lesson, self._lesson_s = question.thumbnail, question.at_s
        self._lesson_boxes = wanted
        return True

    def _check_scene(self, now_s: float, thumbnail: Picture) -> None:
        if self._known is None or not len(self._known):
            return
        if now_s - self._checked_s > SETTLED_S and self._as_it_is_s > -math.inf:
            self._as_it_is_s = now_s  # after an outage, one picture settles nothing
        self._checked_s = now_s
        strange = not likeness(thumbnail, self._known[:1]).any()
        if strange and (alike := likeness(thumbnail, self._known)).any():
            self._known, strange = np.roll(self._known, -alike.argmax(), axis=0), False
        if strange == self._strange or now_s - self._as_it_is_s >= SETTLED_S:
            self._strange, self._as_it_is_s = strange, now_s


def _cells_under(boxes: Sequence[Box]) -> Cells:
    """With a margin of one cell."""
    cells = np.zeros((THUMBNAIL.height, THUMBNAIL.width), np.bool_)
    for box in boxes:
        left, top, right, bottom = (
            int(value * side) for value, side in zip(box.corners, THUMBNAIL * 2, strict=True)
        )
        cells[max(0, top - 1) : bottom + 2, max(0, left - 1) : right + 2] = True
    return cells
