"""`tinywatch serve` in a home of its own, and a subscriber that keeps all that it gets."""

import os
import re
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress

import numpy as np
import psutil

from tests.api import caller
from tests.command import TINYWATCH, run, wait_until
from tinywatch.pipeline import Client, ObjectEvent
from tinywatch.pipeline.programs import home


class Service:
    def __init__(self, folder, *options, env=None):
        self.home = folder / "home"
        self.log = folder / "serve.log"
        self.options = options
        self.env = os.environ | {"TINYWATCH_HOME": str(self.home)} | (env or {})
        self.process = None
        self.home.mkdir(exist_ok=True)
        if not (self.home / "programs").exists():  # so that no test fetches Valkey anew
            (self.home / "programs").symlink_to(home() / "programs")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self.log.touch()
        starts = self.said().count("Serving")
        with self.log.open("a") as log:
            command = [TINYWATCH, "serve", *map(str, self.options)]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=self.env)
        wait_until(lambda: self.said().count("Serving") > starts or self.process.poll() is not None)
        assert self.process.poll() is None, self.said()

    def stop(self):
        self.process.terminate()
        try:
            assert self.process.wait(60) == 0, self.said()
        finally:
            self.kill()
        assert "Traceback" not in self.said()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def said(self):
        return self.log.read_text()

    @property
    def url(self):
        given = self.env.get("TINYWATCH_REDIS")
        return given or (self.home / "service" / "redis.url").read_text().strip()

    @property
    def dashboard(self):
        """The address that it printed last, with the token as a terminal would get it."""
        page = re.findall(r"^Dashboard: (\S*)", self.said(), re.MULTILINE)[-1]
        token = self.env.get("TINYWATCH_TOKEN") or (self.home / "service/token").read_text().strip()
        assert token not in self.said()
        return f"{page}#token={token}"

    def http(self):
        address, _, token = self.dashboard.partition("#token=")
        return caller(address, token)

    def client(self):
        return Client(self.url)

    def run(self, *args, **options):
        return run(*args, env=self.env, **options)

    def family(self):
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def named(self, part):
        """By their program, or by a module that their Python is told to import."""
        found = []
        for member in self.family():
            with suppress(psutil.Error):
                found += [member] * (part in " ".join(member.cmdline()[: 4 if "." in part else 1]))
        return found


class Recording:
    def __init__(self):
        self.detections = defaultdict(list)
        self.changes = defaultdict(list)
        self.received_s = defaultdict(list)
        """When each of `detections` came."""

    def states(self, stream):
        """Its changes of state, without the events of objects."""
        return [one for one in self.changes[stream] if not isinstance(one, ObjectEvent)]

    def next_change(self, stream, kind, after_s, timeout_s=40):
        def found():
            changes = self.changes[stream]
            return [one for one in changes if one.type == kind and one.time.timestamp() >= after_s]

        return wait_until(found, timeout_s)[0]

    def next_detections(self, stream, count=1, timeout_s=40):
        start = len(self.detections[stream])
        wait_until(lambda: len(self.detections[stream]) >= start + count, timeout_s)
        return self.detections[stream][start : start + count]


@contextmanager
def recording(client):
    kept, inbox = Recording(), client.subscribe(types="*")

    def keep():
        for event in inbox:
            if event.type == "detections":
                kept.received_s[event.stream].append(time.time())
                kept.detections[event.stream].append(event)
            else:
                kept.changes[event.stream].append(event)

    thread = threading.Thread(target=keep)
    thread.start()
    try:
        yield kept
    finally:
        inbox.close()
        thread.join()


def assert_none_missed(events):
    """Of a camera at 5 frames a second: one event for each fifth of a second."""
    assert [one.seq for one in events] == [*range(events[0].seq, events[-1].seq + 1)]
    assert set(np.diff([int((one.pts_s + 0.002) * 5) for one in events])) == {1}
