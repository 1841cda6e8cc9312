"""One reader on its own, with the test in the place of the detectors."""

import threading
import time
from contextlib import contextmanager

from tests.command import wait_until
from tinywatch.model.decoding import Query
from tinywatch.model.layout import Size
from tinywatch.pipeline.detector import NOTHING
from tinywatch.pipeline.pace import Turns
from tinywatch.pipeline.reader import Reader
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.store import Claim, Position
from tinywatch.pipeline.stream import Settings, Stream, StreamModel

SIZE = Size(320, 180)


class Watch:
    """Keeps what a reader queues."""

    def __init__(self, stream):
        self.stream = stream
        self.shots = []
        self.changes = []
        self.cost_s = 0.0
        """How long each frame holds the reader up."""

    def put(self, _, shot):
        shot.queued_s, shot.found = time.time(), NOTHING
        self.shots.append(shot)
        time.sleep(self.cost_s)

    def announce(self, stream, change, *, last=False):
        if not stream.ended.is_set():
            self.changes.append(change)
            stream.enter(change)
        if last:
            stream.ended.set()

    def next_shots(self, count, timeout_s=30):
        start = len(self.shots)
        wait_until(lambda: len(self.shots) >= start + count, timeout_s)
        return self.shots[start : start + count]

    def reach(self, state, timeout_s=30):
        wait_until(lambda: self.stream.state == state, timeout_s)
        return self.changes[-1]


def played(path, fps=None, frames=None, *, cores=1, resumed_at=0):
    """A file, read to its end."""
    settings = Settings(StreamModel("m", "", (), SIZE), Query(), fps, frames)
    watch = Watch(Stream(Source.parse(path), settings, Claim("file", "", Position(0, resumed_at))))
    Reader(watch.stream, watch, Turns(cores)).run()
    return watch


@contextmanager
def watching(url, fps=None, *, lazy=False):
    settings = Settings(StreamModel("m", "", (), SIZE), Query(), fps, supervised=True, lazy=lazy)
    stream = Stream(Source.parse(url), settings, Claim("cam", "", Position()), live=True)
    watch = Watch(stream)
    threading.Thread(target=Reader(stream, watch, Turns(2)).run, daemon=True).start()
    try:
        yield watch
    finally:
        stream.ended.set()
