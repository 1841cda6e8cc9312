"""The thread that makes pictures of a worker's streams, from the frames that it has anyway."""

import base64
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import av

from tinywatch.model.errors import TinywatchError
from tinywatch.model.layout import shrunk
from tinywatch.pipeline import keys
from tinywatch.pipeline.evidence.orders import Darkroom
from tinywatch.pipeline.preview.viewing import SIDES_PX, Preview, PreviewSize
from tinywatch.pipeline.store import Store, redis_errors
from tinywatch.pipeline.stream import Glimpse, Stream

LOOK_EVERY_S = 0.4
POLL_S = 0.04
SHARE_OF_A_CORE = 0.1  # more viewers get fewer pictures each
GAPS_S: dict[PreviewSize, float] = {"small": 0.15, "large": 0.06}
FIRST_BOXES_S = 1.5
NEXT_BOXES_S = 10.0  # without an answer for so long, pictures are shown bare
QUANTIZERS: dict[PreviewSize, int] = {"small": 7, "large": 4}


@dataclass(eq=False)
class _Screen:
    stream: Stream
    size: PreviewSize
    bare_from_s: float
    due_s: float = 0.0
    shown: Glimpse | None = None
    answered: Glimpse | None = None

    @cached_property
    def darkroom(self) -> Darkroom:
        """Its own, as FFmpeg's tables are for one size."""
        return Darkroom(QUANTIZERS[self.size])

    def fresh(self, now_s: float) -> Glimpse | None:
        answered, decoded = self.stream.answered, self.stream.decoded
        if answered is not self.answered:
            return answered
        return decoded if now_s >= self.bare_from_s and decoded is not self.shown else None


class Previewer:
    def __init__(self, store: Store, streams: Callable[[], list[Stream]]) -> None:
        self._store = store
        self._streams = streams
        self._screens: dict[tuple[Stream, PreviewSize], _Screen] = {}

    def run(self) -> None:
        while True:
            look_at_s = time.monotonic() + LOOK_EVERY_S
            with suppress(TinywatchError):  # the publisher tells of Redis
                self._look_for_viewers()
                while self._screens and time.monotonic() < look_at_s:
                    started_s = time.thread_time()
                    self._show_due(POLL_S * SHARE_OF_A_CORE)
                    rest_s = (time.thread_time() - started_s) * (1 / SHARE_OF_A_CORE - 1)
                    time.sleep(max(POLL_S, rest_s))
            time.sleep(max(0, look_at_s - time.monotonic()))

    @redis_errors()
    def _look_for_viewers(self) -> None:
        streams = {one.claim.stream: one for one in self._streams() if one.settings.supervised}
        pattern = keys.previews(self._store.database, "*", "*")
        channels = self._store.redis.pubsub_channels(pattern) if streams else []
        asked = (channel.decode(errors="replace").split(":")[-2:] for channel in channels)
        wanted = [
            (streams[name], size) for size, name in asked if name in streams and size in GAPS_S
        ]
        before, first_s = self._screens, time.monotonic() + FIRST_BOXES_S
        self._screens = {key: before.get(key) or _Screen(*key, first_s) for key in wanted}
        watched = dict(wanted)
        for stream in streams.values():
            stream.watched = stream in watched
            if not stream.watched:
                stream.answered = stream.decoded = None

    def _show_due(self, budget_s: float) -> None:
        """Those that have waited longest, for about so much CPU time."""
        stop_at_s = time.thread_time() + budget_s
        for screen in sorted(self._screens.values(), key=lambda one: one.due_s):
            if (now_s := time.monotonic()) < screen.due_s or time.thread_time() > stop_at_s:
                return
            if glimpse := screen.fresh(now_s):
                screen.shown, screen.due_s = glimpse, now_s + GAPS_S[screen.size]
                if glimpse.event:
                    screen.answered, screen.bare_from_s = glimpse, now_s + NEXT_BOXES_S
                with suppress(TinywatchError, av.FFmpegError):  # the others are still shown
                    self._show(screen, glimpse)

    @redis_errors()
    def _show(self, screen: _Screen, glimpse: Glimpse) -> None:
        frame, name = glimpse.frame, screen.stream.claim.stream
        jpeg = screen.darkroom.jpeg(frame, shrunk(frame.size, SIDES_PX[screen.size]))
        preview = Preview(
            stream=name, event=glimpse.event, jpeg_base64=base64.b64encode(jpeg).decode()
        )
        channel = keys.previews(self._store.database, screen.size, name)
        self._store.redis.publish(channel, preview.model_dump_json())
