"""Measuring a command together with every process that it starts."""

import platform
import re
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

TINYWATCH = Path(sys.executable).with_name("tinywatch")


@dataclass(frozen=True)
class Throughput:
    first_event_s: float
    cpu_ms_per_frame: float
    frames_per_s: float

    @property
    def busy_cores(self):
        return self.cpu_ms_per_frame * self.frames_per_s / 1000


def cpu_name():
    with suppress(OSError, TypeError):
        text = Path("/proc/cpuinfo").read_text()
        vectors = "AVX-512 VNNI" if "avx512_vnni" in text else "AVX2"
        return (
            f"{re.search(r'model name.*: (.*)', text)[1]} ({vectors}), {psutil.cpu_count()} cores"
        )
    return platform.machine()


def _total(process, measure):
    root, total = psutil.Process(process.pid), 0
    for member in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += measure(member)
    return total


def _detect(files, model):
    command = [TINYWATCH, "detect", *files, "--model", model, "--device", "cpu"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def throughput(files, model, frames):
    """Between a tenth and nine tenths of the events, which leaves start-up and shutdown apart."""
    first, last = frames // 10, frames - frames // 10
    marks = {}
    started_s = time.perf_counter()
    with _detect(files, model) as process:
        for count, _ in enumerate(process.stdout, 1):
            if count in (1, first, last):
                marks[count] = (
                    time.perf_counter(),
                    _total(process, lambda p: sum(p.cpu_times()[:4])),
                )
    assert (process.returncode, count) == (0, frames)
    wall_s, cpu_s = (end - start for start, end in zip(marks[first], marks[last], strict=True))
    measured = last - first
    return Throughput(marks[1][0] - started_s, cpu_s / measured * 1000, measured / wall_s)


def peak_memory_mb(files, model):
    """The highest sum of PSS, sampled twice a second. A run of its own, as sampling costs CPU."""
    peak = 0
    with _detect(files, model) as process:
        reader = threading.Thread(target=lambda: sum(1 for _ in process.stdout))
        reader.start()
        while reader.is_alive():
            peak = max(peak, _total(process, lambda member: member.memory_full_info().pss))
            reader.join(0.5)
    assert process.returncode == 0
    return peak / 1e6
