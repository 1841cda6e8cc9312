"""What `--lazy` misses and delays on real footage, played as cameras beside ones that are not lazy.

python -m benchmarks.lazy VIDEO MODEL [VIDEO MODEL ...]
"""

import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import av
import numpy as np

from benchmarks.footage import kept_clip, pictures_at
from benchmarks.processes import cpu_name
from tests.rig.rtsp import rtsp_server
from tests.service import Service, recording
from tinywatch.pipeline.watch.track import iou

KEYFRAMES_EVERY_S = 1, 2
RATES_MBPS = None, 1
SAME_IOU = 0.3
WITHIN_S = 3.0
LEAD_S = 4  # both cameras are connected before the first frame


def clips_of(video):
    with av.open(str(video)) as container:
        track = container.streams.video[0]
        fps, frames = round(track.average_rate), track.frames
    for every_s, rate in product(KEYFRAMES_EVERY_S, RATES_MBPS):
        gop = every_s * fps
        pictures = pictures_at(360, video, frames // gop * gop)
        clip = kept_clip(f"{video.stem}-whole", pictures, fps=fps, gop=gop, rate_mbps=rate)
        yield f"{video.stem}-{every_s}s-{'grainy' if rate else 'clean'}", clip


def delays_s(plain, appeared, lazily):
    """For each `object.appeared`: how much later the lazy camera's own for that object came.

    None if it has none. Each of the lazy camera's events counts once.
    """
    unused = list(lazily)
    for event in appeared:
        path = [
            (one.time, box.box)
            for one in plain
            for box in (*one.detections, *one.faint)
            if box.track == event.track
        ]

        def is_same(own, event=event, path=path):
            _, there = min((abs(moment - own.time), box) for moment, box in path)
            soon = abs(own.time - event.time).total_seconds() <= WITHIN_S
            return soon and own.label == event.label and iou(own.box, there) >= SAME_IOU

        if own := next(filter(is_same, unused), None):
            unused.remove(own)
        yield own and max(0.0, (own.time - event.time).total_seconds())


def describe(title, delays, own):
    kept = [one for one in delays if one is not None]
    late = f"delay, s: mean {np.mean(kept):.2f}, worst {max(kept):.2f}" if kept else ""
    return f"{title:48}kept {len(kept):3} of {len(delays):3} (it told of {own:3}); {late}"


def main(*arguments):
    print(cpu_name())
    pairs = zip(map(Path, arguments[::2]), arguments[1::2], strict=True)
    cameras = {name: (clip, model) for video, model in pairs for name, clip in clips_of(video)}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(rtsp_server(folder))
        service = stack.enter_context(Service(folder, "--device", "cpu"))
        client = stack.enter_context(service.client())
        got, ends_s = stack.enter_context(recording(client)), {}
        for name, (clip, model) in cameras.items():
            player = stack.enter_context(server.publish(name, clip, started_s=time.time() + LEAD_S))
            ends_s[name] = player.started_s + clip.frames / clip.fps
            for stream, lazy in (name, False), (f"{name}-lazy", True):
                client.add_stream(stream, server.url(name), model=model, lazy=lazy, snapshot=False)
            time.sleep(0.13)
        time.sleep(max(ends_s.values()) + WITHIN_S - time.time())
        infos = {one.name: one for one in client.streams()}

    def appeared(stream, end_s):
        changes = (one for one in got.changes[stream] if one.time.timestamp() < end_s)
        return [one for one in changes if one.type == "object.appeared"]

    all_delays, all_own = [], 0
    for name, end_s in ends_s.items():
        plain, lazy = infos[name], infos[f"{name}-lazy"]
        lazily = appeared(lazy.name, end_s + WITHIN_S)
        delays, own = (
            [*delays_s(got.detections[name], appeared(name, end_s), lazily)],
            len(appeared(lazy.name, end_s)),
        )
        all_delays, all_own = all_delays + delays, all_own + own
        print(describe(name, delays, own), f"carried {lazy.carried / lazy.published:.0%},", end="")
        costs = (one.reading_s + one.detecting_s for one in (lazy, plain))
        print(f" CPU {np.divide(*costs):.0%}, dropped {plain.dropped} and {lazy.dropped}")
    print(describe("All (target: 99% kept)", all_delays, all_own))


if __name__ == "__main__":
    main(*sys.argv[1:])
