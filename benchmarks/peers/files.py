"""Files: the CPU time that a frame takes, once each contender is up and running."""

import json
import os
import subprocess
import time
from collections import defaultdict
from statistics import mean

import numpy as np
import psutil

from benchmarks.baselines import bare_costs_ms, on_every_core
from benchmarks.footage import as_file, camera_clip
from benchmarks.peers.contenders import LOOP, OURS, ROBOFLOW
from benchmarks.processes import cpu_s, pss, spread, start_detect
from tinywatch.model.decoding import Detections
from tinywatch.model.labels.loading import Request
from tinywatch.model.metrics import ap50
from tinywatch.pipeline.footage import load_labelled

WARM_UP_S, WINDOW_S = 1.5, 5.0
FRAMES = {360: 8000, 1080: 4000}
BARE_FRAMES = 400
ROBOFLOW_FITS = 32 * 1080  # it buffers 64 whole frames of each file: 25 GB for 64 at 1080p


def started(field, title, files):
    if title == OURS:
        return start_detect(files, field.model_path, subprocess.DEVNULL)
    return field.started(title, files)


def lines_within(process, seconds):
    count, until_s = 0, time.perf_counter() + seconds
    while not count or time.perf_counter() < until_s:
        piece = os.read(process.stdout.fileno(), 1 << 20)
        assert piece, "it ended too soon; a peer's errors are in build/peers/peer.log"
        count += piece.count(b"\n")
    return count


def measure(field, title, files):
    """CPU ms a frame, frames a second, and PSS in MB."""
    with started(field, title, files) as process:
        lines_within(process, 0)
        root = psutil.Process(process.pid)
        members = [root, *root.children(recursive=True)]
        lines_within(process, WARM_UP_S)
        started_s, before_s = time.perf_counter(), cpu_s(members)
        frames = lines_within(process, WINDOW_S)
        used_s, wall_s = cpu_s(members) - before_s, time.perf_counter() - started_s
        return used_s / frames * 1000, frames / wall_s, pss(process) / 1e6


def compare(field, video, options):
    for height in options.heights:
        file = as_file(camera_clip(video, height), field.folder / "file.mp4", FRAMES[height])
        runs, bare_ms = defaultdict(list), []
        for _ in range(options.rounds):
            costs = on_every_core(bare_costs_ms, file, field.model_path, BARE_FRAMES)
            bare_ms.append([*map(mean, zip(*costs, strict=True))])
            for count in options.streams:
                for title in options.titles:
                    # Ultralytics takes files one after another, so their number changes nothing.
                    sequential = title not in (OURS, LOOP, ROBOFLOW) and count != options.streams[0]
                    if not sequential and not (
                        title == ROBOFLOW and count * height > ROBOFLOW_FITS
                    ):
                        runs[count, title].append(measure(field, title, [file] * count))
        decoding, engine = (spread(column) for column in zip(*bare_ms, strict=True))
        print(
            f"\nFiles at {height}p. Bare CPU ms: decoding and scaling {decoding}, engine {engine}\n"
        )
        print("| Files | | CPU ms a frame | Over bare | Over tinywatch | Frames a second | MB |")
        print("|---" * 7 + "|")
        for (count, title), rounds in runs.items():
            cpu_ms, rates, memory = np.array(rounds).T
            over_bare = spread(cpu_ms / np.sum(bare_ms, axis=1))
            over_ours = spread(cpu_ms / np.array(runs[count, OURS])[:, 0])
            cells = count, title, spread(cpu_ms), over_bare, over_ours
            print("|", " | ".join(map(str, cells)), f"| {np.median(rates):.0f} |", end="")
            print(f" {np.median(memory):.0f} |", flush=True)


def score(field, video, first_frame):
    """AP50 of the boxes that each prints, against people's labels."""
    labelled = load_labelled(Request(video, frames=slice(first_frame, None)))
    samples = sorted(labelled.samples, key=lambda one: one.frame)
    print(f"\nAP50 from frame {first_frame} of {video.name}, at the model's own minimum score")
    for title in OURS, LOOP, ROBOFLOW:
        with started(field, title, [video]) as process:
            events = [json.loads(line) for line in process.stdout][first_frame:]
        found = []
        for event, sample in zip(events, samples, strict=True):
            rows = event.get("rows") or [
                [*x["box"], x["score"]] for x in event.get("detections", ())
            ]
            table = np.reshape(np.float32(rows), (-1, 5))
            boxes = table[:, :4] / np.float32(tuple(sample.size) * 2)
            found.append(Detections(boxes, table[:, 4], np.zeros(len(table), int)))
        print(f"  {title}: {ap50(found, [one.truth for one in samples], 1):.3f}")
