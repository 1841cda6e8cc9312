"""Footage for the toy model to teach from: red and blue rectangles that cross a plain floor."""

import numpy as np

from tests.toy import COLOURS
from tinywatch.model.layout import Size

SIZE = Size(192, 144)
DAY, NIGHT = (120, 120, 120), (70, 110, 70)
POSTER = (140, 4, 188, 48)


def crossing(frames, floor=DAY, *, labels=(1, 2), poster=False, seed=0, fps=10):
    """Each label has a lane, and a new rectangle every two seconds. The poster passes for red."""
    random = np.random.default_rng(seed)
    pictures = np.empty((frames, SIZE.height, SIZE.width, 3), np.uint8)
    pictures[:] = floor
    if poster:
        left, top, right, bottom = POSTER
        pictures[:, top:bottom, left:right] = COLOURS[1]
        pictures[:, top + 16 : bottom - 16, left + 18 : right - 18] = 255
    for label in labels:
        for start in range(0, frames, 2 * fps):
            width, height = random.integers(30, 50, 2)
            top = (label - 1) * 72 + random.integers(0, 72 - height)
            room = (POSTER[0] - 6 if label == 1 else SIZE.width) - width
            lefts = np.linspace(0, room, 2 * fps).astype(int)[:: random.choice([-1, 1])]
            for picture, left in zip(pictures[start:], lefts, strict=False):
                picture[top : top + height, left : left + width] = COLOURS[label]
    return list(pictures)
