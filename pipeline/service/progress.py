"""How far each stream has come, as its commits have recorded it."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from pydantic_core import from_json

from tinywatch.pipeline import keys
from tinywatch.pipeline.events import StreamEvent
from tinywatch.pipeline.store import Position, Store, redis_errors

FIELDS = "owner", "worker", "seq", "frame", "live", "ended", "mark", "marks", "added_ms"
AT_ONCE = 500  # which holds Redis for a few milliseconds
# A command for each stream takes over twice as long.
READ = f"""#!lua flags=no-writes
local rows = {{}}
for place, state in ipairs(ARGV) do
  rows[place] = redis.call('HMGET', state, {", ".join(map(repr, FIELDS))})
end
return cjson.encode(rows)
"""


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
    names, replies = list(streams), []
    for first in range(0, len(names), AT_ONCE):
        states = map(keys.state, names[first : first + AT_ONCE])
        replies += from_json(store.redis.eval(READ, 0, *states))
    return {name: _progress(reply) for name, reply in zip(names, replies, strict=True)}


def _progress(reply: list[str | Literal[False]]) -> Progress:
    owner, worker, seq, frame, live, ended, mark, marks, added_ms = (value or "" for value in reply)
    position = Position(int(seq or 0), int(frame or 0))
    end = StreamEvent.model_validate_json(ended) if ended else None
    return Progress(owner, worker, position, bool(live), end, mark, marks, int(added_ms or 0))
