"""The thread that decodes, samples and scales one stream."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import Protocol

from av.codec.hwaccel import HWAccel

from tinywatch.model.errors import TinywatchError
from tinywatch.pipeline.container import NotVideoError, RefusedError, VideoError
from tinywatch.pipeline.dialler import Dialler
from tinywatch.pipeline.events import FAILED, FINISHED, MODEL_CHANGED, OFFLINE, ONLINE, StreamEvent
from tinywatch.pipeline.evidence.taping import Taping
from tinywatch.pipeline.feed import Feed
from tinywatch.pipeline.frames import Frame, Moment, is_on_gpu
from tinywatch.pipeline.health import is_blank
from tinywatch.pipeline.lens import Lens
from tinywatch.pipeline.pace import Turns
from tinywatch.pipeline.reconnect import Attempts
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.stream import Glimpse, Shot, Stream
from tinywatch.pipeline.timeline import Timeline
from tinywatch.pipeline.timing import Sampler
from tinywatch.pipeline.video import Video

BLANK_CHECK_EVERY_S = 1.0
NAMED_FAILURES = 3


class Outlet(Protocol):
    """Where a reader's frames go, such as its worker's `Queues`."""

    def put(self, stream: Stream, shot: Shot) -> None: ...
    def announce(self, stream: Stream, change: StreamEvent, *, last: bool = False) -> None: ...


class Reader:
    def __init__(
        self,
        stream: Stream,
        queues: Outlet,
        turns: Turns,
        to_teacher: Callable[[Stream, Shot], None] = lambda *_: None,
        await_evidence: Callable[[Stream], None] = lambda _: None,
        accel: Callable[[], HWAccel | None] = lambda: None,
    ) -> None:
        """`to_teacher` gets a camera's frames for as long as it learns and has no student."""
        self._await_evidence = await_evidence
        self._accel = accel
        self._taping = Taping(stream)
        self._timeline = Timeline()
        self._sampler = Sampler(None)
        self._to_teacher = to_teacher
        self._stream = stream
        self._queues = queues
        self._turns = turns
        self._lens = Lens()
        self._attempts = Attempts()
        self._model = stream.settings.model.name
        self._has_worked = self._online = False
        self._opened_in_s = 0.0
        self._blank_check_s = 0.0

    def run(self) -> None:
        """Reads a file to its end, and a camera again and again, until the stream has ended."""
        with closing(Dialler(self._stream.source, self._accel)) as dialler, closing(self._taping):
            self._keep_reading(dialler)

    def _keep_reading(self, dialler: Dialler) -> None:
        stream = self._stream
        while not stream.ended.is_set():
            started_s = time.monotonic()
            self._online = False
            try:
                damaged = (
                    self._play_joined() if stream.settings.followed_by else self._read(dialler)
                )
            except TinywatchError as error:
                self._fail(error, time.monotonic() - started_s)
            except Exception as error:  # one stream's surprise must not leave a job waiting
                self._fail(NotVideoError(f"cannot read it: {type(error).__name__}"), 0.0)
            else:
                cause = f"damaged frames left out: {damaged}" if damaged else None
                self._end(FINISHED, cause)

    def _read(self, dialler: Dialler) -> int:
        """Returns how many frames were damaged."""
        stream = self._stream
        video, self._opened_in_s = dialler.open(self._attempts.patience_s)
        with video, self._taping.recording(video, self._now_s):
            stream.live, stream.expected_frames = video.live, video.expected_frames
            if video.live:
                Feed(video, stream, self._turns, self._take_live).run()
            elif self._play(stream.source, video):
                self._check_reached()
        return video.damaged

    def _play_joined(self) -> int:
        """A recording that fails leaves a gap, and fails the stream once the others are read."""
        stream, failures, damaged = self._stream, [], 0
        for source in stream.source, *stream.settings.followed_by:
            try:
                with (
                    Video(source, accel=self._accel()) as video,
                    self._taping.recording(video, self._now_s),
                ):
                    goes_on = self._play(source, video)
                damaged += video.damaged
                if not goes_on:
                    break
            except TinywatchError as error:
                failures.append(f"{source.shown}: {error}")
        if failures:
            more = f"; and {len(failures) - NAMED_FAILURES} more" * (len(failures) > NAMED_FAILURES)
            raise VideoError("; ".join(failures[:NAMED_FAILURES]) + more)
        self._check_reached()
        return damaged

    def _play(self, source: Source, video: Video) -> bool:
        """Returns whether it was played to its end."""
        stream, wanted = self._stream, self._stream.settings.frames or slice(None)
        first = wanted.start or 0
        self._timeline.begin(source, video, stream.settings)
        skips = stream.fps or max(first, stream.claim.position.frame) > self._timeline.next_index
        with self._turns.playing() as cores:
            video.spread_over(cores)
            for unplaced in (video.moments if skips else video.frames)(self._turns.file_turn):
                stream.counts.received += 1
                if stream.ended.is_set():
                    return False
                if not (moment := self._timeline.place(unplaced)):
                    continue
                self._go_online()
                if wanted.stop is not None and moment.index >= wanted.stop:
                    return False
                self._sampler.set_fps(stream.fps, moment.pts_s)
                if moment.index >= first and self._sampler.would_be_due(moment.pts_s):
                    self._take_filed(video, moment)
        return True

    def _take_filed(self, video: Video, moment: Frame | Moment) -> None:
        stream, sampler = self._stream, self._sampler
        # The sampler sees what was published before too, so a resumed run picks the same.
        if moment.index < stream.claim.position.frame:
            sampler.is_due(moment.pts_s)
        elif frame := video.look_at(moment, sampler.rest_s(moment.pts_s)):
            sampler.is_due(moment.pts_s)
            shot = self._shoot(frame)
            shot.recorded_at = self._timeline.filmed_at(frame)
            self._await_evidence(stream)
            self._queues.put(stream, shot)

    def _now_s(self) -> float:
        return time.monotonic() if self._stream.live else self._timeline.next_s

    def _check_reached(self) -> None:
        count, wanted = self._timeline.next_index, self._stream.settings.frames or slice(None)
        if count <= (wanted.start or 0):
            raise VideoError(f"it has {count} frames, so none from frame {wanted.start}")

    def _take_live(self, frame: Frame, age_s: float) -> bool:
        """Returns whether the picture is unchanged."""
        self._go_online()
        shot = self._shoot(frame, age_s)
        if (now_s := time.monotonic()) >= self._blank_check_s:
            self._blank_check_s = now_s + BLANK_CHECK_EVERY_S
            counts = self._stream.counts
            blank = is_blank(shot.picture)
            counts.blank_since_s = (counts.blank_since_s or now_s) if blank else None
        (self._to_teacher if shot.settings.teacher_serves else self._queues.put)(self._stream, shot)
        return self._lens.unchanged

    def _shoot(self, frame: Frame, age_s: float = 0.0) -> Shot:
        stream, settings = self._stream, self._stream.settings
        arrived = datetime.now(UTC) - timedelta(seconds=age_s)
        begun_s = time.monotonic()
        if settings.model.name != self._model:
            self._model = settings.model.name
            self._queues.announce(stream, stream.change(MODEL_CHANGED, model=self._model))
        shot = self._lens.shoot(frame, arrived, settings, live=stream.live)
        shot.age_s = age_s + shot.taken_s - begun_s
        stream.counts.reading_s, stream.counts.on_gpu = time.thread_time(), is_on_gpu(frame.raw)
        if stream.watched:
            stream.decoded = Glimpse(frame)
        needed = stream.watched or settings.keeps_frames or settings.whole_frames
        needed |= stream.live and bool(settings.teacher)
        shot.original = frame if needed else None
        taping = self._taping
        if settings.evidence:
            shot.main_cue, shot.cue = taping.cues(begun_s - age_s if stream.live else frame.pts_s)
        if settings.annotate or not stream.live:
            shot.other_bytes = taping.fresh_bytes + 2 * math.prod(frame.size) * bool(needed)
        taping.fresh_bytes = 0
        return shot

    def _go_online(self) -> None:
        if not self._online:
            self._stream.counts.reconnects += self._has_worked
            self._stream.counts.blank_since_s = None
            self._online = self._has_worked = True
            self._attempts.succeeded(self._opened_in_s)
            self._queues.announce(self._stream, self._stream.change(ONLINE))

    def _fail(self, error: TinywatchError, took_s: float) -> None:
        stream, cause = self._stream, str(error)
        if not (stream.live and self._is_worth_retrying(error)):
            self._end(FAILED, cause)
            return
        refused = isinstance(error, RefusedError)
        wait_s = self._attempts.failed(took_s, gave_pictures=self._online, refused=refused)
        if refused:
            cause += f"; trying again in {wait_s / 60:.0f} minutes, or when its URL is updated"
        if (stream.state, stream.cause) != (OFFLINE, cause):
            self._queues.announce(stream, stream.change(OFFLINE, cause))
        stream.ended.wait(wait_s)

    def _is_worth_retrying(self, error: TinywatchError) -> bool:
        if self._stream.settings.supervised:
            return True
        if isinstance(error, NotVideoError):  # a wrong URL, or a camera that is starting again
            return self._has_worked
        return not isinstance(error, RefusedError)

    def _end(self, kind: str, cause: str | None) -> None:
        self._queues.announce(self._stream, self._stream.change(kind, cause), last=True)
