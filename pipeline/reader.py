"""The thread that decodes, samples and scales one stream."""

import random
from datetime import UTC, datetime, timedelta

from tinywatch.model.errors import TinywatchError
from tinywatch.pipeline.container import NotVideoError, RefusedError, VideoError
from tinywatch.pipeline.events import FAILED, FINISHED, OFFLINE, ONLINE
from tinywatch.pipeline.frames import Scaler
from tinywatch.pipeline.queues import Queues
from tinywatch.pipeline.stream import Shot, Stream
from tinywatch.pipeline.timing import Sampler
from tinywatch.pipeline.video import Video

RECONNECT_S = (0.5, 4.0)


class Reader:
    def __init__(self, stream: Stream, queues: Queues) -> None:
        self._stream = stream
        self._queues = queues
        self._scaler = Scaler()
        self._has_worked = False
        self._offline_cause: str | None = None
        self._reconnect_s = RECONNECT_S[0]

    def run(self) -> None:
        """Reads a file to its end, and a camera again and again, until the stream has ended."""
        stream = self._stream
        stream.live = stream.source.is_url
        while not stream.ended.is_set():
            try:
                with Video(stream.source) as video:
                    self._read(video)
            except TinywatchError as error:
                if stream.live and self._is_worth_retrying(error):
                    self._back_off(str(error))
                else:
                    self._end(FAILED, str(error))
            except Exception as error:  # one stream's surprise must not leave a job waiting
                self._end(FAILED, f"cannot read it: {type(error).__name__}")
            else:
                cause = f"damaged frames left out: {video.damaged}" if video.damaged else None
                self._end(FINISHED, cause)

    def _read(self, video: Video) -> None:
        stream, settings = self._stream, self._stream.settings
        stream.live, stream.expected_frames = video.live, video.expected_frames
        wanted = settings.frames if settings.frames and not video.live else slice(None)
        first = wanted.start or 0
        resume_at = 0 if video.live else stream.claim.position.frame
        sampler = Sampler(stream.fps)
        began = video.recorded_at
        online = False
        decoded = 0
        for frame in video.frames():
            decoded = frame.index + 1
            if stream.ended.is_set():
                return
            if not online:
                online, self._offline_cause, self._reconnect_s = True, None, RECONNECT_S[0]
                self._has_worked = True
                self._queues.announce(stream, stream.change(ONLINE))
            if wanted.stop is not None and frame.index >= wanted.stop:
                return
            # The sampler sees the frames before `resume_at` too, so a resumed run picks the same.
            if frame.index >= first and sampler.is_due(frame.pts_s) and frame.index >= resume_at:
                shot = Shot(
                    frame=frame.index,
                    pts_s=frame.pts_s,
                    size=frame.size,
                    time=datetime.now(UTC),
                    recorded_at=began and began + timedelta(seconds=frame.pts_s),
                    picture=self._scaler.picture(frame, settings.model.input_size),
                    original=frame if settings.annotate else None,
                )
                self._queues.put(stream, shot)
        if decoded <= first:
            raise VideoError(f"it has {decoded} frames, so none from frame {first}")

    def _is_worth_retrying(self, error: TinywatchError) -> bool:
        if isinstance(error, NotVideoError):  # a wrong URL, or a camera that is starting again
            return self._has_worked
        return not isinstance(error, RefusedError)

    def _back_off(self, cause: str) -> None:
        if cause != self._offline_cause:
            self._offline_cause = cause
            self._queues.announce(self._stream, self._stream.change(OFFLINE, cause))
        self._stream.ended.wait(self._reconnect_s * random.uniform(0.5, 1.0))
        self._reconnect_s = min(2 * self._reconnect_s, RECONNECT_S[1])

    def _end(self, kind: str, cause: str | None) -> None:
        self._queues.announce(self._stream, self._stream.change(kind, cause), last=True)
