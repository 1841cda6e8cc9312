"""Training's speed beside a plain loop, and its memory on a set ten times the size.

python -m benchmarks.training FOLDER, a Pascal VOC set such as BCCD
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

import psutil
import torch

from benchmarks.plain_training import plain_steps
from benchmarks.processes import TINYWATCH, cpu_name
from tinywatch.model.labels.loading import Request
from tinywatch.model.recipe import Recipe, choose_crop, choose_spec
from tinywatch.model.training import MIN_BATCH, Trainer, reuse_memory
from tinywatch.pipeline.footage import load_labelled, open_pictures

ROUNDS = 3
TIMING_S = 3
WAYS = "plain, from files", "plain, from memory", "whole pictures", "crops, the default"


def rate(steps, batch_size):
    started_s, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - started_s) < TIMING_S:
        next(steps)
        count += batch_size
    return count / seconds


def speed(way, spec, samples):
    """Pictures or crops a second, and the share of the time that goes before the network."""
    if way.startswith("plain"):
        steps = plain_steps(spec, samples, MIN_BATCH["cpu"], "memory" in way)
        next(steps)
        return statistics.median(rate(steps, MIN_BATCH["cpu"]) for _ in range(ROUNDS)), None
    reuse_memory()
    crop = choose_crop(spec, [one.truth for one in samples]) if "crop" in way else spec.input_size
    with open_pictures(samples, spec.input_size) as (data, _):
        trainer = Trainer(Recipe(spec, crop), data, torch.device("cpu"))
        steps, prepare, preparing_s = trainer.steps(), trainer.next_batch, []
        for _ in range(len(data) // trainer.batch_size + 1):
            next(steps)

        def timed():
            started_s, batch = time.perf_counter(), prepare()
            preparing_s.append(time.perf_counter() - started_s)
            return batch

        trainer.next_batch, started_s = timed, time.perf_counter()
        rates = [rate(steps, trainer.batch_size) for _ in range(ROUNDS)]
        return statistics.median(rates), sum(preparing_s) / (time.perf_counter() - started_s)


def peak_mb(folder, copies, scratch):
    """Of every process of the command, while it sees each picture of so many copies of the set."""
    for number in range(copies):
        for part in "Annotations", "JPEGImages":
            shutil.copytree(folder / part, scratch / f"{copies}/{number}" / part)
    command = TINYWATCH, "train", scratch / f"{copies}", "--out", scratch / f"model{copies}"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process, peak = psutil.Popen([*command, "--epochs", f"{4 / copies}"], **quiet), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            family = process, *process.children(recursive=True)
            peak = max(peak, sum(one.memory_full_info().pss for one in family))
        time.sleep(0.5)
    assert process.returncode == 0
    return peak / 1e6


def main():
    folder = Path(sys.argv[1])
    labelled = load_labelled(Request(folder))
    samples = labelled.splits["train"]
    spec = choose_spec(samples, labelled.classes)
    print(f"{cpu_name()}, {torch.get_num_threads()} threads, {spec.input_size}")
    rates = []
    for way in WAYS:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            each_s, share = process.submit(speed, way, spec, samples).result()
        rates.append(each_s)
        ratios = " and ".join(f"{each_s / plain:.1f}" for plain in rates[:2])
        more = f", {ratios} × the plain ones; {share:.0%} before the network" if share else ""
        print(f"{way:20}{each_s:5.0f} a second{more}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        once, tenfold = (peak_mb(folder, copies, Path(scratch)) for copies in (1, 10))
    print(
        f"Peak memory {once:.0f} MB; on ten times the set {tenfold:.0f} MB, {tenfold / once:.2f} ×"
    )


if __name__ == "__main__":
    main()
