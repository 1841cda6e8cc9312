import time
from urllib.parse import urlsplit

import pytest

from tests.servers import commit, publish
from tinywatch.pipeline import StreamEvent
from tinywatch.pipeline.embedded_redis import free_port
from tinywatch.pipeline.programs import home
from tinywatch.pipeline.service.budget import keep_within
from tinywatch.pipeline.service.folder import lasting_redis
from tinywatch.pipeline.store import Position, RedisAwayError, Store, StoreError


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


def test_a_client_has_more_connections_than_redis_py_allows_by_default(redis_url):
    kept = Store(redis_url)
    listeners = [kept.redis.pubsub() for _ in range(120)]
    for one in listeners:
        one.subscribe("channel")
    assert kept.check()


def test_a_redis_that_evicts_is_refused_and_one_that_fails_over_is_waited_for(redis_url):
    kept = Store(redis_url)
    first = commit(kept.claim("gate", "job", Position()), 1, [0])
    kept.redis.config_set("maxmemory-policy", "allkeys-lru")
    with pytest.raises(StoreError, match="noeviction"):
        kept.check()
    kept.redis.replicaof("127.0.0.1", free_port())
    with pytest.raises(RedisAwayError):
        kept.commit([first])


def test_a_worker_whose_clock_is_years_ahead_trims_no_events(redis_url, monkeypatch):
    kept = Store(redis_url)
    publish(kept, "gate", 1, StreamEvent(type="stream.online", stream="gate"))
    monkeypatch.setattr(time, "time", lambda: 4e9)
    publish(kept, "gate", 1, StreamEvent(type="stream.offline", stream="gate"))
    assert kept.redis.xlen("tinywatch:events") == 2


def test_cameras_detections_make_room_before_alerts_do(redis_url):
    kept = Store(redis_url)
    alerts = [StreamEvent(type="stream.online", stream="gate") for _ in range(3000)]
    publish(kept, "gate", 9000, *alerts, live=True)
    size = kept.redis.memory_usage("tinywatch:events", samples=0)
    keep_within(kept, 3 * size, ["gate"])
    assert kept.redis.xlen("tinywatch:events") == 3000
    assert kept.redis.xlen("tinywatch:detections:gate") < 4000
    keep_within(kept, size, ["gate"])
    assert 1000 < kept.redis.xlen("tinywatch:events") < 1400


def test_the_services_redis_starts_from_a_journal_with_holes(tmp_path, monkeypatch):
    """As a full disk leaves one between two commits, and a power cut inside the last."""
    (tmp_path / "programs").symlink_to(home() / "programs")
    monkeypatch.setenv("TINYWATCH_HOME", str(tmp_path))
    model, ends = b"\r\n" + bytes(99), []
    with lasting_redis() as server:
        digest = Store(server.url).put_model(model)
        (journal,) = tmp_path.glob("service/appendonlydir/*.incr.aof")
        for _ in range(3):
            publish(Store(server.url), "gate", 2)
            ends.append(journal.stat().st_size)
    whole = journal.read_bytes()
    journal.write_bytes(whole[: ends[0]] + bytes(300) + whole[ends[0] : ends[2] - 99] + bytes(5000))
    with lasting_redis() as again:
        assert again.url == server.url
        assert Store(again.url).redis.xlen("tinywatch:detections:gate") == 4
        assert Store(again.url).get_model(digest) == model
