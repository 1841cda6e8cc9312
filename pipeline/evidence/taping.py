"""Keeping a stream's tapes: that of its own packets, and that of its camera's main stream."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import av

from tinywatch.pipeline.container import RefusedError, VideoError, cause_of, demux
from tinywatch.pipeline.dialler import Dialler
from tinywatch.pipeline.evidence.link import EvidenceError
from tinywatch.pipeline.evidence.tape import SPARE_S, Cue, Tape
from tinywatch.pipeline.feed import FIRST_FRAME_TIMEOUT_S, UNTIMED
from tinywatch.pipeline.reconnect import Attempts
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.stream import Stream
from tinywatch.pipeline.video import Video


class Taping:
    """For a stream's reader."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._own: Tape | None = None
        self._main: MainStream | None = None
        self.fresh_bytes = 0
        """Recorded since the reader last set it to 0."""

    @contextmanager
    def recording(self, video: Video, now_s: Callable[[], float]) -> Iterator[None]:
        """Tapes the video's packets, for as long as the stream's rules want clips."""

        def add(packet: "av.Packet[av.VideoStream]") -> None:
            if (before_s := self._stream.settings.clip_before_s) is not None:
                try:
                    self._own = self._own or _tape_of(video)
                except EvidenceError as error:
                    video.on_packet, self._stream.tape_trouble = lambda _: None, str(error)
                    return
                self._own.add(packet, now_s(), before_s)
                self.fresh_bytes += packet.size
            elif self._own:
                self._end_own()

        video.on_packet = add
        try:
            yield
        finally:
            self._end_own()

    def cues(self, at_s: float) -> tuple[Cue | None, Cue | None]:
        """For a frame: that of the main stream while it delivers, and that of its own."""
        settings, main = self._stream.settings, self._main
        source = settings.main_source if self._stream.live else None
        if source != (main and main.source):
            self.close()
            self._main = main = MainStream(self._stream, source) if source else None
        tape, before_s = main.tape if main else None, settings.clip_before_s or 0.0
        delivers = tape and abs(tape.latest_s - at_s) < SPARE_S
        return (
            tape.cue(at_s, before_s) if tape and delivers else None,
            self._own.cue(at_s, before_s) if self._own else None,
        )

    def _end_own(self) -> None:
        if self._own:
            self._own.end()
        self._own = None

    def close(self) -> None:
        if self._main:
            self._main.stop.set()
            self._stream.tape_trouble = None


class MainStream:
    """A thread that reads packets, and decodes none."""

    def __init__(self, stream: Stream, source: Source) -> None:
        self.source = source
        self.tape: Tape | None = None
        self.stop = threading.Event()
        self._stream = stream
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        attempts = Attempts()
        with closing(Dialler(self.source)) as dialler:
            while not self.stop.is_set():
                started_s, self.tape = time.monotonic(), None
                try:
                    video, opened_in_s = dialler.open(attempts.patience_s)
                    attempts.succeeded(opened_in_s)
                    with video:
                        self._record(video)
                except (VideoError, EvidenceError) as error:
                    if not self.stop.is_set():
                        self._stream.tape_trouble = f"its main stream fails: {error}"
                    took_s, refused = time.monotonic() - started_s, isinstance(error, RefusedError)
                    worked = self.tape is not None
                    self.stop.wait(attempts.failed(took_s, gave_pictures=worked, refused=refused))

    def _record(self, video: Video) -> None:
        if not video.live:
            raise VideoError("it is a file, not a camera")
        self.tape = tape = _tape_of(video)
        heard_s = time.monotonic()
        try:
            for packet in demux(video.container):
                if self.stop.is_set():
                    return
                if packet.size and packet.stream is video.track:
                    before_s = self._stream.settings.clip_before_s or 0.0
                    tape.add(packet, time.monotonic(), before_s)
                    heard_s, self._stream.tape_trouble = time.monotonic(), None
                elif time.monotonic() - heard_s > FIRST_FRAME_TIMEOUT_S:
                    raise VideoError("it sends no pictures")
        except av.FFmpegError as error:
            raise VideoError(cause_of(error)) from None
        finally:
            tape.end()
        raise VideoError("the stream ended")


def _tape_of(video: Video) -> Tape:
    return Tape(video.track, timed=video.kind not in (*UNTIMED, "avi"))
