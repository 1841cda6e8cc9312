"""How far each stream has come, as its commits have recorded it."""

from collections.abc import Iterable
from typing import NamedTuple

from tinywatch.pipeline import keys
from tinywatch.pipeline.events import StreamEvent
from tinywatch.pipeline.store import Position, Store, redis_errors


class Progress(NamedTuple):
    owner: str
    position: Position
    live: bool
    """Whether it has published detections as a camera."""
    ended: StreamEvent | None


@redis_errors()
def read_progress(store: Store, streams: Iterable[str]) -> dict[str, Progress]:
    names = list(streams)
    with store.redis.pipeline(transaction=False) as pipe:
        for name in names:
            pipe.hmget(keys.state(name), "owner", "seq", "frame", "live", "ended")
        replies = pipe.execute()
    return {
        name: Progress(
            (owner or b"").decode(),
            Position(int(seq or 0), int(frame or 0)),
            bool(live),
            StreamEvent.model_validate_json(ended) if ended else None,
        )
        for name, (owner, seq, frame, live, ended) in zip(names, replies, strict=True)
    }
