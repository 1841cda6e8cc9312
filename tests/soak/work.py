"""What the service is given to do: cameras with rules, one that learns, and file after file."""

import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import count

import numpy as np

from tests.command import wait_until
from tests.media import repeat, write_video
from tests.rig.clip import encode
from tests.rig.http import http_camera
from tests.rig.proxy import faulty_proxy
from tests.rig.rtsp import rtsp_server
from tests.scene import DAY, NIGHT, crossing
from tinywatch.model.saved import Model
from tinywatch.pipeline.cluster.places import SET_ASIDE
from tinywatch.pipeline.store import StoreError

FRAMES = 1000
PATIENCE_S = 240
LEFT_HALF = [[0, 0], [0.5, 0], [0.5, 1], [0, 1]]
RULES = {
    "zones": {"left": {"points": LEFT_HALF, "dwell": "1s"}},
    "lines": {"middle": [[0.5, 0], [0.5, 1]]},
}
FLAKY = ["flaky-h264", "flaky-hevc", "flaky-b-frames"]
SAMPLED = ["steady", "lazy", "flv", *FLAKY]
"""The cameras that give every fifth of their 25 frames a second."""
CAMERAS = [*SAMPLED, "mjpeg", "learner"]


class Camera:
    def __init__(self, rtsp, name, clip):
        self.clip = clip
        self._publish = lambda: rtsp.publish(name, clip, checked=False)
        self._power = ExitStack()

    def switch_on(self):
        self.player = self._power.enter_context(self._publish())

    def switch_off(self):
        self._power.close()


class Work:
    def __init__(self, site, client, record, folder):
        self.site = site
        self.client = client
        self.record = record
        self.folder = folder
        self.files = []
        self.set_aside = 0
        self.editing = threading.RLock()
        """Held while Redis may lose what it is told."""
        self.cameras, self.ways, self.urls = {}, {}, {}
        self.mjpeg = ExitStack()
        self._numbers = count()
        self._removed = set()

    def ask(self, call, *args, **settings):
        """As an operator would, who tries again while Redis is away or full."""

        def attempt():
            with suppress(StoreError), self.editing:
                return [call(*args, **settings)]

        return wait_until(attempt, PATIENCE_S)[0]

    def name(self, kind):
        return f"{kind}-{next(self._numbers)}"

    def start_file(self):
        self.files.append(name := self.name("file"))
        self.ask(self.client.add_stream, name, self.video, model="toy@1", **RULES)
        self.until(lambda: self.record.detections[name], f"{name} starts")

    def finish_file(self):
        name = self.files[-1]
        self.until(lambda: self.record.state(name) == "stream.finished", f"{name} finishes")

    def remove_files(self, receipts):
        """Those that every reader has had, but for the latest."""
        for name in set(self.files[:-1]) - self._removed:
            if not any(one.missing(self.record, [name]) for one in receipts if not one.streams):
                self.ask(self.client.remove_stream, name)
                self._removed.add(name)

    def await_events(self, *names):
        rounds = self.record.rounds
        self.until(lambda: self.record.rounds > rounds + 1, "Redis answers")
        counts = {name: len(self.record.detections[name]) for name in names}
        for name, before in counts.items():
            events = self.record.detections[name]
            self.until(lambda all_=events, n=before: len(all_) > n + 1, f"{name} gives events")

    def until(self, condition, what):
        """Meanwhile, it takes back the streams that are blamed for the crashes that we made."""
        deadline_s = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline_s, f"waited in vain until {what}"
            for name in *CAMERAS, *self.files[-1:]:
                if (state := self.record.states.get(name)) and state.cause == SET_ASIDE:
                    self.record.states.pop(name, None)
                    self.ask(self.client.update_stream, name)
                    self.set_aside += 1
            time.sleep(0.1)

    def switch_off(self):
        self.flv.no_video.set()
        self.mjpeg.close()
        for camera in self.cameras.values():
            camera.switch_off()


def _clip(floor=DAY, codec="h264", **options):
    pictures = crossing(600, floor, seed=floor[0], fps=75)  # each object stays for 6 s
    return encode(pictures, codec, numbers=False, **options)


@contextmanager
def working(site, client, record, folder, toy_file):
    work, day = Work(site, client, record, folder), _clip()
    pictures = crossing(200, fps=25)
    work.day, work.night = day, _clip(NIGHT)
    work.blank = encode([np.zeros_like(pictures[0])] * 25, numbers=False)
    still = encode(pictures[:75] + pictures[75:76] * 225, numbers=False)
    clips = {"flaky-hevc": _clip(codec="hevc"), "flaky-b-frames": _clip(b_frames=2), "lazy": still}
    work.original = repeat(write_video(folder / "once.mp4", pictures), folder / "file.mp4", 5)
    work.video = site.share(work.original)
    toy = Model.load(toy_file)
    replace(toy, min_scores=(0.35, 0.35)).save(folder / "stricter")
    for model in toy_file, folder / "stricter":
        work.ask(client.add_model, model, "toy")
    with ExitStack() as stack:
        work.rtsp = rtsp = stack.enter_context(rtsp_server(folder, host=site.host))
        halved = encode([np.ascontiguousarray(one[::2, ::2]) for one in pictures], numbers=False)
        work.flv = stack.enter_context(http_camera(day, halved, frames_each=200, host=site.host))
        jpegs = http_camera(encode(pictures[::5], "mjpeg", fps=5, numbers=False), host=site.host)
        work.urls |= {"flv": work.flv.url, "mjpeg": work.mjpeg.enter_context(jpegs).url}
        stack.callback(work.switch_off)
        for name in set(CAMERAS) - set(work.urls):
            work.cameras[name] = Camera(rtsp, name, clips.get(name, day))
            work.cameras[name].switch_on()
            if name in FLAKY:
                work.ways[name] = stack.enter_context(faulty_proxy(rtsp.port, site.host))
            work.urls[name] = rtsp.url(name, work.ways[name].port if name in FLAKY else None)
        for name in CAMERAS[:-1]:
            own = {"lazy": name == "lazy", "clip": name == "steady"}
            work.ask(client.add_stream, name, work.urls[name], model="toy", **RULES, **own)
        learning = {"learn": True, "teacher": "toy@1", "learn_minutes": 0.5}
        work.ask(client.add_stream, "learner", work.urls["learner"], **learning, **RULES)
        yield work
