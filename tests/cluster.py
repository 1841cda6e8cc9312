"""Three machines that run the systemd units' commands, with Redis and cameras on the switch."""

import shutil
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import count

import pytest

from tests import deployed
from tests.command import wait_until
from tests.media import repeat, write_video
from tests.rig.clip import encode
from tests.rig.network import HUB, Machine, can_make_machines, private_network
from tests.rig.rtsp import rtsp_server
from tests.service import recording
from tests.toy import rectangles
from tinywatch.pipeline import Client
from tinywatch.pipeline.store import Store, StoreError

FRAMES = 1800


@contextmanager
def switch(folder, toy_file):
    """Yields a client, all events as they come, a camera's URL and a file."""
    if not can_make_machines():
        pytest.skip("machines of their own need root and iproute2")
    pictures = rectangles(50, seed=3).pictures
    file = repeat(write_video(folder / "once.mp4", pictures), folder / "file.mp4", FRAMES // 50)
    url = deployed.systemd_environment()["TINYWATCH_REDIS"]

    def answers():
        with suppress(StoreError):
            return Store(url).check()

    with private_network(), deployed.composed_redis(folder), rtsp_server(folder, host=HUB) as rtsp:
        wait_until(answers, 10)
        with (
            rtsp.publish("scene", encode(pictures)),
            Client(url) as client,
            recording(client) as got,
        ):
            client.add_model(toy_file)
            yield client, got, rtsp.url("scene"), file


class Cluster:
    def __init__(self, machines, client, got):
        self.machines = machines
        self.client = client
        self.got = got
        self.env = deployed.systemd_environment() | {"TINYWATCH_DEVICE": "cpu"}
        self.env |= {"TINYWATCH_CPUS": "1", "TINYWATCH_GPUS": "1"}
        self.cameras = [f"camera-{number}" for number in range(3)]
        self.numbers = count()

    def start(self, machine, unit):
        return machine.start(deployed.systemd_command(unit, self.env), self.env, f"{unit}.log")

    def start_node(self, machine):
        self.start(machine, "tinywatch-head" if machine is self.machines[0] else "tinywatch-node")

    def run(self, *arguments):
        return self.machines[-1].run(["tinywatch", *arguments], self.env)

    def await_whole(self):
        """Until each machine has a stream worker and a detector, and all cameras give events."""

        def is_whole():
            nodes = self.client.status(streams=False).nodes
            return sum((one.workers, one.detectors) == (1, 1) for one in nodes) == 3

        wait_until(is_whole, 120)
        for name in self.cameras:
            self.got.next_detections(name)

    def on(self, machine):
        return [one.name for one in self.client.streams() if one.node == machine.address]

    def back_after_s(self, names, struck_s):
        """Until the last of these cameras has published from a new connection."""
        delays_s = []
        for name in set(names) & set(self.cameras):
            online = self.got.next_change(name, "stream.online", struck_s, 120)
            self.got.next_detections(name)
            pairs = zip(self.got.detections[name], self.got.received_s[name], strict=False)
            since_s = online.time.timestamp() - 0.2
            first_s = min(at_s for one, at_s in pairs if one.time.timestamp() >= since_s)
            delays_s.append(first_s - struck_s)
        return max(delays_s)

    def spread(self, machine):
        """Makes sure that it has a camera."""
        while not set(self.on(machine)) & set(self.cameras):
            self.cameras.append(name := f"camera-{len(self.cameras)}")
            self.client.add_stream(name, self.camera_url, model="toy")
            self.got.next_detections(name)
            wait_until(lambda name=name: self.client.stream(name).node)

    def start_files(self, machine):
        """One that every machine has, on this one, and one that only this machine has."""
        number, names = next(self.numbers), []
        for kind in "shared", "private":
            path = f"{kind}-{number}.mp4"
            shutil.copy(self.file, machine.media / path)
            self.client.add_stream(name := f"{kind}-{number}", f"/media/{path}", model="toy")
            names.append(name)
        wait_until(lambda: all(self.got.detections[name] for name in names))
        for other in set(self.machines) - {machine}:
            shutil.copy(self.file, other.media / f"shared-{number}.mp4")
        return names


@contextmanager
def cluster(folder, toy_file):
    with switch(folder, toy_file) as (client, got, camera_url, file), ExitStack() as stack:
        machines = [stack.enter_context(Machine(folder, n, folder.parent)) for n in (11, 12, 13)]
        made = Cluster(machines, client, got)
        made.camera_url, made.file = camera_url, file
        for machine in machines:
            made.start_node(machine)
        made.start(machines[0], "tinywatch")
        cameras, made.cameras = made.cameras, []
        made.await_whole()
        made.start(machines[2], "tinywatch")
        for name in cameras:
            client.add_stream(name, camera_url, model="toy")
        made.cameras = cameras
        made.await_whole()
        wait_until(lambda: "stands by" in machines[2].said("tinywatch.log"))
        time.sleep(1)
        yield made
