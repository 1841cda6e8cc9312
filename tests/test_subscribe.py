"""Subscribers and consumer groups, on each kind of server."""

import asyncio
import subprocess
import sys
import threading
import time
from itertools import islice

import pytest

from tests.servers import commit, publish
from tinywatch.model.errors import UsageError
from tinywatch.pipeline import AsyncClient, Client, GapError, StreamEvent, group, store
from tinywatch.pipeline.service.budget import trim_handled
from tinywatch.pipeline.subscription import Subscription

alone_or_in_a_group = pytest.mark.parametrize("name", [None, "alerts"])


@pytest.fixture
def kept(any_redis):
    return any_redis.store


@pytest.fixture
def client(any_redis):
    with Client(any_redis.url) as client:
        yield client


def seqs(inbox, count):
    return [one.seq for one in islice(inbox, count)]


def drain(inbox):
    return list(iter(lambda: inbox.poll(0.2), None))


def change(kind, stream="gate"):
    return StreamEvent(type=f"stream.{kind}", stream=stream)


@alone_or_in_a_group
def test_a_subscriber_starts_from_now_or_from_the_oldest_kept(client, kept, name, monkeypatch):
    monkeypatch.setattr(store, "LIVE_EVENTS_KEPT", 3)
    publish(kept, "gate", 5, live=True)
    from_now = client.subscribe("gate", group=name)
    publish(kept, "gate", 1, live=True)
    assert next(from_now).seq == 5
    assert seqs(client.subscribe("gate", start="beginning", group=name and "other"), 3) == [3, 4, 5]


@alone_or_in_a_group
def test_some_streams_or_all_with_those_added_later(client, kept, name):
    publish(kept, "gate", 2)
    some, every = (
        client.subscribe("gate", "new", group=name),
        client.subscribe(group=name and "all"),
    )
    for stream in ("gate", "yard", "new"):
        publish(kept, stream, 1, change("online", stream))
    got = [
        {(one.stream, one.seq) for one in islice(inbox, n)} for inbox, n in ((some, 2), (every, 3))
    ]
    assert got == [{("gate", 2), ("new", 0)}, {("gate", 2), ("yard", 0), ("new", 0)}]
    assert drain(some) == drain(every) == []


@alone_or_in_a_group
def test_a_streams_end_never_overtakes_its_detections(client, kept, name):
    """The subscriber is waiting when a commit comes that starts with another stream's change."""
    inbox = client.subscribe(types=["detections", "stream.finished"], group=name)
    publish(kept, "gate", 1, change("online"))
    assert next(inbox).seq == 0
    claims = [kept.claim(stream, "job", store.Position()) for stream in ("yard", "gate")]
    commits = [
        store.Commit(claims[0], 1, [change("offline", "yard")], store.Position(), live=False),
        commit(claims[1], 1, range(1, 601), change("finished")),
    ]
    threading.Timer(0.3, kept.commit, [commits]).start()
    assert [one.type for one in islice(inbox, 601)] == ["detections"] * 600 + ["stream.finished"]


@alone_or_in_a_group
def test_trimmed_events_are_a_gap(client, kept, name, monkeypatch):
    monkeypatch.setattr(store, "LIVE_EVENTS_KEPT", 3)
    strict = client.subscribe("gate", group=name)
    told = client.subscribe("gate", types=["detections", "gap"], group=name and "other")
    publish(kept, "gate", 10, live=True)
    with pytest.raises(GapError, match="events 0 to 6"):
        next(strict)
    assert (next(told).type, next(told).seq) == ("gap", 7)


def test_a_subscriber_waits_for_redis_and_hears_of_writes_that_it_lost(client, any_redis):
    inbox = client.subscribe("gate", types=["detections", "gap"])
    publish(any_redis.store, "gate", 3)
    size = any_redis.journal.stat().st_size
    publish(any_redis.store, "gate", 3)
    assert seqs(inbox, 6) == [*range(6)]
    any_redis.stop()
    assert inbox.poll(0.3) is None
    any_redis.truncate(size + 20)
    any_redis.start()
    publish(any_redis.store, "gate", 2)
    assert "lost events 3 to 5" in next(inbox).cause
    assert seqs(inbox, 2) == [3, 4]


@alone_or_in_a_group
def test_a_stream_that_is_removed_and_added_again_is_no_gap(client, kept, name, toy_file):
    inbox = client.subscribe("gate", group=name)
    for _ in range(2):
        client.add_stream("gate", "rtsp://127.0.0.1:9/", model=toy_file)
        publish(kept, "gate", 3)
        assert seqs(inbox, 3) == [0, 1, 2]
        client.remove_stream("gate")


def test_a_group_goes_on_from_the_first_event_that_was_not_handled(client, kept):
    client.subscribe(group="alerts").close()
    publish(kept, "gate", 50)
    for event in client.subscribe(group="alerts"):
        if event.seq == 20:
            break
    with client.subscribe(group="alerts") as inbox:
        assert seqs(inbox, 10) == [*range(20, 30)]
        inbox.acknowledge()
    assert [one.seq for one in drain(client.subscribe(group="alerts"))] == [*range(30, 50)]


