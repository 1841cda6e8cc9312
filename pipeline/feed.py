"""One connection to a camera: its sound pictures that are due, and never a growing delay."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import av

from tinywatch.pipeline.container import READ_TIMEOUT_S, VideoError, cause_of, check_size, demux
from tinywatch.pipeline.decoder import Decoder
from tinywatch.pipeline.frames import Frame, Orientation
from tinywatch.pipeline.health import DAMAGE, OVERLOAD
from tinywatch.pipeline.pace import Backlog, Turns
from tinywatch.pipeline.stillness import Rest
from tinywatch.pipeline.stream import Settings, Stream
from tinywatch.pipeline.timing import MIN_STEP_S, FrameClock, Sampler
from tinywatch.pipeline.video import Video

FIRST_FRAME_TIMEOUT_S = 30.0
MAX_HELD_PACKETS = 30
MAX_HELD_S = 1.0
MAX_NAP_S = 0.2  # meanwhile packets wait in the socket
WAKE_EARLY_S = 0.025
JITTER_S = 0.1
AWAITED_S = 0.002
BROKEN = "its pictures are broken"
# FFmpeg makes up timestamps for these, at a rate that has nothing to do with the camera's.
UNTIMED = {"mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc"}


class _Arrival(NamedTuple):
    packet: "av.Packet[av.VideoStream]"
    at_s: float
    awaited: bool
    """Whether we had to wait for it, so that `at_s` is when it really came."""


class _Decoded(NamedTuple):
    """The latest picture's timestamp, its time in the connection, and when its packet was read."""

    stamp_s: float | None
    pts_s: float
    at_s: float


@dataclass
class _Hole:
    """What was lost since the latest picture."""

    reached_s: float = 0.0
    packets: int = 0
    due: int = 0

    @property
    def frames(self) -> int:
        """Packets that have waited come all at once, and a slow camera has fewer than are due."""
        return min(self.packets, self.due)


