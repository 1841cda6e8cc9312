"""How quickly the HTTP API answers, and what subscribers and previews cost detection.

python -m benchmarks.api VIDEO MODEL
"""

import argparse
import io
import selectors
import socket
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from PIL import Image

from benchmarks.footage import camera_clip, pictures_at
from benchmarks.processes import cpu_name
from tests.command import wait_until
from tests.media import repeat
from tests.rig.rtsp import rtsp_server
from tests.service import Service

WALL = [f"wall-{number:02}" for number in range(16)]
SUBSCRIBERS = 100
KNOWN = 1000
SETTLING_S = 2


@contextmanager
def reading(service, routes, stalled=()):
    """Yields each route's count of messages. The readers do no more, so that they cost little."""
    address, stop, counts = urlsplit(service.dashboard), threading.Event(), [0] * len(routes)
    authorization = f"Authorization: Bearer {address.fragment.removeprefix('token=')}"
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for place, route in enumerate([*routes, *stalled]):
            line = stack.enter_context(socket.create_connection((address.hostname, address.port)))
            line.sendall(
                f"GET /api/v1/{route} HTTP/1.1\r\nHost: x\r\n{authorization}\r\n\r\n".encode()
            )
            if place < len(routes):
                selector.register(line, selectors.EVENT_READ, place)

        def read():
            while not stop.is_set():
                for key, _ in selector.select(0.1):
                    counts[key.data] += key.fileobj.recv(1 << 18).count(b"\ndata: ")

        thread = threading.Thread(target=read)
        thread.start()
        try:
            yield counts
        finally:
            stop.set()
            thread.join()


@contextmanager
def wall(service):
    """What the dashboard's first page asks for. A browser is left out: it has its own machine."""
    stop = threading.Event()

    def poll():
        while not stop.wait(1.5):
            http.get("streams?search=wall&limit=16").raise_for_status()

    with service.http() as http, reading(service, [f"previews?stream={','.join(WALL)}"]) as counts:
        thread = threading.Thread(target=poll)
        thread.start()
        yield counts
        stop.set()
        thread.join()


def throughput(client, load, seconds):
    """Frames a second of all streams, and messages a second of the slowest reader."""

    def look():
        return time.monotonic(), sum(one.events for one in client.streams()), [*counts]

    with load as counts:
        time.sleep(SETTLING_S)
        started_s, frames_before, before = look()
        time.sleep(seconds)
        ended_s, frames, after = look()
    least = min(later - earlier for earlier, later in zip(before, after, strict=True))
    return (frames - frames_before) / (ended_s - started_s), least / (ended_s - started_s)


def compare_loads(service, client, rounds, seconds):
    live = ["events/live"]
    loads = {
        f"{SUBSCRIBERS} subscribers to all, and a stalled one": lambda: reading(
            service, live * SUBSCRIBERS, live
        ),
        f"A wall of {len(WALL)} previews": lambda: wall(service),
    }
    results = {title: [] for title in loads}
    before, _ = throughput(client, nullcontext([0]), seconds)
    print(
        f"{len(WALL)} cameras, and two files that take what is left: {before:.0f} frames a second"
    )
    for _ in range(rounds):
        for title, load in loads.items():
            rate, got = throughput(client, load(), seconds)
            after, _ = throughput(client, nullcontext([0]), seconds)
            results[title].append((1 - 2 * rate / (before + after), rate, got))
            before = after
    assert all(one.state == "online" for one in client.streams()), "a file has ended"
    for title, rows in results.items():
        costs, rates, got = zip(*rows, strict=True)
        print(
            f"  {title}: cost {median(costs):.1%} ({min(costs):.1%} to {max(costs):.1%};"
            f" target ≤ 15%), {median(rates):.0f} frames a second,"
            f" the slowest reader {median(got):.0f} messages"
        )


def time_routes(http, jpeg):
    def timed(method, route, **options):
        times_ms = []
        for _ in range(21):
            started_s = time.perf_counter()
            answer = http.request(method, route, **options).raise_for_status()
            times_ms.append(1000 * (time.perf_counter() - started_s))
        first, *later = times_ms
        print(
            f"  {method:5} {route!s:32} {median(later):6.1f} ms, at worst {max(later):6.1f},"
            f" first {first:6.1f}; {len(answer.content) / 1000:6.0f} kB"
        )

    one = f"streams/{WALL[0]}"
    timed("PATCH", one, json={"fps": 5})
    for route in (
        "streams",
        "streams?limit=16",
        "status",
        one,
        f"{one}/counts/history",
        "events",
        "events?rule=none",
    ):
        timed("GET", route)
    timed("GET", http.base_url.join("/metrics"))
    timed("POST", "detect", content=jpeg)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path, help="an MP4 file")
    parser.add_argument("model", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=8, help="of each measurement")
    options = parser.parse_args()
    clip = camera_clip(options.video, 360)
    Image.fromarray(next(pictures_at(360, options.video, 1))).save(jpeg := io.BytesIO(), "JPEG")
    print(f"{options.video.name} on {cpu_name()}")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(rtsp_server(folder))
        stack.enter_context(server.publish("scene", clip))
        (folder / "config.yaml").write_text(f"defaults: {{model: {options.model.resolve()}}}")
        service = stack.enter_context(
            Service(folder, "--config", folder / "config.yaml", "--device", "cpu")
        )
        client, http = stack.enter_context(service.client()), stack.enter_context(service.http())
        for name in WALL:
            client.add_stream(name, server.url("scene"), lines={"path": [[0.5, 0], [0.5, 1]]})
        long = repeat(options.video, folder / "long.mp4", 250)
        for name in "file-1", "file-2":
            client.add_stream(name, long)
        wait_until(lambda: all(one.events for one in client.streams()))
        compare_loads(service, client, options.rounds, options.seconds)
        client.remove_stream("file-1", "file-2")

        print(f"With {len(WALL)} cameras")
        time_routes(http, jpeg.getvalue())
        short = repeat(options.video, folder / "short.mp4", 1)
        rows = (f"file-{number},{short},0.01" for number in range(KNOWN - len(WALL)))
        (folder / "files.csv").write_text("\n".join(["name,source,fps", *rows]))
        client.import_streams(folder / "files.csv")
        time.sleep(3 * SETTLING_S)
        print(f"With {KNOWN:,} streams, and both cores busy (target for a list: ≤ 100 ms)")
        time_routes(http, jpeg.getvalue())


if __name__ == "__main__":
    main()
