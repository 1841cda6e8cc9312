"""How far each stream has come, as its commits have recorded it."""

from collections.abc import Iterable
from typing import NamedTuple

from tinywatch.pipeline import keys
from tinywatch.pipeline.events import StreamEvent
from tinywatch.pipeline.store import Position, Store, redis_errors

FIELDS = "owner", "worker", "seq", "frame", "live", "ended", "mark", "marks", "added_ms"


class Progress(NamedTuple):
    owner: str
    worker: str
    position: Position
    live: bool
    """Whether it has published detections as a camera."""
    ended: StreamEvent | None
    mark: str
    """A hash of how its file begins."""
    marks: str
    """Changes whenever its detections that are marked as false do."""
    added_ms: int


@redis_errors()
def read_progress(store: Store, streams: Iterable[str]) -> dict[str, Progress]:
    names = list(streams)
    with store.redis.pipeline(transaction=False) as pipe:
        for name in names:
            pipe.hmget(keys.state(name), *FIELDS)
        replies = pipe.execute()
    return {name: _progress(reply) for name, reply in zip(names, replies, strict=True)}


def _progress(reply: list[bytes | None]) -> Progress:
    owner, worker, seq, frame, live, ended, mark, marks, added_ms = (
        (value or b"").decode() for value in reply
    )
    position = Position(int(seq or 0), int(frame or 0))
    end = StreamEvent.model_validate_json(ended) if ended else None
    return Progress(owner, worker, position, bool(live), end, mark, marks, int(added_ms or 0))
