"""The policy of a service stream's rounds: when one is due, on which frames, and what follows."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from tinywatch.model.layout import FAST, MOBILENET
from tinywatch.model.learning.gate import Verdict
from tinywatch.model.learning.grouping import scenes_of
from tinywatch.model.learning.lesson import Lesson
from tinywatch.pipeline.learning.records import Phase
from tinywatch.pipeline.learning.shelf import Standing
from tinywatch.pipeline.learning.syllabus import (
    CHEAP_TRIES,
    GAP_S,
    HELD_SHARE,
    NOTHING_TO_GAIN,
    RISE,
)

LEAST_NEW = 24
NEW_SHARE = 0.25
ENOUGH_NEW = 100
SETTLING_S = 10.0  # until a stream has told how its new student does
FREE_TRIES = 3
FIRST_PAUSE_S = 300.0
LONGEST_PAUSE_S = 6 * 3600.0


class Parts(NamedTuple):
    training: list[Lesson]
    held: list[Lesson]
    """Of the scene that the camera shows now."""
    held_elsewhere: list[Lesson]


def is_due(
    now_s: float,
    standing: Standing,
    phase: Phase,
    times_s: Sequence[float],
    marks: str,
    since_s: float = 0.0,
) -> bool:
    """`times_s` are those of the gathered frames, and `marks` tells the user's marks.

    A degraded stream needs frames from `since_s` on, when it became so.
    """
    if marks != standing.tried_marks:
        return True
    if phase == "auditing" and marks == standing.learned_marks:
        return False
    new = sum(at_s > max(standing.studied_s, since_s) for at_s in times_s)
    wanted = min(ENOUGH_NEW, max(LEAST_NEW, NEW_SHARE * (len(times_s) - new)))
    return now_s >= standing.next_try_s and new >= (LEAST_NEW if phase == "relearning" else wanted)


def divide(lessons: Sequence[Lesson], trained_on: Collection[int]) -> Parts:
    """Holds out the latest of each scene."""
    scenes = scenes_of([lesson for lesson in lessons if not lesson.marked])
    current = max(scenes, key=lambda own: own[-1].view.at_s, default=None)
    parts = Parts([lesson for lesson in lessons if lesson.marked], [], [])
    marked_s = [lesson.view.at_s for lesson in parts.training]
    for own in scenes:
        edge_s = own[int(len(own) * (1 - HELD_SHARE))].view.at_s
        for lesson in own:
            at_s = lesson.view.at_s
            is_marked = any(abs(at_s - one_s) <= GAP_S for one_s in marked_s)
            if at_s < edge_s - GAP_S or is_marked or lesson.view.mark in trained_on:
                parts.training.append(lesson)
            elif at_s >= edge_s:
                (parts.held if own is current else parts.held_elsewhere).append(lesson)
    return parts


def after_round(
    now_s: float, standing: Standing, verdict: Verdict, serving_agreement: float, phase: Phase
) -> tuple[bool, dict[str, Any]]:
    """Whether the student takes over, and the changes to the standing."""
    if not verdict.passed:
        failures = standing.failures + 1
        pause_s = FIRST_PAUSE_S * 2.0 ** min(failures - FREE_TRIES, 10) * (failures >= FREE_TRIES)
        grows = standing.arch == FAST and failures >= CHEAP_TRIES and not verdict.lacking
        return False, {
            "failures": failures,
            "next_try_s": now_s + min(pause_s, LONGEST_PAUSE_S),
            "arch": MOBILENET if grows else standing.arch,
            "improving": False,
            "note": f"not passed: {verdict.problems[0]}",
        }
    gain = verdict.agreement - serving_agreement
    takes_over = phase != "improving" or gain >= 0 or standing.tried_marks != standing.learned_marks
    return takes_over, {
        "failures": 0,
        "next_try_s": now_s + SETTLING_S,
        "learned_marks": standing.tried_marks,
        "improving": gain >= RISE and verdict.agreement < NOTHING_TO_GAIN,
        "note": f"passed the gate with {verdict.agreement:.2f}" if takes_over else standing.note,
    }
