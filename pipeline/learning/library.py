"""The frames that `learn` chooses from: short bursts from all over its files and cameras."""

import math
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Self

import av

from tinywatch.model.dataset import frame_mark, spread
from tinywatch.model.decoding import Query
from tinywatch.model.errors import TinywatchError
from tinywatch.model.framing import Framing
from tinywatch.model.layout import Size
from tinywatch.model.learning.lesson import View, view_size
from tinywatch.model.userfile import identity
from tinywatch.pipeline.events import FAILED, OFFLINE, StreamEvent
from tinywatch.pipeline.frames import Frame, Orientation, Scaler
from tinywatch.pipeline.learning.syllabus import evenly
from tinywatch.pipeline.pace import Turns
from tinywatch.pipeline.plan import Task
from tinywatch.pipeline.reader import Reader
from tinywatch.pipeline.store import Claim, Position
from tinywatch.pipeline.stream import Settings, Shot, Stream, StreamModel
from tinywatch.pipeline.video import Video

MAX_VIEWS = 900
LEAST_VIEWS = 4  # of a source: three to train on, and one to check on
VIEW_SIDE_PX = 1280
USUAL_VIEW_PX = 1920 * 1080
FPS = 7.0
BURST = 3  # frames in a row, in which a student can be seen to flicker
SEEK_FROM_FRAMES = 30  # between bursts
READERS = 4
GLANCE = Size(32, 32)  # a reader scales every frame, and few are kept


class Reel:
    """One source's views. When they are too many, every other burst goes."""

    def __init__(self, task: Task, most: int, frames: slice | None, framing: Framing) -> None:
        self.task = task
        self._framing = framing
        self.views: list[View] = []
        self.trouble: str | None = None
        self._most = most
        self._burst = BURST if most >= BURST * LEAST_VIEWS else 1
        self._frames = frames or slice(None)
        self._scaler = Scaler()
        self._bursts: list[list[View]] = []
        self._every = 1
        self._count = 0
        self._identity = ""
        self._started_s = time.monotonic()
        settings = Settings(
            StreamModel("", "", (), GLANCE), Query(), FPS, frames, whole_frames=True
        )
        self.stream = Stream(task.source, settings, Claim(task.name, "", Position()), task.live)

    def read(self) -> None:
        if not self.task.source.is_url:
            with suppress(TinywatchError, av.FFmpegError, OSError):  # the reader tells the cause
                self._identity = identity(Path(self.task.source.location))
                if self._read_by_seeking():
                    return
        Reader(self.stream, self, Turns(1)).run()

    def marks_before(self, view: View) -> set[int]:
        """Those of all of a file's frames up to this one, if they can be listed quickly."""
        frames = range(self._frames.start or 0, view.frame + 1)
        if not self._identity or len(frames) > 100 * self._most:
            return set()
        return {frame_mark(self._identity, frame) for frame in frames}

    def put(self, stream: Stream, shot: Shot) -> None:
        assert shot.original
        number, place = divmod(self._count, self._burst)
        self._count += 1
        if number % self._every:
            return
        at_s = shot.taken_s - self._started_s if stream.live else shot.pts_s
        self._bursts += [[]] * (not place)
        self._bursts[-1].append(self._view(shot.original, at_s))
        if place + 1 == self._burst and len(self._bursts) * self._burst > self._most_of(shot.size):
            self._bursts, self._every = self._bursts[::2], 2 * self._every
        self.views = [view for burst in self._bursts for view in burst]

    def announce(self, stream: Stream, change: StreamEvent, *, last: bool = False) -> None:
        stream.enter(change)
        self.trouble = change.cause if change.type in (FAILED, OFFLINE) else None
        if last:
            stream.ended.set()

    def _view(self, frame: Frame, at_s: float) -> View:
        size = view_size(frame.size, self._framing, VIEW_SIDE_PX)
        picture = self._scaler.picture(frame, size, self._framing.region)
        mark = frame_mark(self._identity, frame.index) if self._identity else None
        return View.of(picture, self.task.name, at_s, frame.index, mark, self._framing)

    def _most_of(self, picture: Size) -> int:
        """Fewer views where tiles make them very large."""
        share = USUAL_VIEW_PX / math.prod(view_size(picture, self._framing, VIEW_SIDE_PX))
        return min(self._most, max(self._burst * LEAST_VIEWS, int(self._most * share)))

    def _read_by_seeking(self) -> bool:
        """Decodes only from some keyframes of a long file. False if that is no use."""
        with Video(self.task.source) as video:
            track = video.track
            most = self._most_of(Size(max(track.width, 2), max(track.height, 2)))
            count = most // self._burst
            wanted = range(video.expected_frames or 0)[self._frames]
            rate, tick_s = float(track.average_rate or 0), float(track.time_base or 0)
            if len(wanted) < SEEK_FROM_FRAMES * count or not rate * tick_s:
                return False
            first, step = track.start_time or 0, max(1, round(rate / FPS))
            views: dict[int, View] = {}
            for index in evenly(spread(wanted, count)):  # in case the time runs out
                if self.stream.ended.is_set():
                    break
                video.container.seek(first + int(index / rate / tick_s), stream=track)
                for raw in islice(video.container.decode(track), 0, self._burst * step, step):
                    at_s = ((raw.pts or 0) - first) * tick_s
                    frame = Frame(raw, Orientation.of(raw), round(at_s * rate), at_s)
                    if frame.index in views:
                        break
                    if frame.index in wanted and not raw.is_corrupt:
                        views[frame.index] = self._view(frame, at_s)
                self.views = [views[index] for index in sorted(views)]
        if len(views) < most / 3 and not self.stream.ended.is_set():  # keyframes are rare
            return False
        self.stream.ended.set()
        return True


class Library:
    """Reads in the background, within its `with` block."""

    def __init__(
        self, tasks: Sequence[Task], frames: slice | None, framing: Framing | None = None
    ) -> None:
        tasks = spread(tasks, MAX_VIEWS // LEAST_VIEWS)
        most = MAX_VIEWS // len(tasks)
        self.reels = [Reel(task, most, frames, framing or Framing()) for task in tasks]
        self._files = ThreadPoolExecutor(READERS)

    def __enter__(self) -> Self:
        for reel in self.reels:
            if reel.task.live:
                threading.Thread(target=reel.read, daemon=True).start()
            else:
                self._files.submit(reel.read)
        return self

    def __exit__(self, *_: object) -> None:
        for reel in self.reels:
            reel.stream.ended.set()
        self._files.shutdown(cancel_futures=True)

    @property
    def is_live(self) -> bool:
        return any(reel.stream.live and not reel.stream.ended.is_set() for reel in self.reels)

    def await_files(self, deadline_s: float = math.inf) -> list[Reel]:
        """Returns those that were not read to their end by then, and are read no further."""
        while unread := [
            reel for reel in self.reels if not (reel.stream.live or reel.stream.ended.is_set())
        ]:
            if time.monotonic() >= deadline_s:
                for reel in unread:
                    reel.stream.ended.set()
                break
            time.sleep(0.05)
        return unread
