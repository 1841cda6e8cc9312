"""The CUDA engine beside eager PyTorch, from uint8 in host memory to boxes in host memory.

Needs neither Ray nor Redis: `make gpu`. Both networks are trained briefly on drawn rectangles,
so that there are boxes to decode and suppress.
"""

import sys
import time
from functools import partial

import torch

from benchmarks.eager import eager_boxes
from tests.toy import rectangles
from tinywatch.model.dataset import box_sizes
from tinywatch.model.decoding import Query
from tinywatch.model.engine import load_engine
from tinywatch.model.layout import LAYOUTS, TEXTBOOK_SIZE
from tinywatch.model.network import weights_of
from tinywatch.model.recipe import Recipe
from tinywatch.model.saved import Model
from tinywatch.model.spec import ModelSpec
from tinywatch.model.training import fit

BATCH_SIZES = (1, 16, 64, 128)
TRAINING_S = 15
TIMING_S = 2


def frames_per_s(call, batch_size):
    for _ in range(3):
        call()
    calls, started_s = 0, time.perf_counter()
    while (seconds := time.perf_counter() - started_s) < TIMING_S:
        call()
        calls += 1
    return calls * batch_size / seconds


def main():
    if not torch.cuda.is_available():
        sys.exit("there is no CUDA device")
    data = rectangles(512, 0, TEXTBOOK_SIZE)
    unseen = rectangles(max(BATCH_SIZES), 1, TEXTBOOK_SIZE).pictures
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, 256×256, frames a second")
    print(f"{'network':14}{'batch':>6}{'engine':>9}{'eager':>9}{'ratio':>7}{'boxes a frame':>15}")
    for arch in LAYOUTS:
        spec = ModelSpec.of(arch, ("red", "blue"), TEXTBOOK_SIZE, box_sizes(data.truths))
        network = fit(Recipe(spec, TEXTBOOK_SIZE, TRAINING_S), data, torch.device("cuda"))
        engine = load_engine(Model(spec, weights_of(network), b"", "float32"), "cuda")
        network = network.to("cuda", memory_format=torch.contiguous_format)
        anchors = torch.from_numpy(spec.anchors_cxcywh()).cuda()
        for size in BATCH_SIZES:
            batch = unseen[:size]
            ours = frames_per_s(partial(engine.detect, list(batch), Query()), size)
            eager = frames_per_s(partial(eager_boxes, network, anchors, torch.tensor(batch)), size)
            boxes = sum(len(one.scores) for one in engine.detect(batch, Query())) / size
            print(f"{arch:14}{size:6}{ours:9.0f}{eager:9.0f}{ours / eager:7.1f}{boxes:15.1f}")


if __name__ == "__main__":
    main()
