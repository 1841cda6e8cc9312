"""What tracking, rules and snapshots cost.

python -m benchmarks.rules VIDEO MODEL, of a 360p scene with people and a model for it
"""

import json
import math
import random
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import av

from benchmarks.cameras import measure, rig_of
from benchmarks.footage import camera_clip
from benchmarks.processes import cpu_name, throughput
from tests.media import repeat
from tests.service import Service
from tests.traffic import HEIGHT, MONDAY, WIDTH, noisy, rules_of
from tinywatch.pipeline.events import json_lines
from tinywatch.pipeline.watch.herald import Look
from tinywatch.pipeline.watch.watcher import Watcher

ROUNDS = 5
FRAMES = 6000
QUIET_CAMERAS = 8


def ten_rules():
    chance = random.Random(0)

    def hexagon(x, y):
        return [(x + 0.15 * math.cos(n * 1.047), y + 0.2 * math.sin(n * 1.047)) for n in range(6)]

    centres = [(chance.uniform(0.15, 0.85), chance.uniform(0.2, 0.8)) for _ in range(5)]
    return {
        "zones": {f"z{n}": {"points": hexagon(*at), "dwell": 5} for n, at in enumerate(centres)},
        "lines": {f"l{n}": [(chance.random(), y) for y in (0.1, 0.9)] for n in range(5)},
    }


def walkers(count, fps, frames):
    """People who wander at 1.4 m/s. Many are small, as they have to fit in the picture."""
    chance, height = random.Random(1), min(100, 800 / math.sqrt(count))
    people = [[chance.uniform(0, n) for n in (WIDTH, HEIGHT, 6.28)] for _ in range(count)]
    for _ in range(frames):
        for one in people:
            x, y, heading = one
            if not (height < x < WIDTH - height and height < y < HEIGHT):
                heading = math.atan2(HEIGHT / 2 - y, WIDTH / 2 - x)
            step = 0.8 * height / fps
            one[:2] = x + step * math.cos(heading), y + step * math.sin(heading) / 2
            one[2] = heading + chance.gauss(0, 0.3 / math.sqrt(fps))
        boxes = [(x - height / 5, y - height, x + height / 5, y) for x, y, _ in people]
        yield [("person", 0.9, noisy(box, chance)) for box in boxes]


def watching_ms(scene, fps):
    """As for a camera: with its events as JSON, and what each frame's commit stores."""
    watcher, rules, events = Watcher("cam", "job"), rules_of(ten_rules()), 0
    looks = [Look(n, n, n / fps, MONDAY, None, WIDTH, HEIGHT) for n in range(len(scene))]
    watching_s = storing_s = 0.0
    for look, rows in zip(looks, scene, strict=True):
        started_s = time.perf_counter()
        told = watcher.see(look, rows, 0, rules).events
        seen_s = time.perf_counter()
        json_lines(told)
        watcher.remember(exactly=False)
        watching_s += seen_s - started_s
        storing_s += time.perf_counter() - seen_s
        events += len(told)
    return [total / len(scene) for total in (1000 * watching_s, 1000 * storing_s, events)]


def alone():
    for count, fps, frames in (10, 5, 2000), (10, 25, 2000), (300, 5, 100), (300, 25, 100):
        scene = [*walkers(count, fps, frames)]
        rounds = [watching_ms(scene, fps) for _ in range(ROUNDS)]
        watching, storing, events = map(median, zip(*rounds, strict=True))
        print(
            f"{count:3} objects at {fps:2} fps: {watching:.3f} ms a frame, and {storing:.3f} to"
            f" store; {events:.2f} events a frame"
        )


def in_the_pipeline(video, model, folder):
    with av.open(str(video)) as container:
        length = container.streams.video[0].frames
    long = repeat(video, folder / "long.mp4", times := math.ceil(FRAMES / length))
    (folder / "rules.yaml").write_text(json.dumps(ten_rules()))
    pairs = []
    for number in range(ROUNDS):
        ruled = "--config", folder / "rules.yaml", "--events", folder / f"{number}.jsonl"
        runs = [throughput([long, *way], model, times * length) for way in (["--no-track"], ruled)]
        pairs.append([run.cpu_ms_per_frame for run in runs])
    shares = [1 - plain / ruled for plain, ruled in pairs]
    plain, ruled = map(median, zip(*pairs, strict=True))
    print(
        f"detect: {plain:.2f} CPU ms a frame without tracking, {ruled:.2f} with ten rules, which"
        f" take {median(shares):.1%} ({min(shares):.1%} to {max(shares):.1%})"
    )


def beside_snapshots(video, model, folder):
    clip, large = (camera_clip(video, side) for side in (360, 1080))
    grid = {"lines": {f"l{n}": [(n / 20, 0), (n / 20, 1)] for n in range(1, 20)}}
    with ExitStack() as stack:
        rig = stack.enter_context(rig_of([clip], folder))
        stack.enter_context(rig.server.publish("large", large))
        service = stack.enter_context(Service(folder))
        client = stack.enter_context(service.client())
        client.add_stream("busy", rig.server.url("large"), model=model, **grid)
        for snapshot in False, True, False, True:
            client.update_stream("busy", snapshot=snapshot)
            before, started_s = {*service.home.rglob("*.jpg")}, time.monotonic()
            result = measure(service, rig, [model] * QUIET_CAMERAS, 30)
            sizes = [path.stat().st_size for path in {*service.home.rglob("*.jpg")} - before]
            rate = len(sizes) / (time.monotonic() - started_s)
            print(f"1080p snapshots {snapshot}, {rate:.1f} a second in all: {result}")


def main(video, model):
    print(cpu_name())
    alone()
    with tempfile.TemporaryDirectory() as folder:
        in_the_pipeline(Path(video), Path(model).absolute(), Path(folder))
        beside_snapshots(Path(video), Path(model).absolute(), Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
