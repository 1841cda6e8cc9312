from urllib.parse import urlsplit

import pytest

from tests.servers import commit
from tinywatch.pipeline.store import Position, Store, StoreError


def test_a_repeated_commit_publishes_once(redis_url):
    kept = Store(redis_url)
    claim = kept.claim("gate", "job", Position())
    first = commit(claim, 1, [0, 1])
    assert kept.commit([first]) == kept.commit([first]) == []
    assert kept.redis.xlen("tinywatch:detections:gate") == 2


def test_an_old_owner_publishes_nothing_and_harms_no_other_stream(redis_url):
    kept = Store(redis_url)
    old, other = (kept.claim(name, "job", Position()) for name in ("gate", "yard"))
    kept.commit([commit(old, 1, [0, 1])])
    assert kept.claim("gate", "job", Position()).position == Position(2, 2)
    assert kept.commit([commit(old, 2, [2]), commit(other, 1, [0])]) == [old]
    assert [kept.redis.xlen(f"tinywatch:detections:{name}") for name in ("gate", "yard")] == [2, 1]


def test_another_jobs_stream_cannot_be_claimed(redis_url):
    kept = Store(redis_url)
    assert kept.claim("gate", "one", Position())
    assert kept.claim("gate", "two", Position()) is None


def test_a_full_redis_takes_none_of_a_commit(redis_url):
    kept = Store(redis_url)
    first = commit(kept.claim("gate", "job", Position()), 1, [0, 1])
    kept.redis.config_set("maxmemory", 1)
    with pytest.raises(StoreError, match="full"):
        kept.commit([first])
    kept.redis.config_set("maxmemory", 0)
    kept.commit([first])
    assert kept.redis.xlen("tinywatch:detections:gate") == 2


def test_the_embedded_redis_needs_its_password(redis_url):
    with pytest.raises(StoreError, match="password"):
        Store(f"redis://127.0.0.1:{urlsplit(redis_url).port}").check()
