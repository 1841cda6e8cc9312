"""Lessons on their way through Redis, to the service's learner."""

from tinywatch.model.learning.lesson import Lesson
from tinywatch.pipeline import keys
from tinywatch.pipeline.store import Store, redis_errors

LESSON_SIDE_PX = 768
MAX_IN_TRANSIT = 200  # of all streams
MAX_BYTES_IN_TRANSIT = 48 << 20


@redis_errors()
def send_lesson(store: Store, lesson: Lesson) -> None:
    content = lesson.to_bytes()
    most = min(MAX_IN_TRANSIT, 1 + MAX_BYTES_IN_TRANSIT // len(content))
    with store.redis.pipeline(transaction=False) as pipe:
        pipe.rpush(keys.LESSONS, content).ltrim(keys.LESSONS, -most, -1)
        pipe.execute()
