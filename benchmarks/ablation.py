"""What mining, fitted anchors, the fast network and int8 each do, over three seeds.

python -m benchmarks.ablation VIDEO [--seconds N]: PETS 2009 S2.L1, with its labels beside it.
Each run has one core for the same time.
"""

import argparse
import os
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

from benchmarks.processes import cpu_name
from tinywatch.model.dataset import spread
from tinywatch.model.decoding import Query
from tinywatch.model.engine import load_engine
from tinywatch.model.export import to_float_model, to_int8_model
from tinywatch.model.labels.loading import Request
from tinywatch.model.layout import TEXTBOOK
from tinywatch.model.metrics import SCORING, measure
from tinywatch.model.recipe import Recipe, choose_spec
from tinywatch.model.training import Trainer, reuse_memory
from tinywatch.pipeline.footage import load_labelled, open_pictures

SEEDS = range(3)
CHANGES = {
    "default": {},
    "no mining": {},
    "textbook anchors": {"fitted": False},
    "textbook network": {"arch": TEXTBOOK},
}


def trained(video, change, seed, seconds):
    torch.set_num_threads(1)
    reuse_memory()
    labelled = load_labelled(Request(video, frames=slice(0, 560)))
    samples = labelled.splits["train"]
    spec = choose_spec(samples, labelled.classes, **CHANGES[change])
    recipe = Recipe.of(spec, samples, seconds=seconds, seed=seed, mining=change != "no mining")
    with open_pictures(samples, spec.input_size) as (data, _):
        trainer = Trainer(recipe, data, torch.device("cpu"))
        *_, last = trainer.steps()
        exact = to_float_model(spec, trainer.trained())
        models = {
            change: to_int8_model(exact, [data.pictures[n] for n in spread(range(len(data)), 32)])
        }
    return models | ({"float32": exact} if change == "default" else {}), last.epochs


def scored(model, samples):
    """AP50, AP and the engine's CPU milliseconds a frame."""
    engine = load_engine(model)
    with open_pictures(samples, model.spec.input_size) as (data, _):
        pictures = [data.pictures[index] for index in range(len(data))]
    found = engine.detect(pictures, SCORING)
    started_s = time.process_time()
    for start in range(0, len(pictures), 16):
        engine.detect(pictures[start : start + 16], Query())
    each_ms = (time.process_time() - started_s) / len(pictures) * 1000
    measures = measure(found, data.truths, [one.size for one in samples], 1)
    return measures.ap50, measures.ap, each_ms


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("--seconds", type=float, default=90)
    options = parser.parse_args()
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), get_context("spawn")) as processes:
        runs = [
            processes.submit(trained, options.video, change, seed, options.seconds)
            for seed, change in product(SEEDS, CHANGES)
        ]
    later = load_labelled(Request(options.video, frames=slice(600, None))).samples
    rows = defaultdict(list)
    for models, epochs in (run.result() for run in runs):
        for name, model in models.items():
            rows[name].append((*scored(model, later), epochs))
    print(f"{cpu_name()}, {options.seconds:g} s on one core; mean and standard deviation")
    print(f"{'':18}{'AP50':>15}{'AP':>15}{'ms a frame':>12}{'epochs':>8}")
    for name, table in rows.items():
        mean, deviation = np.mean(table, axis=0), np.std(table, axis=0, ddof=1)
        aps = "".join(f"{mean[n]:7.3f} ± {deviation[n]:.3f}" for n in (0, 1))
        print(f"{name:18}{aps}{mean[2]:12.2f}{mean[3]:8.1f}")


if __name__ == "__main__":
    main()
