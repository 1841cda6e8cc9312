"""What one more camera costs, by its size and rate, beside what the service says that it costs.

python -m benchmarks.sizing VIDEO MODEL
"""

import argparse
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import mean

import numpy as np

from benchmarks.cameras import SETTLING_S
from benchmarks.footage import CAMERA_FPS, pictures_at
from benchmarks.processes import cpu_name, cpu_s, pss
from tests.rig.clip import encode
from tests.rig.rtsp import rtsp_server
from tests.service import Service

ROUND_S = 15
CAMERAS = {360: 20, 720: 10, 1080: 5}
"""By height, so many that they take about half of two cores."""


def cores(service):
    """Of the detectors, and of all else."""
    detectors = service.named("ray::DetectorActor")
    groups = detectors, [one for one in service.family() if one not in detectors]
    before_s = np.array([cpu_s(group) for group in groups])
    time.sleep(ROUND_S)
    return (np.array([cpu_s(group) for group in groups]) - before_s) / ROUND_S


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("model", type=Path)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(rtsp_server(folder))
        service = stack.enter_context(Service(folder, "--device", "cpu"))
        client = stack.enter_context(service.client())
        idle, idle_mb = cores(service), pss(service.process) / 1e6
        print(f"{cpu_name()}. With no stream: {idle.sum():.3f} cores, {idle_mb:.0f} MB")
        for height, count in CAMERAS.items():
            clip = encode(pictures_at(height, options.video, 4 * CAMERA_FPS))
            rate = len(clip.content) * 8e-6 * CAMERA_FPS / clip.frames
            with server.publish(height, clip):
                for fps in 2, 5, 10:
                    names = [f"camera-{number}" for number in range(count)]
                    for name in names:
                        client.add_stream(name, server.url(height), model=options.model, fps=fps)
                    time.sleep(SETTLING_S)
                    detecting, decoding = (cores(service) - idle) / count * 1000
                    streams = client.streams()
                    said = (
                        mean(one.cores for one in streams),
                        mean(one.detectors for one in streams),
                    )
                    print(
                        f"{height}p, {rate:.1f} Mb/s, {fps} a second: CPU ms a second"
                        f" {decoding:.0f} + {detecting:.0f} in detectors; it says"
                        f" {said[0] * 1000:.0f} + {said[1] * 1000:.0f};"
                        f" {sum(one.dropped for one in streams)} dropped;"
                        f" {pss(service.process) / 1e6:.0f} MB with {count}",
                        flush=True,
                    )
                    client.remove_stream(*names)


if __name__ == "__main__":
    main()
