"""A detection that a user has marked as false. The teacher may make the same mistake."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from PIL import Image

from tinywatch.model.arrays import Picture
from tinywatch.model.boxes import area, to_within
from tinywatch.model.framed import MIN_VISIBLE
from tinywatch.model.framing import Region
from tinywatch.model.learning.lesson import Box, Lesson, overlap
from tinywatch.model.learning.mining import HIT_IOU

PATCH_PX = 12
MAX_DIFFERENCE = 0.08  # of the patch's brightness
LEAST_BRIGHTNESS = 40.0


@dataclass(frozen=True)
class Veto:
    """It holds wherever the same thing is in the same place, and for nothing else that is there."""

    box: Box
    patch: bytes

    @classmethod
    def of(cls, box: Box, picture: Picture) -> Self:
        return cls(box, _patch(box, picture).tobytes())

    def within(self, region: Region) -> Self | None:
        """For pictures of a region of the frame. None if the thing is not in it."""
        corners = to_within(np.array(self.box.corners), np.array(region))
        if area(corners.clip(0, 1)) <= MIN_VISIBLE * area(corners):
            return None
        return replace(self, box=self.box._replace(corners=tuple(corners.clip(0, 1).tolist())))

    def shows_in(self, picture: Picture) -> bool:
        marked = np.frombuffer(self.patch, np.uint8).astype(np.float32)
        seen = _patch(self.box, picture).ravel().astype(np.float32)
        gain = np.clip(marked.mean() / max(seen.mean(), 1), 0.5, 2)
        difference = abs(seen * gain - marked).mean()
        return bool(difference <= MAX_DIFFERENCE * max(marked.mean(), LEAST_BRIGHTNESS))


def vetoed(lesson: Lesson, vetoes: Sequence[Veto], read: Callable[[], Picture]) -> Lesson:
    """With the marked things as false alarms, whatever the teacher made of them.

    The vetoes are in fractions of the whole frame, so they outlast a change of region.
    """
    near = [one for veto in vetoes if (one := veto.within(lesson.view.framing.region))]
    if not near:
        return lesson
    picture = read()
    false = tuple(veto.box for veto in near if veto.shows_in(picture))
    boxes = tuple(box for box in lesson.boxes if overlap(box, false) < HIT_IOU)
    return replace(lesson, boxes=boxes, false_alarms=false)


def _patch(box: Box, picture: Picture) -> Picture:
    image = Image.fromarray(picture)
    left, top, right, bottom = np.clip(box.corners, 0, 1) * [*image.size, *image.size]
    part = left, top, right, bottom
    return np.asarray(image.resize((PATCH_PX, PATCH_PX), Image.Resampling.BILINEAR, part))
