"""`tinywatch detect` on one long file: its use of two cores, what skipping saves, and its memory.

python -m benchmarks.pipeline VIDEO MODEL
"""

import argparse
import math
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import mean

from benchmarks.baselines import on_every_core, textbook_loop_ms
from benchmarks.footage import CAMERA_FPS, as_file, camera_clip
from benchmarks.processes import cpu_name, peak_memory_mb, spread, throughput

FRAMES = {360: 3000, 1080: 1000}
SAMPLED_FRAMES = 5000
TEXTBOOK_FRAMES = 40
ONE_CORE = "taskset", "--cpu-list", "0"


def measure_round(video, model, folder):
    figures = {}
    for height, frames in FRAMES.items():
        file = as_file(camera_clip(video, height), folder / "file.mp4", frames)
        frames_wanted = [file, "--frames", f":{frames}"]
        one, both = (throughput(frames_wanted, model, frames, way) for way in (ONE_CORE, ()))
        textbook_ms = mean(on_every_core(textbook_loop_ms, file, model, TEXTBOOK_FRAMES))
        figures |= {
            f"{height}p: frames a second": both.frames_per_s,
            f"{height}p: over one core (target ≥ 1.7)": both.frames_per_s / one.frames_per_s,
            f"{height}p: textbook loop's CPU over ours": textbook_ms / both.cpu_ms_per_frame,
            f"{height}p: launch to first event, s": both.first_event_s,
        }
    for name, still, fps, lazy in (
        ("--fps 5", False, 5, ()),
        ("--fps 1", False, 1, ()),
        ("--fps 5 --lazy, still", True, 5, ["--lazy"]),
    ):
        count = SAMPLED_FRAMES if fps == 1 else FRAMES[1080]
        file = as_file(camera_clip(video, 1080, still=still), folder / "file.mp4", count)
        arguments = [file, "--frames", f":{count}", "--fps", str(fps), *lazy]
        run = throughput(arguments, model, math.ceil(count * fps / CAMERA_FPS))
        figures[f"1080p, {name}: CPU ms a second of video"] = run.cpu_ms_per_frame * fps
    return figures | {
        "1080p, all frames: CPU ms a second of video": both.cpu_ms_per_frame * CAMERA_FPS
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path, help="an MP4 file")
    parser.add_argument("model", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"{options.video.name}, on {cpu_name()}")
    with tempfile.TemporaryDirectory() as name:
        rounds, folder = defaultdict(list), Path(name)
        for _ in range(options.rounds):
            for title, figure in measure_round(options.video, options.model, folder).items():
                rounds[title].append(figure)
        for title, figures in rounds.items():
            print(f"{title:56}{spread(figures)}", flush=True)
        for files, frames in (16, 500), (1, 2000), (1, 20_000):
            file = as_file(camera_clip(options.video, 360), folder / "file.mp4", frames)
            title = f"peak PSS, MB: {files} × {frames:,} frames at 360p"
            print(f"{title:56}{peak_memory_mb([file] * files, options.model):.0f}")


if __name__ == "__main__":
    main()
