"""Wearing the service out, and measuring what it holds on to."""

from typing import NamedTuple

from tests.rig.proxy import CUT


class Holdings(NamedTuple):
    threads: int
    descriptors: int
    pss_mb: float
    redis_keys: int


def holdings(service, redis):
    """Of all the service's processes together."""
    family = service.family()
    # A stream that runs gets this key when its first minute with a count is over.
    counts = {b"tinywatch:counts:" + name for name in redis.smembers("tinywatch:streams")}
    return Holdings(
        sum(member.num_threads() for member in family),
        sum(member.num_fds() for member in family),
        sum(member.memory_full_info().pss for member in family) / 1e6,
        len({*redis.keys()} - counts),
    )


def add_and_remove(client, url, model, names):
    """Each stream gives an event before it goes."""
    for name in names:
        with client.subscribe(name) as inbox:
            client.add_stream(name, url, model=model)
            assert inbox.poll(30)
        client.remove_stream(name)


def reconnect(client, names, way, times):
    """Cuts the streams' connections, each time once all have given a picture again."""
    with client.subscribe(*names, types=["stream.online", "stream.offline"]) as inbox:
        for _ in range(times):
            for way.fault, awaited in (CUT, "stream.offline"), (None, "stream.online"):
                waiting = set(names)
                while waiting:
                    if (event := inbox.poll(30)).type == awaited:
                        waiting.discard(event.stream)
