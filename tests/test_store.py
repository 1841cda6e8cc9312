from datetime import UTC, datetime
from itertools import islice
from urllib.parse import urlsplit

import pytest

from tinywatch.pipeline import Client, DetectionsEvent, GapError, StreamEvent, store
from tinywatch.pipeline.store import Commit, Position, Store, StoreError


def event(seq, stream="gate"):
    fields = {"pts_s": 0, "width": 8, "height": 8, "model": "m", "detections": []}
    return DetectionsEvent(stream=stream, seq=seq, frame=seq, time=datetime.now(UTC), **fields)


def commit(claim, number, seqs, *more, live=False):
    events = [*(event(seq, claim.stream) for seq in seqs), *more]
    return Commit(claim, number, events, Position(seqs[-1] + 1, seqs[-1] + 1), live)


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


def test_a_subscriber_starts_from_now_or_from_the_beginning(redis_url):
    kept = Store(redis_url)
    claim = kept.claim("gate", "job", Position())
    kept.commit([commit(claim, 1, [0, 1])])
    with Client(redis_url) as client:
        from_now = client.subscribe("gate")
        kept.commit([commit(claim, 2, [2])])
        assert next(from_now).seq == 2
        everything = client.subscribe("gate", start="beginning")
        assert [one.seq for one in islice(everything, 3)] == [0, 1, 2]


def test_a_streams_end_never_overtakes_its_detections(redis_url):
    kept = Store(redis_url)
    end = StreamEvent(type="stream.finished", stream="gate")
    kept.commit([commit(kept.claim("gate", "job", Position()), 1, range(1000), end)])
    with Client(redis_url) as client:
        events = client.subscribe("gate", types=["detections", end.type], start="beginning")
        assert [one.type for one in islice(events, 1001)] == ["detections"] * 1000 + [end.type]


def test_trimmed_events_are_a_gap(redis_url, monkeypatch):
    monkeypatch.setattr(store, "LIVE_EVENTS_KEPT", 3)
    kept = Store(redis_url)
    kept.commit([commit(kept.claim("gate", "job", Position()), 1, range(10), live=True)])
    with Client(redis_url) as client:
        with pytest.raises(GapError, match="events 0 to 6"):
            next(client.subscribe("gate", start="beginning"))
        events = client.subscribe("gate", types=["detections", "gap"], start="beginning")
        assert (next(events).type, next(events).seq) == ("gap", 7)
