"""How many live cameras the service carries, beside what the bare costs would allow.

python -m benchmarks.cameras VIDEO MODEL
"""

import argparse
import gc
import math
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np
import onnx
import psutil

from benchmarks.baselines import bare_costs_ms, bare_decoding_ms, on_every_core
from benchmarks.footage import CAMERA_FPS, as_file, camera_clip
from benchmarks.processes import cpu_name, cpu_s, pss
from tests.rig.rtsp import Server, rtsp_server
from tests.service import Service, recording
from tinywatch.model.saved import Model

FPS = 5
PUBLISHERS = 7  # cameras share them. Their frames and keyframes are spread out in time
SETTLING_S = 8
AUDITED_S = 60
MIN_DELIVERED, MAX_P99_S = 0.99, 0.25
FIRST_STEP, FINEST_STEP = 1.2, 1.06


class Rig(NamedTuple):
    server: Server
    players: list

    def url(self, camera):
        return self.server.url(camera % len(self.players), login="blank:")

    def player(self, camera):
        return self.players[camera % len(self.players)]


class Arrivals(NamedTuple):
    """Of one camera's events."""

    frames: np.ndarray
    read_s: np.ndarray
    """When the contender had the frame."""
    received_s: np.ndarray


class Window(NamedTuple):
    started_s: float
    seconds: float
    cores: float
    rig_cores: float
    pss_mb: float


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
    cores: float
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
            f" first event {self.first_event_s:.2f} s, cores {self.cores:.2f}"
            f" + rig {self.rig_cores:.2f}, PSS {self.pss_mb:.0f} MB"
        )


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


@contextmanager
def rig_of(clips, folder):
    """Cameras get the clips in turn."""
    with ExitStack() as stack:
        server = stack.enter_context(rtsp_server(folder))
        first_s = time.time() + 1  # one origin, as connecting takes each of them a while
        published = (
            server.publish(number, clip, started_s=first_s + number / PUBLISHERS)
            for number, clip in enumerate(clips * math.ceil(PUBLISHERS / len(clips)))
        )
        yield Rig(server, [*map(stack.enter_context, published)])


def sent_moments(arrivals, player):
    """A connection's frame 0 is a keyframe, and the rig knows when it sent those."""
    assert (np.diff(arrivals.frames) > 0).all(), "a camera reconnected"
    offsets_s = arrivals.frames / CAMERA_FPS
    # `time` may be a little early, as it takes off an estimate of the wait in the socket.
    earliest_s = np.percentile(arrivals.read_s - offsets_s, 10) + 0.1
    return player.keyframe_after(earliest_s) - player.clip.gop / CAMERA_FPS + offsets_s


def watch(process, rig, seconds):
    family = [process, *process.children(recursive=True)]
    groups = family, [psutil.Process(), psutil.Process(rig.server.process.pid)]
    before_s, started_s = [cpu_s(group) for group in groups], time.time()
    time.sleep(seconds)
    cores = [(cpu_s(group) - s) / seconds for group, s in zip(groups, before_s, strict=True)]
    time.sleep(1)  # for the last events
    return Window(started_s, seconds, *cores, pss(process) / 1e6)


def judge(cameras, rig, window):
    rates, delays_s, from_time_s, firsts_s = [], [], [], []
    for number, one in enumerate(cameras):
        sent_s = sent_moments(one, rig.player(number)) if len(one.frames) else one.frames
        counted = (sent_s >= window.started_s) & (sent_s < window.started_s + window.seconds)
        rates.append(counted.sum() / window.seconds)
        delays_s += list((one.received_s - sent_s)[counted])
        from_time_s += list((one.received_s - one.read_s)[counted])
        firsts_s += list((one.received_s - sent_s + one.frames / CAMERA_FPS)[:1])
    for player in rig.players:
        player.check_rate()
    delays_s, from_time_s = delays_s or [window.seconds], from_time_s or [window.seconds]
    delays = np.percentile(delays_s, 99), max(delays_s), np.percentile(from_time_s, 99)
    delivered, ends = np.minimum(rates, FPS).mean() / FPS, (min(rates), max(rates))
    return Round(len(cameras), delivered, ends, *delays, max(firsts_s), *window[2:])


