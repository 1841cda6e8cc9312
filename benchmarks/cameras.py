"""How many live cameras the service carries, beside what the bare costs would allow.

python -m benchmarks.cameras VIDEO MODEL
"""

import argparse
import gc
import math
import os
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from statistics import mean

import av
import numpy as np
import onnx
import psutil

from benchmarks.baselines import bare_costs_ms, bare_decoding_ms
from benchmarks.pipeline import on_every_core
from benchmarks.processes import cpu_name, cpu_s, pss
from tests.media import repeat
from tests.rig.clip import encode
from tests.rig.rtsp import rtsp_server
from tests.service import Service, recording
from tinywatch.model.saved import Model

CAMERA_FPS, FPS = 25, 5
CLIP_FRAMES = 500
PUBLISHERS = 7  # cameras share them. Their frames and keyframes are spread out in time
SETTLING_S = 8
MIN_DELIVERED, MAX_P99_S = 0.99, 0.25


@dataclass(frozen=True)
class Round:
    cameras: int
    delivered: float
    rates: tuple[float, float]
    """Of the slowest and the fastest camera."""
    p99_s: float
    """From when the rig sent a frame to when the subscriber had its event."""
    worst_s: float
    p99_from_time_s: float
    """From the event's `time`, which is when FFmpeg had the whole frame."""
    first_event_s: float
    """The longest from a new camera's first keyframe."""
    service_cores: float
    rig_cores: float
    pss_mb: float

    @property
    def is_carried(self):
        return self.delivered >= MIN_DELIVERED and self.p99_s <= MAX_P99_S

    def __str__(self):
        return (
            f"{self.cameras:3} cameras: {self.delivered:6.1%} delivered"
            f" ({self.rates[0]:.1f} to {self.rates[1]:.1f} a second),"
            f" p99 {self.p99_s * 1000:4.0f} ms ({self.p99_from_time_s * 1000:3.0f} from `time`),"
            f" worst {self.worst_s * 1000:4.0f} ms,"
            f" first event {self.first_event_s:.2f} s, cores {self.service_cores:.2f}"
            f" + rig {self.rig_cores:.2f}, PSS {self.pss_mb:.0f} MB"
        )