class Feed:
    """Packets are held until a frame is due, and then decoded in one go, while caches are warm."""

    def __init__(
        self, video: Video, stream: Stream, turns: Turns, take: Callable[[Frame, float], bool]
    ) -> None:
        """`take` gets each frame that is due, and how many seconds ago it reached us.

        It returns whether the picture is unchanged. If that lasts, it gets the same one again.
        """
        self._video = video
        self._decoder = Decoder(video)
        self._unproven = self._decoder.probation if stream.cause == BROKEN else 0
        self._damaged = False
        self._stream = stream
        self._turns = turns
        self._take = take
        self._tick_s = 0.0 if video.kind in UNTIMED else float(video.track.time_base or 0)
        self._clock = FrameClock(live=True)
        self._sampler = Sampler(stream.fps)
        self._backlog = Backlog()
        self._orientation: Orientation | None = None
        self._held: list[_Arrival] = []
        self._rest = Rest()
        self._still: tuple[av.VideoFrame, Settings] | None = None
        """The latest picture, if it was unchanged under these settings."""
        self._index = 0
        self._repeated = -1
        """The latest frame for which an earlier picture stood in."""
        self._hole = _Hole()
        self._nap_until_s = 0.0
        self._last = _Decoded(None, 0.0, time.monotonic())
        self._deadline_s = time.monotonic() + FIRST_FRAME_TIMEOUT_S
        self._skipping_for: str | None = DAMAGE
        """Why packets are passed over until the next keyframe."""

    def run(self) -> None:
        """Returns when the stream has ended. Raises VideoError when the camera fails."""
        for arrival in self._arrivals():
            self._sampler.set_fps(self._stream.fps, self._last.pts_s)
            if arrival.packet.is_corrupt:
                self._skip(DAMAGE)
            elif self._backlog.is_behind(arrival.at_s):
                self._skip(OVERLOAD)
            elif self._skipping_for and arrival.packet.is_keyframe:
                self._skipping_for = None
                self._decoder.context.flush_buffers()
            if self._skipping_for:
                self._pass_over(arrival)
                continue
            if arrival.packet.is_keyframe and not self._decoder.context.has_b_frames:
                self._forget_held()  # none was due, and nothing after a keyframe needs them
            self._held.append(arrival)
            pts_s = self._pts_s(arrival)
            if self._rests(arrival, pts_s):
                if self._sampler.is_due(pts_s):
                    self._repeat(arrival, pts_s)
                    self._nap(arrival, pts_s)
            elif self._is_time_to_decode(arrival, pts_s):
                wakes = self._index <= self._repeated
                with self._turns.turn(self._stream.health.served):
                    self._decode_held()
                if wakes:
                    self._backlog.forgive(arrival.at_s, time.monotonic())
                self._nap(arrival, self._last.pts_s)

    def _nap(self, arrival: _Arrival, pts_s: float) -> None:
        """Nothing is due for a while, so there is no need to wake for each packet."""
        if arrival.awaited and self._backlog.is_timed and not self._backlog.seconds:
            idle_s = min(self._sampler.next_due_s - pts_s, MAX_NAP_S)
            self._nap_until_s = arrival.at_s + idle_s - WAKE_EARLY_S

    def _rests(self, arrival: _Arrival, pts_s: float) -> bool:
        if not self._stream.settings.lazy or self._decoder.context.has_b_frames:
            return False
        self._rest.hear(pts_s, arrival.packet.size, arrival.packet.is_keyframe)
        same = self._still is not None and self._still[1] is self._stream.settings
        return same and self._rest.goes_on(pts_s, len(self._held))

    def _repeat(self, arrival: _Arrival, pts_s: float) -> None:
        assert self._still and self._orientation is not None
        self._repeated = index = self._index + len(self._held) - 1
        self._take(Frame(self._still[0], self._orientation, index, pts_s), self._age_s(arrival))

    def _age_s(self, arrival: _Arrival) -> float:
        return time.monotonic() - arrival.at_s + self._backlog.seconds

    def _arrivals(self) -> Iterator[_Arrival]:
        track, counts = self._video.track, self._stream.counts
        arrived_s = asked_s = time.monotonic()
        try:
            # All tracks, so that the deadline is looked at while only sound arrives.
            for packet in demux(self._video.container):
                now_s = time.monotonic()
                if self._stream.ended.is_set():
                    return
                if now_s > self._deadline_s:
                    raise VideoError(self._silence())
                if packet.size and packet.stream is track:
                    counts.received += 1
                    self._video.on_packet(packet)
                    stamp_s = self._stamp_s(packet.pts)
                    self._backlog.observe(stamp_s, asked_s - arrived_s, now_s - asked_s)
                    arrived_s = now_s
                    yield _Arrival(packet, now_s, now_s - asked_s > AWAITED_S)
                    asked_s = time.monotonic()
                    if self._nap_until_s > asked_s:
                        time.sleep(self._nap_until_s - asked_s)
        except av.FFmpegError as error:
            if not isinstance(error, av.ExitError):
                raise VideoError(cause_of(error)) from None
        silent = time.monotonic() - asked_s >= READ_TIMEOUT_S
        raise VideoError("it sends no pictures" if silent else "the stream ended")

    def _silence(self) -> str:
        if self._damaged:
            return BROKEN
        return "it sends no keyframe" if self._skipping_for else "it sends no pictures"

    def _stamp_s(self, pts: int | None) -> float | None:
        return pts * self._tick_s if pts is not None and self._tick_s else None

    def _pts_s(self, arrival: _Arrival) -> float:
        """What the clock will say of the packet's picture, near enough."""
        stamp_s, last = self._stamp_s(arrival.packet.pts), self._last
        waited_s = arrival.at_s - last.at_s
        if stamp_s is None or last.stamp_s is None or stamp_s <= last.stamp_s + MIN_STEP_S:
            return last.pts_s + waited_s
        return last.pts_s + max(stamp_s - last.stamp_s, waited_s - JITTER_S)

    def _is_time_to_decode(self, arrival: _Arrival, pts_s: float) -> bool:
        return (
            self._sampler.would_be_due(pts_s)
            or len(self._held) >= MAX_HELD_PACKETS
            or arrival.at_s - self._last.at_s >= MAX_HELD_S
        )

    def _decode_held(self) -> None:
        while self._held:
            arrival = self._held.pop(0)
            if (pictures := self._decoder.decode(arrival.packet)) is None:
                self._skip(DAMAGE)
                self._index += bool(self._index)
                return
            for raw in pictures:
                self._offer(raw, arrival)

    def _offer(self, raw: av.VideoFrame, arrival: _Arrival) -> None:
        if self._unproven:
            self._unproven -= 1
            self._count_lost(arrival, DAMAGE)
            return
        self._damaged = False
        if self._hole.packets:
            self._hole = _Hole()
        stamp_s, at_s = self._stamp_s(raw.pts), arrival.at_s
        pts_s = self._clock.read(stamp_s, at_s - self._last.at_s)
        self._last = _Decoded(stamp_s, pts_s, at_s)
        self._deadline_s = time.monotonic() + READ_TIMEOUT_S
        if self._index > self._repeated and self._sampler.is_due(pts_s):
            check_size(raw.width, raw.height)
            if self._orientation is None:
                self._orientation = Orientation.of(raw)
            frame, settings = (
                Frame(raw, self._orientation, self._index, pts_s),
                self._stream.settings,
            )
            unchanged = self._take(frame, self._age_s(arrival))
            self._still = (raw, settings) if unchanged else None
            self._rest.look(pts_s, unchanged=unchanged)
        self._index += 1

    def _skip(self, cause: str) -> None:
        self._skipping_for, self._still = cause, None
        if cause == DAMAGE:
            self._damaged, self._unproven = True, self._decoder.probation
        self._forget_held()

    def _forget_held(self) -> None:
        self._index += len(self._held) if self._index else 0
        self._held.clear()

    def _pass_over(self, arrival: _Arrival) -> None:
        assert self._skipping_for
        if self._skipping_for == OVERLOAD:  # by our own choice, so no fault of the camera
            self._deadline_s = arrival.at_s + READ_TIMEOUT_S
            self._stream.counts.skipped += 1
        self._count_lost(arrival, self._skipping_for)

    def _count_lost(self, arrival: _Arrival, cause: str) -> None:
        if self._index:
            self._index += 1
            hole, counted = self._hole, self._hole.frames
            # B-frames come out of order, and a damaged timestamp can say anything.
            from_s = max(hole.reached_s, self._last.pts_s)
            hole.reached_s = min(max(from_s, self._pts_s(arrival)), from_s + MAX_HELD_S)
            hole.packets += 1
            hole.due += self._sampler.pass_to(hole.reached_s)
            self._stream.counts.dropped[cause] += hole.frames - counted
