"""Server-Sent Events: one order for all streams, resuming anywhere, gaps and stalled readers."""

import json
import socket
import threading
import time
from contextlib import ExitStack
from itertools import islice
from urllib.parse import urlsplit

import httpx2 as httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.api import OPERATOR, api_alone, messages
from tests.command import wait_until
from tests.servers import event, publish
from tinywatch.app.api import hub
from tinywatch.pipeline import StreamEvent, keys, subscription
from tinywatch.pipeline.store import Store
from tinywatch.pipeline.tail import Place, Tail

STREAMS = ["a", "b-1", "é"]


@pytest.fixture
def api(redis_url, tmp_path):
    with api_alone(redis_url, tmp_path) as made:
        yield made


def live(api, last_id=None, **params):
    headers = {"Last-Event-ID": last_id} if last_id else {}
    return api.http.stream("GET", "events/live", params=params, headers=headers)


def drained(tail, streams=None):
    items = tail.read(streams)
    while tail.is_behind:
        items += tail.read(streams)
    return items


def change(stream):
    return StreamEvent(type="stream.online", stream=stream)


@given(st.integers(0, 10**14), st.integers(0, 10**6), st.sampled_from(["", "-", "7-7", *STREAMS]))
def test_an_id_is_ascii_and_gives_its_place_back(ms, number, stream):
    for place in Place(ms), Place(ms, not stream, stream, number):
        assert Place.parse(str(place).encode("ascii").decode()) == place


def test_from_any_events_id_come_exactly_those_after_it(redis_url, monkeypatch):
    redis, random, stamps = Store(redis_url).redis, np.random.default_rng(0), []
    monkeypatch.setattr(subscription, "READ_ALL_COUNT", 12)
    redis.sadd(keys.STREAMS, *STREAMS)
    for name, count in ("", 20), ("a", 60), ("b-1", 5), ("é", 25):
        for seq, ms in enumerate(sorted(random.integers(1, 15, count).tolist())):
            text = (event(seq, name) if name else change("a")).model_dump_json()
            redis.xadd(
                keys.detections(name) if name else keys.EVENTS, {"json": text}, f"{ms}-{seq}"
            )
            stamps.append(((ms, not name, name, seq), text.encode()))
    items = drained(Tail(redis, Place(0)))
    assert [one.json for one in items] == [text for _, text in sorted(stamps)]
    for number, item in enumerate(items, 1):
        assert drained(Tail(redis, Place.parse(str(item.place)), resuming=True)) == items[number:]


def test_events_still_come_when_the_clock_is_set_back(redis_url):
    redis, ahead_ms = Store(redis_url).redis, int(time.time() * 1000) + 3_600_000
    tail = Tail(redis, Place(0))
    for seq in range(3):
        redis.xadd(
            keys.detections("a"), {"json": event(seq).model_dump_json()}, f"{ahead_ms}-{seq}"
        )
        assert [json.loads(one.json)["seq"] for one in drained(tail, ["a"])] == [seq]


def test_a_subscriber_that_keeps_reconnecting_gets_what_a_steady_one_does(api):
    def produce():
        for turn in range(150):
            publish(api.store, name := STREAMS[turn % 3], 3, change(name))
            time.sleep(0.004)

    with live(api) as steady, live(api, stream="é", type="stream.*") as choosy:
        producer = threading.Thread(target=produce)
        producer.start()
        pieced = []
        while len(pieced) < 600:
            with live(api, pieced[-1][0] if pieced else "0") as response:
                pieced += islice(messages(response), min(37, 600 - len(pieced)))
        producer.join()
        assert [*islice(messages(steady), 600)] == pieced
        chosen = [one for one in pieced if one[1]["stream"] == "é" and "id" in one[1]]
        assert [*islice(messages(choosy), 50)] == chosen
    for name in STREAMS:
        seqs = [one.get("seq") for _, one in pieced if one["stream"] == name]
        assert [one for one in seqs if one is not None] == [*range(150)]
        assert all(
            3 * turn + 3 <= sum(one is not None for one in seqs[:place])
            for turn, place in enumerate(np.flatnonzero([one is None for one in seqs]))
        )
    wait_until(lambda: api.backend.hub.subscribers == 0, 10)
    assert api.http.get("events/live", headers={"Last-Event-ID": "soon"}).status_code == 422


def test_what_was_trimmed_meanwhile_is_told_as_a_gap(api):
    publish(api.store, "a", 2)
    with live(api, "0") as response:
        last_id, _ = next(messages(response))
    publish(api.store, "a", 8, change("a"), change("a"))
    api.store.redis.xtrim(keys.detections("a"), 3, approximate=False)
    api.store.redis.set(keys.EVENTS_TRIMMED, api.store.redis.xrange(keys.EVENTS)[0][0])
    api.store.redis.xtrim(keys.EVENTS, 1, approximate=False)
    with live(api, last_id) as response:
        got = [(one["type"], one["stream"]) for _, one in islice(messages(response), 6)]
    assert got == [("gap", "a"), *[("detections", "a")] * 3, ("gap", "*"), ("stream.online", "a")]


def test_an_entry_that_is_no_event_ends_the_stream_and_does_not_hang_it(api):
    with live(api) as response:
        api.store.redis.xadd(keys.EVENTS, {"json": "nonsense"})
        with pytest.raises(httpx.RemoteProtocolError):
            response.read()
    time.sleep(0.01)
    with live(api) as response:
        publish(api.store, "a", 1)
        assert next(messages(response))[1]["seq"] == 0


def test_a_stalled_subscriber_holds_up_no_other_and_then_misses_nothing(api, monkeypatch):
    monkeypatch.setattr(hub, "KEPT_BYTES", 1 << 16)
    padded = {"json": event(0).model_copy(update={"model": "m" * 20_000}).model_dump_json()}
    with ExitStack() as stack:
        stalled = stack.enter_context(socket.socket())
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect(("127.0.0.1", urlsplit(api.address).port))
        request = (
            f"GET /api/v1/events/live?stream=gate HTTP/1.0\r\nAuthorization: Bearer {OPERATOR}"
        )
        stalled.sendall(request.encode() + b"\r\n\r\n")
        wait_until(lambda: api.backend.hub.subscribers, 10)
        steady = messages(stack.enter_context(live(api, stream="gate")))
        for first in range(0, 800, 100):
            for seq in range(first, first + 100):
                text = padded["json"].replace('"seq":0', f'"seq":{seq}')
                api.store.redis.xadd(keys.detections("gate"), {"json": text})
            assert [one["seq"] for _, one in islice(steady, 100)] == [*range(first, first + 100)]
        lines = (one for one in stack.enter_context(stalled.makefile()) if one.startswith("data"))
        assert [json.loads(one[6:])["seq"] for one in islice(lines, 800)] == [*range(800)]
