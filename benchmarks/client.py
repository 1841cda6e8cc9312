"""The client and the commands on small and large services, beside plain redis-py.

python -m benchmarks.client MODEL
"""

import argparse
import asyncio
import json
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path

from benchmarks.processes import TINYWATCH
from tests.servers import event
from tinywatch.pipeline import AsyncClient, Client, Detection
from tinywatch.pipeline.embedded_redis import embedded_redis
from tinywatch.pipeline.scratch import scratch_folder
from tinywatch.pipeline.store import Commit, Position, Store

EVENTS = 20_000
BOXES = [Detection(label="person", score=0.9123, box=(499.1, 158.2, 530.3, 233.4))] * 6


def timed(call):
    started_s = time.perf_counter()
    call()
    return time.perf_counter() - started_s


def fill(store, names):
    for name in names:
        job = store.redis.hget(f"tinywatch:stream:{name}", "job").decode()
        seqs = range(EVENTS // len(names))
        events = [event(seq, name).model_copy(update={"detections": BOXES}) for seq in seqs]
        claim = store.claim(name, job, Position())
        store.commit([Commit(claim, 1, events, Position(len(seqs), 0), live=False)])


def plain(redis, names):
    positions, count = {f"tinywatch:detections:{name}": 0 for name in names}, 0
    while count < EVENTS:
        for key, entries in redis.xread(positions, 256):
            count += len([json.loads(fields[b"json"]) for _, fields in entries])
            positions[key.decode()] = entries[-1][0]


async def with_asyncio(url, group):
    async with (
        AsyncClient(url) as client,
        client.subscribe(start="beginning", group=group) as inbox,
    ):
        for _ in range(EVENTS):
            await anext(inbox)


def measure(url, folder, model, count):
    def command(*args):
        line = [TINYWATCH, *map(str, args), "--redis", url]
        return timed(lambda: subprocess.run(line, check=True, capture_output=True))

    names = [f"camera-{number}" for number in range(count)]
    sheet, store = folder / "cameras.csv", Store(url)
    sheet.write_text("name,source\n" + "".join(f"{name},rtsp://127.0.0.1:9/\n" for name in names))
    print(f"{count} streams")
    with Client(url) as client:
        name = client.add_model(model).name
        for title, seconds in {
            "streams import": command("streams", "import", sheet, "--model", name),
            "streams add": command("streams", "add", "one", "rtsp://127.0.0.1:9/", "--model", name),
            "streams list": command("streams", "list"),
            "update_stream": min(timed(lambda: client.update_stream("one", fps=1)) for _ in "ab"),
            "stream": timed(lambda: client.stream("one")),
        }.items():
            print(f"  {title:24}{seconds * 1000:8.1f} ms")
        fill(store, names)

        def read(group):
            return sum(1 for _ in islice(client.subscribe(start="beginning", group=group), EVENTS))

        floor_s = timed(lambda: plain(store.redis, names))
        for title, seconds in {
            "plain redis-py": floor_s,
            "subscribe": timed(lambda: read(None)),
            "subscribe, asyncio": timed(lambda: asyncio.run(with_asyncio(url, None))),
            "tinywatch events": command("events", "--from-start", "--count", EVENTS),
            "in a group": timed(lambda: read("a")),
            "in a group, asyncio": timed(lambda: asyncio.run(with_asyncio(url, "b"))),
        }.items():
            print(f"  {title:24}{EVENTS / seconds:8.0f} events a second, {floor_s / seconds:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    model = parser.parse_args().model
    line = [sys.executable, "-c", "from tinywatch.pipeline import AsyncClient, Client"]
    seconds = min(timed(lambda: subprocess.run(line, check=True)) for _ in range(3))
    print(f"Starting Python and importing the client: {seconds:.2f} s (target < 0.5)")
    for count in 1, 1000, 10_000:
        with scratch_folder() as folder, embedded_redis(folder) as url:
            measure(url, folder, model, count)


if __name__ == "__main__":
    main()