def measure(service, rig, models, seconds, file=None, **settings):
    names = [f"camera-{number}" for number in range(len(models))]
    with service.client() as client, recording(client) as got:
        for number, (name, model) in enumerate(zip(names, models, strict=True)):
            client.add_stream(name, rig.url(number), model=model, **settings)
            time.sleep(0.1)
        if file:
            client.add_stream("file", file, model=models[0])
        time.sleep(SETTLING_S)
        window = watch(psutil.Process(service.process.pid), rig, seconds)
        client.remove_stream(*names, *["file"] * bool(file))
    if file:
        in_time = [0 <= one - window.started_s < seconds for one in got.received_s["file"]]
        print(f"    the file ran at {sum(in_time) / seconds:.0f} frames a second")
    cameras = []
    for name in names:
        pairs = zip(got.detections[name], got.received_s[name], strict=True)
        rows = [(one.frame, one.time.timestamp(), at_s) for one, at_s in pairs if not one.audit]
        cameras.append(Arrivals(*np.array(rows).T))
    return judge(cameras, rig, window)


def bare_camera_ms(clip, model, folder):
    """CPU a second of one camera: all frames decoded, and those that are due scaled and run."""
    (video := folder / "clip.nut").write_bytes(clip.content)
    decoding = mean(on_every_core(bare_decoding_ms, video))
    costs = on_every_core(bare_costs_ms, video, model, clip.frames)
    scaled, engine = map(mean, zip(*costs, strict=True))
    return (CAMERA_FPS - FPS) * decoding + FPS * (scaled + engine)


def report_most(run, count, allowed):
    """Searches for the most cameras that `run` carries, from `count` on, and returns them."""
    best, too_many = None, math.inf
    while count and count < too_many:
        print(f"  {(result := run(count))}", flush=True)
        best, too_many = (result, too_many) if result.is_carried else (best, count)
        if not best:
            count = math.floor(
                count / FIRST_STEP**2 if result.delivered < 0.9 else count / FIRST_STEP
            )
        elif too_many == math.inf:
            count = math.ceil(count * FIRST_STEP)
        else:
            close = too_many <= max(best.cameras + 1, best.cameras * FINEST_STEP + 1)
            count = 0 if close else (best.cameras + too_many) // 2
    most, share = (best.cameras, 1 - best.rig_cores / psutil.cpu_count()) if best else (0, 1)
    print(
        f"  It carries {most}: {most / allowed / share:.0%} of what the bare costs allow"
        f" with the rig's CPU apart, {most / allowed:.0%} without"
    )
    return most


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path, help="an MP4 file")
    parser.add_argument("model", type=Path)
    parser.add_argument("--seconds", type=int, default=15, help="of each round")
    options = parser.parse_args()
    gc.disable()  # walking the recorded events would hold up the rig and the subscriber
    clip = camera_clip(options.video, 360)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        allowed = psutil.cpu_count() * 1000 / bare_camera_ms(clip, options.model, folder)
        print(f"{options.video.name} at 360p, on {cpu_name()}. The bare costs allow {allowed:.1f}")
        rig = stack.enter_context(rig_of([clip], folder))
        service = stack.enter_context(Service(folder, "--device", "cpu"))
        client, model = stack.enter_context(service.client()), Model.load(options.model)
        shared = client.add_model(options.model).name

        def run(count, file=None):
            return measure(service, rig, [shared] * count, options.seconds, file)

        few, many = run(4), run(24)
        print(f"MB for each added camera (target ≤ 8): {(many.pss_mb - few.pss_mb) / 20:.1f}")
        own = [client.add_model(variant(model, number, folder)).name for number in range(24)]
        each = measure(service, rig, own, options.seconds)
        print(f"MB for each added model: {(each.pss_mb - many.pss_mb) / 24:.1f}")
        print("With the defaults, which make snapshots")
        most = report_most(run, math.ceil(allowed / 2), allowed)
        print(f"Twice the load (target: the worst lag under 1 s)\n  {run(2 * most)}")
        print("Half the load, beside a file")
        print(f"  {run(most // 2, as_file(clip, folder / 'long.mp4', 30_000))}")
        for learn in False, True:
            result = measure(
                service, rig, [shared] * 8, AUDITED_S, learn=learn, classes=model.classes
            )
            print(f"{'With' if learn else 'Without'} audits\n  {result}")


if __name__ == "__main__":
    main()
