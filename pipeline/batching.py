"""The policy of chunks: how large they are, when one leaves, and whose frames it carries."""

import math
from collections.abc import Collection, Iterator
from itertools import chain, islice, takewhile

from tinywatch.pipeline.stream import Shot, Stream

MAX_CHUNK_FRAMES = 64
MAX_CHUNK_BYTES = 16 << 20
FILE_CHUNK_S = 0.3  # work in a chunk: enough to hide the cost of the call
LIVE_CHUNK_S = 0.04  # less where cameras have to wait behind it
LIVE_DEADLINE_S = 0.04
FILE_DEADLINE_S = 0.25
MAX_WAITING_BYTES = 24 << 20
MAX_HELD_BYTES = 96 << 20
LIVE_WAITING_S = 0.2
LIVE_BURST_S = 2.0  # of video that may come at once, after a pause of the network
LIVE_BUFFER = 600  # events of a camera that wait for Redis
LIVE_FRAMES_KEPT = 16  # of those, the ones that still have their frame for a snapshot


class ChunkSize:
    """The number of frames that make a chunk, from the measured cost of one."""

    def __init__(self, first: int = 4) -> None:
        self._first = first
        self._frame_s: float | None = None

    def observe(self, frames: int, busy_s: float) -> None:
        latest_s = max(busy_s / frames, 1e-6)
        self._frame_s = 0.8 * (self._frame_s or latest_s) + 0.2 * latest_s

    def frames(self, *, cameras: bool) -> int:
        if self._frame_s is None:
            return self._first
        work_s = LIVE_CHUNK_S if cameras else FILE_CHUNK_S
        return max(1, min(MAX_CHUNK_FRAMES, int(work_s / self._frame_s)))


def has_room(stream: Stream, shot: Shot, chunk_frames: int) -> bool:
    """Whether one more frame may wait for a detector."""
    fps = stream.fps
    if stream.live and fps:
        stale = stream.waiting and shot.taken_s - stream.waiting[0].queued_s > LIVE_WAITING_S
        most = math.ceil(fps * (LIVE_WAITING_S if stale else LIVE_BURST_S)) + 1
    else:
        most = 0 if stream.settings.held or is_clogged(stream, shot) else chunk_frames
    return len(stream.waiting) < most and len(stream.waiting) * shot.held_bytes < MAX_WAITING_BYTES


def is_clogged(stream: Stream, shot: Shot) -> bool:
    """Whether it holds all that it may of what is not yet published. An empty one never does."""
    count = len(stream.unpublished)
    if stream.live and not shot.settings.annotate:  # an answered frame has given up its picture
        return count >= LIVE_BUFFER
    return count * shot.held_bytes >= MAX_HELD_BYTES


def keeps_frame(stream: Stream, shot: Shot) -> bool:
    """Whether an answered shot holds on to its whole frame until it is published."""
    bounded = shot.other_bytes > 0 or len(stream.unpublished) <= LIVE_FRAMES_KEPT
    return bounded and (stream.watched or shot.settings.keeps_frames)


def is_full(frames: int, size_bytes: int, chunk_frames: int) -> bool:
    return frames >= chunk_frames or size_bytes >= MAX_CHUNK_BYTES


def next_departure_s(streams: Collection[Stream], chunk_frames: int) -> float:
    """When the next chunk leaves: at once if it is full, else at its earliest deadline."""
    busy = [stream for stream in streams if stream.waiting]
    frames = sum(len(stream.waiting) for stream in busy)
    size = sum(len(stream.waiting) * stream.waiting[0].held_bytes for stream in busy)
    if is_full(frames, size, chunk_frames):
        return -math.inf
    return min(map(deadline_s, busy), default=math.inf)


def choose(streams: Collection[Stream], chunk_frames: int) -> list[tuple[Stream, Shot]]:
    """The frames of the next chunk: cameras before files, and who has waited longest first.

    One place is kept for files, so that they still progress when cameras could fill every chunk.
    """
    busy = sorted((stream for stream in streams if stream.waiting), key=deadline_s)
    live = ((stream, shot) for stream in busy if stream.live for shot in _in_lane(stream))
    files = ((stream, shot) for stream in busy if not stream.live for shot in _in_lane(stream))
    queue = chain(islice(live, max(1, chunk_frames - 1)), islice(files, 1), live, files)
    chunk = []
    size = 0
    for stream, shot in islice(queue, chunk_frames):
        chunk.append((stream, shot))
        size += shot.picture.nbytes
        if size >= MAX_CHUNK_BYTES:
            break
    return chunk


def _in_lane(stream: Stream) -> Iterator[Shot]:
    """After a change of model, frames for a slow and for a fast one can wait in one queue."""
    slow = stream.waiting[0].settings.model.slow
    return takewhile(lambda shot: shot.settings.model.slow == slow, stream.waiting)


def deadline_s(stream: Stream) -> float:
    urgent = stream.live or stream.ended.is_set()  # a file that is read out has no more to wait for
    return stream.waiting[0].queued_s + (LIVE_DEADLINE_S if urgent else FILE_DEADLINE_S)
