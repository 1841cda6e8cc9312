"""Measuring a command together with every process that it starts."""

import platform
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

TINYWATCH = Path(sys.executable).with_name("tinywatch")
ISOLATED = ["unshare", "-n", "sh", "-c", 'ip link set lo up; exec "$@"', "sh"]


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


def spread(values, digits=2):
    """The median, and the range."""
    low, middle, high = (f"{one(values):.{digits}f}" for one in (min, median, max))
    return f"{middle} ({low} to {high})" if len(values) > 1 else middle


def pss(process):
    total = 0
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(process.pid)
        for member in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += member.memory_full_info().pss
    return total


def start_detect(arguments, model, stderr, prefix=()):
    command = [*prefix, TINYWATCH, "detect", *arguments, "--model", model, "--device", "cpu"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr)


def throughput(arguments, model, frames, prefix=()):
    """From the line that names the engine, before any file is open, to the last event."""
    launched_s = time.perf_counter()
    with start_detect(arguments, model, subprocess.PIPE, prefix) as process:
        assert process.stderr.readline().startswith(b"Detectors")
        process.send_signal(signal.SIGSTOP)
        root = psutil.Process(process.pid)
        members = [root, *root.children(recursive=True)]
        started_s, cpu_before_s = time.perf_counter(), cpu_s(members)
        process.send_signal(signal.SIGCONT)
        for count, _ in enumerate(process.stdout, 1):
            if count == 1:
                first_event_s = time.perf_counter() - launched_s
            if count == frames:
                process.send_signal(signal.SIGSTOP)  # or its workers would be gone when we look
                wall_s, used_s = time.perf_counter() - started_s, cpu_s(members) - cpu_before_s
                process.send_signal(signal.SIGCONT)
    assert (process.returncode, count) == (0, frames)
    return Throughput(first_event_s, used_s / frames * 1000, frames / wall_s)


def cpu_s(members):
    return sum(sum(member.cpu_times()[:4]) for member in members)


def peak_memory_mb(files, model):
    """The highest sum of PSS, sampled twice a second. A run of its own, as sampling costs CPU."""
    peak = 0
    with start_detect(files, model, subprocess.DEVNULL) as process:
        reader = threading.Thread(target=lambda: sum(1 for _ in process.stdout))
        reader.start()
        while reader.is_alive():
            peak = max(peak, pss(process))
            reader.join(0.5)
    assert process.returncode == 0
    return peak / 1e6
