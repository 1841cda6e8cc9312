"""A learning stream's recent pictures with detections, so that a user can call one false."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from tinywatch.model.arrays import Picture
from tinywatch.model.framing import Framing
from tinywatch.model.learning.lesson import Box, Lesson, View, overlap, room_for

MAX_BYTES = 4 << 20
KEEP_EVERY_S = 1.0
UNCHANGED_IOU = 0.6
NEAR_S = 2.0
NEAR_IOU = 0.3
SAME_PLACE_IOU = 0.8


class Album:
    """It keeps a picture only when a box is new, so in a quiet scene it reaches far back."""

    def __init__(self, stream: str, framing: Framing | None = None) -> None:
        self.framing = framing or Framing()
        """Pictures and boxes are of its region."""
        self._stream = stream
        self._pages: deque[Lesson] = deque()
        self._bytes = 0

    def add(self, at_s: float, frame: int, picture: Picture, boxes: Sequence[Box]) -> None:
        last = self._pages[-1] if self._pages else None
        # In a crowd, boxes always move, and a picture will do for as long as `find` knows them.
        soon = last and abs(at_s - last.view.at_s) < KEEP_EVERY_S
        enough = NEAR_IOU if soon else UNCHANGED_IOU
        if all(overlap(box, last.boxes if last else ()) >= enough for box in boxes):
            return
        unsure = tuple(box._replace(sure=False) for box in boxes)
        view = View.of(picture, self._stream, at_s, frame, framing=self.framing)
        self._pages.append(Lesson(view, unsure))
        self._bytes += len(view.jpeg)
        while self._bytes > MAX_BYTES * room_for(self.framing):
            self._bytes -= len(self._pages.popleft().view.jpeg)

    def find(self, at_s: float, box: Box) -> tuple[Lesson, Box] | None:
        """The picture that shows what was reported then, and the box as it is there."""
        earlier = [page for page in self._pages if page.view.at_s <= at_s + 0.001]
        for page in sorted(self._pages, key=lambda one: abs(one.view.at_s - at_s)):
            near = abs(page.view.at_s - at_s) <= NEAR_S or [page] == earlier[-1:]
            if overlap(box, page.boxes) >= (NEAR_IOU if near else SAME_PLACE_IOU):
                there = max(page.boxes, key=lambda one: overlap(box, [one]))
                return replace(page, marked=True), there
        return None