def pictures_at(height, video, count):
    with av.open(str(video)) as container:
        frames = islice(container.decode(video=0), count)
        return [
            one.to_ndarray(width=height * 16 // 9, height=height, format="rgb24") for one in frames
        ]


def variant(model, number, folder):
    """The same network with other weights: a few are off by one step, in every layer."""
    graph, random = onnx.load_from_string(model.onnx), np.random.default_rng(number)
    for tensor in graph.graph.initializer:
        weights = onnx.numpy_helper.to_array(tensor).copy()
        if weights.ndim == 4:
            step = 1 if weights.dtype.kind in "iu" else 1e-3
            places = random.integers(0, weights.size, 4)
            weights.flat[places] -= np.sign(weights.flat[places]) * step
            tensor.CopyFrom(onnx.numpy_helper.from_array(weights, tensor.name))
    replace(model, onnx=graph.SerializeToString()).save(path := folder / f"camera-{number}")
    return path


def sent_moments(events, player):
    """A connection's frame 0 is a keyframe, and the rig knows when it sent those."""
    frames = np.array([event.frame for event in events])
    assert (np.diff(frames) > 0).all(), "a camera reconnected"
    offsets_s = frames / CAMERA_FPS
    arrived_s = np.array([event.time.timestamp() for event in events])
    # `time` may be a little early, as it takes off an estimate of the wait in the socket.
    earliest_s = np.percentile(arrived_s - offsets_s, 10) + 0.1
    return player.keyframe_after(earliest_s) - player.clip.gop / CAMERA_FPS + offsets_s


def measure(service, server, players, models, seconds, file=None):
    names = [f"camera-{number}" for number in range(len(models))]
    with service.client() as client, recording(client) as got:
        for number, (name, model) in enumerate(zip(names, models, strict=True)):
            client.add_stream(name, server.url(number % PUBLISHERS), model=model)
            time.sleep(0.1)
        if file:
            client.add_stream("file", file, model=models[0])
        time.sleep(SETTLING_S)
        groups = service.family(), [psutil.Process(), psutil.Process(server.process.pid)]
        before_s, started_s = [cpu_s(group) for group in groups], time.time()
        time.sleep(seconds)
        cores = [(cpu_s(group) - s) / seconds for group, s in zip(groups, before_s, strict=True)]
        time.sleep(2)
        memory = pss(service.process)
        client.remove_stream(*names, *["file"] * bool(file))
    if file:
        in_time = [started_s <= one < started_s + seconds for one in got.received_s["file"]]
        print(f"    the file ran at {sum(in_time) / seconds:.0f} frames a second")
    counts, delays_s, from_time_s, firsts_s = [], [], [], []
    for number, name in enumerate(names):
        sent_s = sent_moments(got.detections[name], players[number % PUBLISHERS])
        delay_s = got.received_s[name] - sent_s
        counted = (sent_s >= started_s) & (sent_s < started_s + seconds)
        counts.append(counted.sum())
        delays_s += list(delay_s[counted])
        times_s = np.array([event.time.timestamp() for event in got.detections[name]])
        from_time_s += list((got.received_s[name] - times_s)[counted])
        firsts_s.append(got.received_s[name][0] - sent_s[0] + got.detections[name][0].pts_s)
    for player in players:
        player.check_rate()
    rates = min(counts) / seconds, max(counts) / seconds
    delays = (
        np.percentile(delays_s, 99),
        max(delays_s),
        np.percentile(from_time_s, 99),
        max(firsts_s),
    )
    return Round(
        len(names), mean(map(int, counts)) / FPS / seconds, rates, *delays, *cores, memory / 1e6
    )


def bare_camera_ms(clip, model, folder):
    """CPU a second of one camera: all frames decoded, and those that are due scaled and run."""
    (video := folder / "clip.nut").write_bytes(clip.content)
    decoding = mean(on_every_core(bare_decoding_ms, video))
    costs = on_every_core(bare_costs_ms, video, model, CLIP_FRAMES)
    scaled, engine = map(mean, zip(*costs, strict=True))
    print(f"Bare CPU ms: decoding {decoding:.2f}, with scaling {scaled:.2f}, engine {engine:.2f}")
    return (CAMERA_FPS - FPS) * decoding + FPS * (scaled + engine)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path, help="an MP4 file")
    parser.add_argument("model", type=Path)
    parser.add_argument("--seconds", type=int, default=30, help="of each round")
    parser.add_argument("--cameras", type=int, nargs="*", help="just these rounds")
    parser.add_argument("--own-weights", action="store_true", help="with --cameras")
    parser.add_argument("--no-snapshot", action="store_true")
    options = parser.parse_args()
    gc.disable()  # walking the recorded events would hold up the rig and the subscriber
    pictures = pictures_at(360, options.video, CLIP_FRAMES)
    clip = encode(pictures[: len(pictures) // CAMERA_FPS * CAMERA_FPS])
    del pictures
    rate = len(clip.content) * 8e-6 * CAMERA_FPS / clip.frames
    print(f"{options.video.name} at 640×360, {CAMERA_FPS} fps and {rate:.1f} Mb/s, on {cpu_name()}")

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        allowed = os.cpu_count() * 1000 / bare_camera_ms(clip, options.model, folder)
        print(f"The bare costs allow {allowed:.1f} cameras on all cores")
        server = stack.enter_context(rtsp_server(folder))
        players = [
            stack.enter_context(server.publish(number, clip, delay_s=number / PUBLISHERS))
            for number in range(PUBLISHERS)
        ]
        (config := folder / "config.yaml").write_text(
            f"defaults: {{snapshot: {not options.no_snapshot}}}"
        )
        service = stack.enter_context(Service(folder, "--device", "cpu", "--config", config))
        shared, own = Model.load(options.model), []

        def attempt(count, *, own_weights=False, file=None):
            while own_weights and len(own) < count:
                own.append(variant(shared, len(own), folder))
            with service.client() as client:
                paths = own[:count] if own_weights else [options.model]
                names = [client.add_model(path).name for path in paths]
            models = names if own_weights else names * count
            result = measure(service, server, players, models, options.seconds, file)
            print(f"  {result}", flush=True)
            return result

        if options.cameras:
            for count in options.cameras:
                attempt(count, own_weights=options.own_weights)
            return
        carried = {}
        for title, own_weights in (("One model", False), ("A model for each camera", True)):
            print(title)
            count, step, carried[title] = math.ceil(allowed / 3), math.ceil(allowed / 40), None
            while (result := attempt(count, own_weights=own_weights)).is_carried:
                carried[title], count = result, count + step
            while not carried[title]:
                count = max(1, count - step)
                result = attempt(count, own_weights=own_weights)
                carried[title] = result if result.is_carried or count == 1 else None
            most, share = carried[title].cameras, 1 - carried[title].rig_cores / os.cpu_count()
            print(
                f"  It carries {most}: {most / allowed / share:.0%} of what the bare costs allow"
                f" with the rig's CPU apart (target ≥ 60%), {most / allowed:.0%} without"
            )
        most = carried["One model"].cameras
        print("Twice the load (target: the worst lag under 1 s)")
        attempt(2 * most)
        print("Half the load, beside a file")
        attempt(most // 2, file=repeat(options.video, folder / "long.mp4", 60))


if __name__ == "__main__":
    main()
