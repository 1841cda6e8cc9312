"""The policies of a lazy stream: when boxes are carried over, and when packets stay undecoded."""

import math
from collections import deque
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from tinywatch.model.arrays import Picture
from tinywatch.model.framing import Region

STEP_PX = 2
LEAST_LEVELS = 16  # by which a sample has to differ
LEAST_SAMPLES = 8  # a fifth of those on the smallest object that a model is made to find
LOOK_EVERY_S = 10.0

SETTLING_S = 1.0
KEYFRAME_EVERY_S = 2.2  # at least, if the camera sends them
MAX_RESTING_PACKETS = 64  # catching up on more would take longer than a camera may wait
MAX_RESTING_S = 5.0
USUAL_PACKETS = 100
RUN_PACKETS = 3  # one large packet says little, as an encoder's own rhythm makes those
STIR = 2.0  # at a constant bit rate, a still scene's own packets swing by half
STIR_BYTES = 40


class Likeness:
    """Tells whether a picture differs from the last one that the network saw."""

    def __init__(self, masks: Iterable[Sequence[tuple[float, float]]], region: Region) -> None:
        self._masks = masks
        self._region = region
        self._watched: NDArray[np.bool_] | None = None
        self._seen: Picture | None = None
        self._seen_s = -math.inf

    def is_unchanged(self, picture: Picture) -> bool:
        seen = self._seen
        if seen is None or seen.shape != picture[::STEP_PX].shape:
            return False
        rows = picture[::STEP_PX]  # whole rows, as NumPy has vector code for them
        differs = np.maximum(rows, seen) - np.minimum(rows, seen) >= LEAST_LEVELS
        pixels = differs[:, ::STEP_PX]
        changed = (pixels[..., 0] | pixels[..., 1] | pixels[..., 2]) & self._unmasked(pixels.shape)
        return bool(np.count_nonzero(changed) < LEAST_SAMPLES)

    def is_stale(self, now_s: float) -> bool:
        return not 0 <= now_s - self._seen_s < LOOK_EVERY_S

    def remember(self, picture: Picture, now_s: float) -> None:
        self._seen, self._seen_s = picture[::STEP_PX].copy(), now_s

    def _unmasked(self, shape: tuple[int, ...]) -> NDArray[np.bool_]:
        """A mask is how a user hides the camera's clock, or a tree in the wind."""
        height, width, _ = shape
        if self._watched is None or self._watched.shape != (height, width):
            left, top, right, bottom = self._region
            across, down = width / (right - left), height / (bottom - top)
            sheet = Image.new("1", (width, height), 1)
            for points in self._masks:
                corners = [((x - left) * across, (y - top) * down) for x, y in points]
                ImageDraw.Draw(sheet).polygon(corners, fill=0)
            self._watched = np.array(sheet)
        return self._watched


class Rest:
    """Tells whether a camera's scene is still, from packets that are not decoded.

    Whatever moves makes packets larger. What moves too little for that shows in a keyframe.
    """

    def __init__(self) -> None:
        self._usual: deque[int] = deque(maxlen=USUAL_PACKETS)
        """Sizes from while the scene was still."""
        self._heard: list[int] = []
        self._most_bytes = 0.0
        self._run = 0
        self._stirred = self._keyframe = self._was_keyframe = False
        self._looked_s = self._keyframe_s = 0.0
        self._still_from_s = math.inf

    def hear(self, now_s: float, size: int, is_keyframe: bool) -> None:
        if is_keyframe:
            self._stirred |= self._was_keyframe  # with nothing but keyframes, sizes tell nothing
            next_s, self._keyframe_s = 2 * now_s - self._keyframe_s, now_s
            self._keyframe |= next_s - self._looked_s > KEYFRAME_EVERY_S
        else:
            self._heard.append(size)
            self._run = self._run + 1 if size > self._most_bytes else 0
            self._stirred |= self._run >= RUN_PACKETS
        self._was_keyframe = is_keyframe

    def look(self, now_s: float, *, unchanged: bool) -> None:
        """After a picture was decoded."""
        if unchanged and self._heard:
            self._usual += self._heard
            self._most_bytes = STIR * sorted(self._usual)[len(self._usual) * 3 // 4] + STIR_BYTES
        self._still_from_s = min(self._still_from_s, now_s) if unchanged else math.inf
        self._heard, self._stirred, self._keyframe, self._looked_s = [], False, False, now_s

    def goes_on(self, now_s: float, held: int) -> bool:
        """Whether nothing needs decoding yet, with so many packets held."""
        return (
            self._looked_s - self._still_from_s >= SETTLING_S
            and not (self._stirred or self._keyframe)
            and held < MAX_RESTING_PACKETS
            and now_s - self._looked_s < MAX_RESTING_S
        )
