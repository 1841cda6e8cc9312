"""How far each stream has come, as its commits have recorded it."""

from collections.abc import Iterable
from typing import NamedTuple

from tinywatch.pipeline import keys
from tinywatch.pipeline.events import StreamEvent
from tinywatch.pipeline.store import Position, Store, redis_errors


class Progress(NamedTuple):
    owner: str
    worker: str
    position: Position
    live: bool
    """Whether it has published detections as a camera."""
    ended: StreamEvent | None
    mark: str
    """A hash of how its file begins."""


@redis_errors()
def read_progress(store: Store, streams: Iterable[str]) -> dict[str, Progress]:
    names = list(streams)
    with store.redis.pipeline(transaction=False) as pipe:
        for name in names:
            pipe.hmget(keys.state(name), "owner", "worker", "seq", "frame", "live", "ended", "mark")
        replies = pipe.execute()
    return {
        name: Progress(
            (owner or b"").decode(),
            (worker or b"").decode(),
            Position(int(seq or 0), int(frame or 0)),
            bool(live),
            StreamEvent.model_validate_json(ended) if ended else None,
            (mark or b"").decode(),
        )
        for name, (owner, worker, seq, frame, live, ended, mark) in zip(names, replies, strict=True)
    }
