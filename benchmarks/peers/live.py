"""Cameras over RTSP, each detected at 5 frames a second with weights of its own."""

import json
import math
import threading
import time
from collections import defaultdict
from contextlib import contextmanager

import numpy as np
import psutil

from benchmarks import cameras
from benchmarks.cameras import Arrivals, bare_camera_ms, judge, watch
from benchmarks.footage import camera_clip
from benchmarks.peers.contenders import OURS
from benchmarks.processes import spread
from tests.service import Service

SETTLING_S = 4
OPENING_S = 30, 1.5  # and so much more for each camera, as Roboflow opens one after another
LAZY = "tinywatch --lazy"
IDLE_OF_FIVE = 4


def run_peer(field, title, rig, count, seconds):
    rows = [[] for _ in range(count)]

    def subscribe(lines):
        for line in lines:
            if line.startswith(b'{"stream"') and line.endswith(b"}\n"):
                event = json.loads(line)
                rows[event["stream"]].append((event["frame"], event["time"], time.time()))

    with field.started(title, [rig.url(number) for number in range(count)], live=True) as process:
        (subscriber := threading.Thread(target=subscribe, args=[process.stdout])).start()
        deadline_s = time.time() + OPENING_S[0] + OPENING_S[1] * count
        while not all(rows) and time.time() < deadline_s:
            assert process.poll() is None, "see build/peers/peer.log"
            time.sleep(0.1)
        time.sleep(SETTLING_S)
        window = watch(psutil.Process(process.pid), rig, seconds)
        process.kill()
        subscriber.join()
    return judge([Arrivals(*np.reshape(one, (-1, 3)).T) for one in rows], rig, window)


@contextmanager
def contender(field, title, rig):
    """Yields a call that runs so many cameras for so many seconds."""
    if title not in (OURS, LAZY):
        yield lambda count, seconds: run_peer(field, title, rig, count, seconds)
        return

    def run(count, seconds):
        with service.client() as client:
            names = [client.add_model(path).name for path in field.own_models(count)]
        # No peer makes snapshots. Nor does any track, but that stays on.
        return cameras.measure(service, rig, names, seconds, snapshot=False, lazy=title == LAZY)

    with Service(field.folder, "--device", "cpu") as service:
        yield run


def compare(field, video, options):
    for height in options.heights:
        clip, runs, bare_ms = camera_clip(video, height), defaultdict(list), []
        with cameras.rig_of([clip], field.folder) as rig:
            for _ in range(options.rounds):
                bare_ms.append(bare_camera_ms(clip, field.model_path, field.folder))
                for title in options.titles:
                    with contender(field, title, rig) as run:
                        for count in options.streams:
                            runs[count, title].append(latest := run(count, options.seconds))
                            if latest.delivered < 0.9:  # more cameras would tell nothing new
                                break
        print(f"\nCameras at {height}p. Bare CPU ms a second of one: {spread(bare_ms, 1)}\n")
        print("| Cameras | | Delivered | p99, ms | CPU ms a second each | Over bare | MB |")
        print("|---" * 7 + "|")
        for (count, title), rounds in sorted(runs.items(), key=lambda item: item[0][0]):
            cpu_ms = np.array([1000 * one.cores / count for one in rounds])
            cells = (
                f"{np.median([one.delivered for one in rounds]):.0%}",
                spread([1000 * one.p99_s for one in rounds], 0),
                spread(cpu_ms, 1),
                spread(cpu_ms / bare_ms[: len(rounds)]),
                f"{np.median([one.pss_mb for one in rounds]):.0f}",
            )
            print(f"| {count} | {title} |", " | ".join(cells), "|", flush=True)


def capacities(field, video, options):
    """At 1080p, four cameras in five show a still scene."""
    for height in options.heights:
        clips, titles = [camera_clip(video, height)], options.titles
        if height == 1080:
            clips += [camera_clip(video, height, still=True)] * IDLE_OF_FIVE
            titles = [LAZY, *titles]
        costs = {clip: bare_camera_ms(clip, field.model_path, field.folder) for clip in set(clips)}
        allowed = psutil.cpu_count() * 1000 / np.mean([costs[clip] for clip in clips])
        print(f"\nAt {height}p, the bare costs allow {allowed:.1f} cameras on all cores")
        found = defaultdict(list)
        with cameras.rig_of(clips, field.folder) as rig:
            for title in titles * options.rounds:
                print(title)
                ours = title in (OURS, LAZY) or field.peers[title].has_our_weights
                share = 2 if title == LAZY else 0.6 if ours else 0.1
                first = max(1, found[title][-1] if found[title] else math.ceil(share * allowed))
                with contender(field, title, rig) as run:
                    most = cameras.report_most(lambda n: run(n, options.seconds), first, allowed)
                found[title].append(most)
        for title, counts in found.items():
            print(f"| {title} | {spread(counts, 0)} |", flush=True)