def test_a_member_that_comes_and_goes_gets_the_events_in_order(client, kept):
    publish(kept, "gate", 150)
    got = []
    for count in [70, *[5] * 16]:
        with client.subscribe("gate", group="alerts", start="beginning") as inbox:
            got += seqs(inbox, count)
            inbox.acknowledge()
    assert got == [*range(150)]


@alone_or_in_a_group
def test_trimmed_changes_of_state_are_a_gap_to_those_who_want_them(client, kept, name, monkeypatch):
    changes = client.subscribe("gate", types="stream.*", group=name)
    detections = client.subscribe("gate", group=name)
    publish(kept, "gate", 2, change("finished"))
    time.sleep(0.05)
    monkeypatch.setattr(store, "EVENTS_KEPT_S", 0.025)
    publish(kept, "yard", 1, change("online", "yard"))
    with pytest.raises(GapError, match="changes of state"):
        next(changes)
    assert len(drain(detections)) == 2
    late = client.subscribe("gate", types="*", start="beginning")
    assert [one.type for one in drain(late)] == ["detections", "detections", "stream.finished"]


def test_what_a_group_passed_over_is_not_trimmed_as_handled(client, kept):
    publish(kept, "gate", 5)
    assert drain(client.subscribe("gate", group="late")) == []
    trim_handled(kept, ["gate"])
    assert kept.redis.xlen("tinywatch:detections:gate") == 5


def test_members_share_the_work_and_a_slow_one_is_not_robbed(client, kept):
    members = [client.subscribe("gate", group="alerts") for _ in range(2)]
    publish(kept, "gate", 40)
    slow = next(members[0])
    time.sleep(group.RESCUE_EVERY_S)
    assert [slow.seq, *(one.seq for one in drain(members[1]))] == [*range(40)]
    assert drain(members[0]) == []
    assert kept.redis.xpending("tinywatch:detections:gate", "alerts")["pending"] == 0


def test_a_member_takes_over_from_one_that_is_killed_or_hangs(client, any_redis, monkeypatch):
    publish(any_redis.store, "gate", 30)
    script = f"""
from tinywatch.pipeline import Client
for event in Client({any_redis.url!r}).subscribe("gate", group="alerts", start="beginning"):
    if event.seq == 10:
        input("stuck\\n")
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as member:
        member.stdout.readline()
        member.kill()
    heir = client.subscribe("gate", group="alerts")
    assert seqs(heir, 20) == [*range(10, 30)]
    monkeypatch.setattr(group, "HUNG_AFTER_S", 0.05)
    assert next(client.subscribe("gate", group="alerts")).seq == 29


def test_members_with_other_streams_leave_each_other_their_changes(client, kept):
    gate, yard = (client.subscribe(one, types="stream.*", group="g") for one in ("gate", "yard"))
    for stream in ("yard", "gate"):
        publish(kept, stream, 1, change("offline", stream))
    assert [[one.stream for one in drain(inbox)] for inbox in (gate, yard)] == [["gate"], ["yard"]]


def test_trimming_keeps_what_any_group_has_not_handled(client, kept):
    quick, late = (client.subscribe("gate", group=name) for name in ("quick", "late"))
    publish(kept, "gate", 10)

    def left():
        trim_handled(kept, ["gate"])
        return kept.redis.xlen("tinywatch:detections:gate")

    assert (len(drain(quick)), left()) == (10, 10)
    assert (seqs(late, 4), left()) == ([0, 1, 2, 3], 7)
    client.forget_group("late")
    assert left() == 0


def test_a_group_reads_from_a_full_redis(client, kept):
    publish(kept, "gate", 5)
    kept.redis.config_set("maxmemory", 1)
    assert len(drain(client.subscribe("gate", group="alerts", start="beginning"))) == 5


@alone_or_in_a_group
def test_asyncio_loses_nothing_to_a_cancelled_wait(redis_url, name):
    async def main():
        async with AsyncClient(redis_url) as client, client.subscribe(group=name) as inbox:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(inbox), 0.1)
            publish(store.Store(redis_url), "gate", 100, change("online"))
            return [(await anext(inbox)).seq for _ in range(100)], await client.streams()

    assert asyncio.run(main()) == ([*range(100)], [])


def test_a_wrong_type_gets_the_nearest(redis_url):
    with pytest.raises(UsageError, match=r"there is stream\.offline"):
        Client(redis_url).subscribe(types=["stream.ofline"])


def test_among_thousands_of_streams_changes_and_a_busy_stream_are_not_held_up(redis_url):
    ours = store.Store(redis_url)
    for name in map(str, range(3000)):
        publish(ours, name, 1, StreamEvent(type="stream.offline", stream=name))
    publish(ours, "busy", 500, StreamEvent(type="stream.finished", stream="busy"))
    subscription = Subscription(ours.redis, None, "beginning")
    before = ours.redis.info("commandstats").get("cmdstat_xread", {"calls": 0})["calls"]
    events = [event for batch in iter(lambda: subscription.read(0), []) for event in batch]
    assert len(events) == 2 * 3000 + 501
    assert ours.redis.info("commandstats")["cmdstat_xread"]["calls"] - before < 10
    seen = [getattr(one, "seq", one.type) for one in events if one.stream == "busy"]
    assert seen == [*range(500), "stream.finished"]
