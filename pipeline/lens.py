"""From one stream's frames to shots: scaled for its model, or known to show nothing new."""

from collections import deque
from datetime import datetime

import av

from tinywatch.model.arrays import Picture
from tinywatch.model.layout import Size
from tinywatch.pipeline.frames import Frame, Scaler
from tinywatch.pipeline.stillness import Likeness
from tinywatch.pipeline.stream import Settings, Shot

GLANCE = Size(160, 120)  # enough to tell which frames to show the teacher
MAX_AWAITED = 16


class Lens:
    def __init__(self) -> None:
        self.unchanged = False
        """Whether the latest frame is known to be like the last that went to the network."""
        self._scaler = Scaler()
        self._made_for: tuple[Settings, Size] | None = None
        self._size = GLANCE
        self._likeness: Likeness | None = None
        self._alike: deque[Shot] = deque(maxlen=MAX_AWAITED)
        """Those of this same picture that went to the network."""
        self._latest: tuple[av.VideoFrame, Picture] | None = None

    def shoot(self, frame: Frame, arrived: datetime, settings: Settings, *, live: bool) -> Shot:
        """A camera that rests gives its latest picture again, under a new number."""
        made_for, size = self._made_for, frame.size
        if not made_for or made_for[0] is not settings or made_for[1] != size:
            self._set_up(settings, size, glance=live and settings.teacher_serves)
        repeated = self._latest is not None and self._latest[0] is frame.raw
        if self._latest and repeated:
            picture = self._latest[1]
        else:
            picture = self._scaler.picture(frame, self._size, settings.framing.region)
        shot = Shot(frame.index, frame.pts_s, size, arrived, settings, picture)
        if likeness := self._likeness:
            same = repeated or likeness.is_unchanged(picture)
            if not same:
                self._alike.clear()
            like = self._with_boxes(live=live)
            self.unchanged, self._latest = bool(like), (frame.raw, picture) if like else None
            if like and (repeated or not likeness.is_stale(frame.pts_s)):
                shot.like = like
            else:
                self._alike.append(shot)
                if like or not same:
                    likeness.remember(picture, frame.pts_s)
        return shot

    def _with_boxes(self, *, live: bool) -> Shot | None:
        """A camera's frame may be dropped while it waits for a detector, and a file's never is."""
        sent = self._alike
        like = next((one for one in reversed(sent) if not live or one.found is not None), None)
        while like and sent[0] is not like:
            sent.popleft()
        return like

    def _set_up(self, settings: Settings, size: Size, *, glance: bool) -> None:
        self._made_for, self._latest = (settings, size), None
        self._alike.clear()
        self._size = GLANCE if glance else settings.framing.canvas(size, settings.model.size_for)
        self.unchanged, self._likeness = False, None
        if settings.lazy and not glance:
            masks = (settings.rules.masks or {}).values()
            self._likeness = Likeness(masks, settings.framing.region)
