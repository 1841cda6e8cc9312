"""Lessons on their way through Redis, to the service's learner."""

from tinywatch.model.learning.lesson import Lesson
from tinywatch.pipeline import keys
from tinywatch.pipeline.store import Store, redis_errors

LESSON_SIDE_PX = 768
MAX_IN_TRANSIT = 200  # of all streams
MAX_BYTES_IN_TRANSIT = 48 << 20


@redis_errors()
def send_lesson(store: Store, lesson: Lesson) -> None:
    """While no learner takes them, only marked ones pile up: a camera soon offers other frames."""
    content = lesson.to_bytes()
    most = min(MAX_IN_TRANSIT, 1 + MAX_BYTES_IN_TRANSIT // len(content))
    if lesson.marked or store.redis.llen(keys.LESSONS) < most:
        store.redis.rpush(keys.LESSONS, content)
