"""What thumbnails tell without any model: which frames differ, and which show another scene."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tinywatch.model.arrays import Picture
from tinywatch.model.framing import Framing
from tinywatch.model.layout import Size
from tinywatch.model.saved import AnyModel

THUMBNAIL = Size(40, 30)
MAX_GAIN = 2.0  # a picture that is so many times brighter or darker is another scene
BLACK = 4.0  # keeps that ratio steady in the dark
MIN_COLOUR = 3.0
LOST_COLOUR = 0.3
EDGE = 6.0
MIN_EDGES = 0.04  # of the cells. With fewer, there is nothing to recognise a place by
KEPT_EDGES = 0.38
TOUCHED = 10.0
FEW_TOUCHED = 0.25  # then the edges that are gone were those of objects
CHANGED = 40.0
MAX_CHANGED = 0.6

Thumbnails = NDArray[np.uint8]
"""(N, height, width, 3)."""


def thumbnail_of(picture: Picture) -> Picture:
    return np.asarray(Image.fromarray(picture).resize(THUMBNAIL, Image.Resampling.BOX))


def unpack(scenes: bytes) -> Thumbnails:
    return np.frombuffer(scenes, np.uint8).reshape(-1, THUMBNAIL.height, THUMBNAIL.width, 3)


def known_scenes(student: AnyModel | None, framing: Framing) -> bytes:
    """Those in which it has passed the gate. With another region or other tiles, there are none."""
    return student.history.scenes if student and student.framing == framing else b""


def likeness(thumbnail: Picture, known: Thumbnails) -> NDArray[np.bool_]:
    """For each known one, whether this is the same view in the same kind of light.

    What passes through a scene adds edges, and hides only some of those that were there.
    """
    if not len(known):
        return np.zeros(0, np.bool_)
    new, old = thumbnail[None].astype(np.float32), known.astype(np.float32)
    gain = (_level(new) + BLACK) / (_level(old) + BLACK)
    scaled = np.divide(new, gain[:, None, None, None], dtype=np.float32)
    colours = _colour(scaled), _colour(old)
    most, least = np.maximum(*colours), np.minimum(*colours)
    difference = abs(scaled - old).max(axis=3)
    touched, changed = ((difference > limit).mean(axis=(1, 2)) for limit in (TOUCHED, CHANGED))
    edges, old_edges = _edges(scaled), _edges(old)
    strong = abs(old_edges) > EDGE
    kept = (strong & (abs(edges - old_edges) < abs(old_edges) / 2)).mean(axis=1)
    share = strong.mean(axis=1)
    alike: NDArray[np.bool_] = (
        (np.maximum(gain, 1 / gain) < MAX_GAIN)
        & ((most < MIN_COLOUR) | (least > LOST_COLOUR * most))
        & (changed < MAX_CHANGED)
        & ((share < MIN_EDGES) | (kept >= KEPT_EDGES * share) | (touched < FEW_TOUCHED))
    )
    return alike


def by_variety(thumbnails: Sequence[Picture], taken: Sequence[Picture] = ()) -> Iterator[int]:
    """All indices: the emptiest first, and then each the least like those before and `taken`."""
    if not thumbnails:
        return
    points = np.stack([*thumbnails, *taken]).mean(axis=3, dtype=np.float32)
    points = points.reshape(len(points), -1)
    points -= np.median(points, axis=0)
    points, known = np.split(points, [len(thumbnails)])
    lengths = (points**2).sum(axis=1)

    def distances(point: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.maximum(lengths - 2 * points @ point + point @ point, 0)  # type: ignore[no-any-return]

    nearest = np.full(len(points), np.inf, np.float32)
    for point in known:
        nearest = np.minimum(nearest, distances(point))
    for number in range(len(points)):
        index = int(nearest.argmax() if number or len(known) else lengths.argmin())
        yield index
        nearest = np.minimum(nearest, distances(points[index]))
        nearest[index] = -1


def moving_cells(thumbnail: Picture, before: Picture) -> NDArray[np.bool_]:
    """(height, width). A change of exposure is no motion, and in the dark less counts."""
    new, old = thumbnail.astype(np.float32), before.astype(np.float32)
    level, old_level = new.mean() + BLACK, old.mean() + BLACK
    difference = abs(new - old * (level / old_level))
    largest = np.maximum(np.maximum(difference[..., 0], difference[..., 1]), difference[..., 2])
    return largest > min(12.0, max(3.0, level / 10))  # type: ignore[no-any-return]


def _level(pictures: NDArray[np.float32]) -> NDArray[np.float32]:
    return pictures.mean(axis=(1, 2, 3))  # type: ignore[no-any-return]


def _colour(pictures: NDArray[np.float32]) -> NDArray[np.float32]:
    """The median, so that one red car does not make a grey road colourful."""
    tints = abs(pictures[..., ::2] - pictures[..., 1:2])
    return np.median((tints[..., 0] + tints[..., 1]) / 2, axis=(1, 2))  # type: ignore[no-any-return]


def _edges(pictures: NDArray[np.float32]) -> NDArray[np.float32]:
    green = pictures[..., 1]
    return np.hstack([np.diff(green, axis=axis).reshape(len(green), -1) for axis in (1, 2)])
