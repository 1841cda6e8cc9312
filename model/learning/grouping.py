"""Sorting frames into scenes: one view, in one kind of light."""

from collections.abc import Iterator, Sequence
from itertools import compress, groupby, islice

import numpy as np

from tinywatch.model.arrays import Picture
from tinywatch.model.learning.lesson import Lesson
from tinywatch.model.learning.scenes import by_variety, likeness

NEIGHBOURS = 3  # on each side
BACKDROPS_A_SCENE = 6


def scenes_of(lessons: Sequence[Lesson]) -> list[list[Lesson]]:
    """Each in order of source and time.

    A frame is held against a few early ones of each scene, so dusk does not join day to night.
    """
    founders: list[Picture] = []
    of_founder: list[int] = []
    scenes: list[list[Lesson]] = []
    for lesson, backdrop in _backdrops(lessons):
        alike = compress(of_founder, likeness(backdrop, np.stack(founders)) if founders else ())
        if (number := next(alike, len(scenes))) == len(scenes):
            scenes.append([])
        scenes[number].append(lesson)
        if len(scenes[number]) <= BACKDROPS_A_SCENE:
            founders.append(backdrop)
            of_founder.append(number)
    return scenes


def typical(scene: Sequence[Lesson]) -> bytes:
    """A few thumbnails to recognise it by."""
    backdrops = [backdrop for _, backdrop in _backdrops(scene)]
    order = islice(by_variety(backdrops), BACKDROPS_A_SCENE)
    return b"".join(backdrops[index].tobytes() for index in order)


def _backdrops(lessons: Sequence[Lesson]) -> Iterator[tuple[Lesson, Picture]]:
    """The median with its neighbours leaves out what only passes through a frame."""
    ordered = sorted(lessons, key=lambda one: (one.view.source, one.view.at_s))
    for _, group in groupby(ordered, lambda one: one.view.source):
        own = list(group)
        thumbnails = np.stack([lesson.view.thumbnail for lesson in own])
        for place, lesson in enumerate(own):
            first = max(0, min(place - NEIGHBOURS, len(own) - 2 * NEIGHBOURS - 1))
            window = np.sort(thumbnails[first : first + 2 * NEIGHBOURS + 1], axis=0)
            yield lesson, window[len(window) // 2].copy()
