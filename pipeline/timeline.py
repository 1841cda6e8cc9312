"""When a stream's frames were filmed, and the place of each among consecutive recordings."""

from dataclasses import replace
from datetime import datetime, timedelta

from tinywatch.pipeline.container import VideoError
from tinywatch.pipeline.filmed import began_at, is_pattern
from tinywatch.pipeline.frames import Frame, Moment
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.stream import Settings
from tinywatch.pipeline.video import FALLBACK_STEP_S, Video

SEAMLESS_S = 2.0  # names and metadata tell the time to a second or so
MAX_OVERLAP_S = 30.0
UNDATED = "it has a schedule, and does not say when it was filmed: give its start"


def start_of(source: Source, video: Video, settings: Settings) -> datetime | None:
    """Raises TinywatchError."""
    if not settings.start:
        return video.recorded_at
    return began_at(settings.start, source.location, settings.rules.tzinfo)


class Timeline:
    def __init__(self) -> None:
        self._origin: datetime | None = None
        """When second 0 of the stream was filmed."""
        self._began: datetime | None = None
        self._first_index = self.next_index = 0
        self._first_s = self._last_s = self.next_s = self._skip_until_s = 0.0

    def begin(self, source: Source, video: Video, settings: Settings) -> None:
        """With each recording. Raises TinywatchError for one that cannot be placed."""
        began, first_s = start_of(source, video, settings), self.next_s
        if self._origin and settings.start and not is_pattern(settings.start):
            began = None
        if began and self._origin and began != self._began:  # parts may carry the whole's metadata
            told_s = (began - self._origin).total_seconds()
            if first_s - told_s > max(
                SEAMLESS_S, min(MAX_OVERLAP_S, (first_s - self._first_s) / 2)
            ):
                raise VideoError(
                    "it was filmed at the same time as the one before; if not, give its start"
                )
            first_s = told_s if abs(told_s - first_s) > SEAMLESS_S else first_s
        elif began and not self._origin:
            self._origin = began - timedelta(seconds=first_s)
        if not self._origin and settings.rules.has_schedule:
            raise VideoError(UNDATED)
        self._began, self._first_index, self._first_s = began, self.next_index, first_s
        self._skip_until_s, self.next_s = self.next_s - 1e-3, max(self.next_s, first_s)

    def place(self, frame: Frame | Moment) -> Frame | Moment | None:
        """Numbered and timed within the stream. None if the recording before has shown it."""
        if self._skip_until_s > 0:
            index, pts_s = self._first_index + frame.index, self._first_s + frame.pts_s
            if pts_s < self._skip_until_s:
                self._first_index -= 1
                return None
            frame = replace(frame, index=index, pts_s=pts_s)
        step_s = min(frame.pts_s - self._last_s, SEAMLESS_S) or FALLBACK_STEP_S
        self._last_s, self.next_s, self.next_index = (
            frame.pts_s,
            frame.pts_s + step_s,
            frame.index + 1,
        )
        return frame

    def filmed_at(self, frame: Frame) -> datetime | None:
        return self._origin and self._origin + timedelta(seconds=frame.pts_s)
