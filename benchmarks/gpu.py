"""The CUDA engine beside eager PyTorch, from uint8 in host memory to boxes in host memory.

Needs neither Ray nor Redis: `make gpu`. Both networks are trained briefly on drawn rectangles,
so that there are boxes to decode and suppress.
"""

import importlib.util
import sys
import time
from functools import partial

import torch

from benchmarks.eager import eager_boxes
from tests.toy import rectangles
from tinywatch.model.dataset import box_sizes
from tinywatch.model.decoding import Query, finish
from tinywatch.model.engine import load_engine
from tinywatch.model.layout import FAST, TEXTBOOK, TEXTBOOK_SIZE
from tinywatch.model.network import weights_of
from tinywatch.model.recipe import Recipe
from tinywatch.model.saved import Model
from tinywatch.model.spec import ModelSpec
from tinywatch.model.training import fit

BATCH_SIZES = (1, 16, 64, 128)
TRAINING_S = 15
TIMING_S = 2
MODELS = 200
CHUNK = 50


def frames_per_s(call, batch_size):
    for _ in range(3):
        call()
    calls, started_s = 0, time.perf_counter()
    while (seconds := time.perf_counter() - started_s) < TIMING_S:
        call()
        calls += 1
    return calls * batch_size / seconds


def side_by_side(engines, pictures):
    """As a detector does with a chunk in which each picture has its own model."""
    for start in range(0, len(engines), CHUNK):
        pairs = zip(engines[start : start + CHUNK], pictures, strict=False)
        begun = [engine.begin([picture], Query()) for engine, picture in pairs]
        finish([part for wait in begun for part in wait()], Query())


def main():
    if not torch.cuda.is_available():
        sys.exit("there is no CUDA device")
    data = rectangles(512, 0, TEXTBOOK_SIZE)
    unseen = rectangles(max(BATCH_SIZES), 1, TEXTBOOK_SIZE).pictures
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, 256×256, frames a second")
    print(f"{'network':14}{'batch':>6}{'engine':>9}{'eager':>9}{'ratio':>7}{'boxes a frame':>15}")
    models = {}
    for arch in FAST, TEXTBOOK:
        spec = ModelSpec.of(arch, ("red", "blue"), TEXTBOOK_SIZE, box_sizes(data.truths))
        network = fit(Recipe(spec, TEXTBOOK_SIZE, TRAINING_S), data, torch.device("cuda"))
        models[arch] = Model(spec, weights_of(network), b"", "float32")
        engine = load_engine(models[arch], "cuda")
        network = network.to("cuda", memory_format=torch.contiguous_format)
        anchors = torch.from_numpy(spec.anchors_cxcywh()).cuda()
        for size in BATCH_SIZES:
            batch = unseen[:size]
            ours = frames_per_s(partial(engine.detect, list(batch), Query()), size)
            eager = frames_per_s(partial(eager_boxes, network, anchors, torch.tensor(batch)), size)
            boxes = sum(len(one.scores) for one in engine.detect(batch, Query())) / size
            print(f"{arch:14}{size:6}{ours:9.0f}{eager:9.0f}{ours / eager:7.1f}{boxes:15.1f}")
    print(f"Targets: 25,000 for {TEXTBOOK}, and 3 times eager")
    engines = [load_engine(models[FAST], "cuda") for _ in range(MODELS)]
    rate = frames_per_s(partial(side_by_side, engines, unseen), MODELS)
    print(f"{MODELS} separately loaded copies of {FAST}: {rate:.0f} (target 10,000)")
    if not importlib.util.find_spec("av"):
        sys.exit("1080p is unmeasured, as PyAV is not installed")
    from benchmarks.gpu_decoding import report

    report(models[FAST])


if __name__ == "__main__":
    main()
