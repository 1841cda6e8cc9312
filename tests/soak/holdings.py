"""What the service holds on to, over time: in each process, and on disk."""

import os
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from tests.soak.background import Background
from tests.soak.work import CAMERAS

EVERY_S = 5
WARM_UP_S = 120
JUDGED_FROM_S = 480
KINDS = ["StreamWorkerActor", "DetectorActor", "workers.control", "tinywatch serve", "gcs_server"]
KINDS += ["raylet/raylet"]
VITAL = {*KINDS}
KINDS += ["-server", "dashboard/agent", "runtime_env", "dashboard", "monitor"]
LEEWAY = {"memory_mb": 10, "threads": 4, "descriptors": 8}
MOVES = {"memory_mb": 0, "threads": len(CAMERAS), "descriptors": len(CAMERAS)}
"""What a stream worker gains when it gets back the streams that ran apart."""
TOTAL_LEEWAY = {"memory_mb": 40, "threads": 10, "descriptors": 20}
REDIS_CAP_MB = 100
DISK_CAPS_MB = {"evidence": 2.5, "lessons": 5, "Redis": 200}
"""For each folder. Redis's journal grows to twice its data, and is then written anew."""
RAY_LEEWAY_MB = 0.25


class Held(NamedTuple):
    at_s: float
    memory_mb: float
    """Resident and its own: no file, and none of Ray's object store."""
    threads: int
    descriptors: int


class Trend(NamedTuple):
    """The medians of the first and the last third of a process's life, after its warm-up."""

    kind: str
    minutes: float
    early: Held
    late: Held


class Holdings(Background):
    def __init__(self, site):
        self.processes = defaultdict(list)
        self.disk_mb = defaultdict(list)
        self.totals = []
        self._site = site

    def trends(self):
        for (kind, _), all_ in self.processes.items():
            born_s, life_s = all_[0].at_s, all_[-1].at_s - all_[0].at_s
            if life_s >= JUDGED_FROM_S:
                warm = [one for one in all_ if one.at_s >= born_s + WARM_UP_S]
                yield Trend(kind, life_s / 60, *map(_typical, _thirds(warm)[::2]))

    def check(self):
        for name, cap_mb in DISK_CAPS_MB.items():
            if (most := max(self.disk_mb[name], default=0)) > cap_mb:
                yield f"{name} took {most:.1f} MB of disk, over its {cap_mb}"
        of_redis = (all_ for (kind, _), all_ in self.processes.items() if kind == "-server")
        if (most := max(one.memory_mb for all_ in of_redis for one in all_)) > REDIS_CAP_MB:
            yield f"Redis took {most:.0f} MB"

    def check_flat(self):
        """For a run whose last third is long, and ends no process but Redis."""
        trends = [one for one in self.trends() if one.kind != "-server"]
        for kind in VITAL - {one.kind for one in trends}:
            yield f"no {kind} lived long enough to be judged"
        for kind, _, early, late in trends:
            for what, leeway in LEEWAY.items():
                leeway += MOVES[what] * (kind == "StreamWorkerActor")
                yield from _growth(kind, what, getattr(early, what), getattr(late, what), leeway)
        early, _, late = _thirds(_thirds(self.totals)[2])
        for what, leeway in TOTAL_LEEWAY.items():  # the least, as rounds of learning come and go
            floors = (min(getattr(one, what) for one in part) for part in (early, late))
            yield from _growth("all processes", what, *floors, leeway)
        _, middle, late = map(max, _thirds(self.disk_mb["Ray"]))
        yield from _growth("Ray's folder", "MB", middle, late, RAY_LEEWAY_MB)

    def _run(self):
        while not self._stop.wait(EVERY_S):
            now_s, held = time.monotonic(), []
            for process in self._site.processes():
                with suppress(psutil.Error), process.oneshot():
                    line, memory = " ".join(process.cmdline()[:4]), process.memory_info()
                    kind = next((one for one in KINDS if one in line), "other")
                    own_mb = (memory.rss - memory.shared) / 1e6
                    held.append(Held(now_s, own_mb, process.num_threads(), process.num_fds()))
                    self.processes[kind, process].append(held[-1])
                    if kind == "-server":  # it has a cap of its own, and is often away
                        held.pop()
            self.totals.append(Held(now_s, *(sum(one[n] for one in held) for n in (1, 2, 3))))
            for name, folders in self._site.folders().items():
                self.disk_mb[name].append(max(map(_size_mb, folders)))


def _growth(who, what, before, after, leeway):
    if after > before + leeway:
        yield f"{who}: {what} went from {before:.1f} to {after:.1f}"


def _thirds(values):
    return [values[len(values) * n // 3 : len(values) * (n + 1) // 3] for n in range(3)]


def _typical(samples):
    return Held(*map(median, zip(*samples, strict=True)))


def _size_mb(folder):
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                size += Path(parent, name).lstat().st_size
    return size / 2**20
