"""Speed and memory of `tinywatch detect` on the CPU, beside the bare costs of the same run.

python -m benchmarks.pipeline VIDEO MODEL
"""

import argparse
import math
import multiprocessing
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import mean, median

import av

from benchmarks.baselines import bare_costs_ms, textbook_loop_ms
from benchmarks.processes import TINYWATCH, cpu_name, peak_memory_mb, throughput
from tests.media import repeat

FRAMES = 6000
BARE_FRAMES = 1000
TEXTBOOK_FRAMES = 40


def on_every_core(function, *args):
    """A baseline runs with all cores busy, as the pipeline does."""
    with multiprocessing.get_context("spawn").Pool(os.cpu_count()) as pool:
        return pool.starmap(function, [args] * os.cpu_count(), chunksize=1)


def help_s():
    started_s = time.perf_counter()
    subprocess.run([TINYWATCH, "--help"], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started_s


def measure_round(jobs, model):
    long = jobs["1 file"][0][0]
    decoding, engine = map(
        mean, zip(*on_every_core(bare_costs_ms, long, model, BARE_FRAMES), strict=True)
    )
    textbook = mean(on_every_core(textbook_loop_ms, long, model, TEXTBOOK_FRAMES))
    figures = {
        "bare decoding and scaling, CPU ms": decoding,
        "bare engine, CPU ms": engine,
        "textbook loop, CPU ms": textbook,
    }
    for name, (files, frames) in jobs.items():
        run = throughput(files, model, frames)
        figures |= {
            f"{name}: CPU ms a frame": run.cpu_ms_per_frame,
            f"{name}: over the bare costs (target ≤ 1.3)": run.cpu_ms_per_frame
            / (decoding + engine),
            f"{name}: textbook loop over ours (≥ 10)": textbook / run.cpu_ms_per_frame,
            f"{name}: frames a second": run.frames_per_s,
            f"{name}: busy cores": run.busy_cores,
            f"{name}: first event, s (≤ 8)": run.first_event_s,
        }
    return figures | {"--help, s (≤ 0.3)": help_s()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path, help="an MP4 file")
    parser.add_argument("model", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-memory", action="store_true")
    options = parser.parse_args()
    with av.open(str(options.video)) as container:
        stream = container.streams.video[0]
        length = stream.frames
        print(f"{options.video.name}, {stream.width}×{stream.height}, on {cpu_name()}")

    with tempfile.TemporaryDirectory() as folder:

        def lasting(frames):
            times = math.ceil(frames / length)
            return repeat(options.video, Path(folder, f"{times}.mp4"), times), times * length

        (long, long_frames), (short, short_frames) = lasting(FRAMES), lasting(FRAMES / 16)
        jobs = {"1 file": ([long], long_frames), "16 files": ([short] * 16, 16 * short_frames)}
        rounds = [measure_round(jobs, options.model) for _ in range(options.rounds)]
        for name in rounds[0]:
            values = [figures[name] for figures in rounds]
            print(f"{name:48}{median(values):8.2f}  ({min(values):.2f} to {max(values):.2f})")
        if options.no_memory:
            return
        once, frames = lasting(FRAMES / 3)
        for name, files in (
            ("16 files (≤ 2,500)", [short] * 16),
            (f"1 file of {frames:,} frames", [once]),
            (f"1 file of {10 * frames:,} frames", [lasting(10 * frames)[0]]),
        ):
            print(f"{'peak PSS, MB: ' + name:48}{peak_memory_mb(files, options.model):8.0f}")


if __name__ == "__main__":
    main()
