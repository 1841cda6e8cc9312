"""What the pipeline is held against: the bare costs, and the textbook's way."""

import multiprocessing
import os
import time
from itertools import islice

import av
from av.video.reformatter import VideoReformatter

from tinywatch.model.cpu_engine import open_session
from tinywatch.model.layout import TEXTBOOK
from tinywatch.model.saved import Model
from tinywatch.model.spec import ModelSpec

RUN_LENGTH = 32


def on_every_core(function, *args):
    """A baseline runs with all cores busy, as the pipeline does."""
    with multiprocessing.get_context("spawn").Pool(os.cpu_count()) as pool:
        return pool.starmap(function, [args] * os.cpu_count(), chunksize=1)


def _pictures(video, size):
    resizer, converter = VideoReformatter(), VideoReformatter()
    with av.open(str(video)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        for frame in container.decode(video=0):
            scaled = resizer.reformat(frame, *size, "yuv420p", interpolation="AREA", threads=1)
            yield converter.reformat(scaled, format="rgb24", threads=1).to_ndarray()


def bare_costs_ms(video, model_path, frames):
    """CPU a frame of decoding with scaling, and of the network alone, with no boxes made."""
    model = Model.load(model_path)
    session = open_session(model.onnx)
    started_s = time.process_time()
    count = sum(1 for _ in islice(_pictures(video, model.spec.input_size), frames))
    decoding_s = time.process_time() - started_s
    pictures = [one.copy() for one in islice(_pictures(video, model.spec.input_size), RUN_LENGTH)]
    started_s = time.process_time()
    for number in range(count):
        session.run(None, {"pictures": pictures[number % len(pictures)][None]})
    return decoding_s / count * 1000, (time.process_time() - started_s) / count * 1000


def bare_decoding_ms(video):
    """CPU a frame of decoding alone, which is all that a camera's frames that are not due need."""
    with av.open(str(video)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        started_s = time.process_time()
        count = sum(1 for _ in container.decode(video=0))
    return (time.process_time() - started_s) / count * 1000


def textbook_loop_ms(video, model_path, frames):
    """CPU a frame of the textbook network, untrained, in an eager loop at the same input size."""
    import torch

    from benchmarks.eager import eager_boxes
    from tinywatch.model.network import TinySSD

    torch.set_num_threads(1)
    ours = Model.load(model_path).spec
    spec = ModelSpec.of(TEXTBOOK, ours.classes, ours.input_size)
    network, anchors = TinySSD(spec).eval(), torch.from_numpy(spec.anchors_cxcywh())
    for count, picture in enumerate(islice(_pictures(video, spec.input_size), frames)):
        eager_boxes(network, anchors, torch.from_numpy(picture)[None])
        if count == 0:
            started_s = time.process_time()
    return (time.process_time() - started_s) / count * 1000
