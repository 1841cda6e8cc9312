"""1080p H.264, decoded by NVDEC and detected, in several processes. `benchmarks.gpu` runs it."""

import multiprocessing
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np

from tinywatch.model.decoding import Query
from tinywatch.model.engine import load_engine
from tinywatch.model.saved import from_bytes
from tinywatch.pipeline.frames import Scaler
from tinywatch.pipeline.nvdec import Nvdec
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.video import Video

PROCESSES, STREAMS_EACH = 4, 4
FRAMES, BATCH = 1024, 32
LEAD_S = 60  # for all processes to be ready


def write_clip(path):
    sheet = np.random.default_rng(0).integers(0, 255, (68, 200, 3), np.uint8)
    sheet = sheet.repeat(16, 0).repeat(16, 1)[:1080]
    with av.open(str(path), "w") as container:
        track = container.add_stream("libx264", 25, {"preset": "veryfast", "b": "4M", "g": "50"})
        track.width, track.height = 1920, 1080
        for step in range(FRAMES):
            picture = np.ascontiguousarray(sheet[:, step : step + 1920])
            container.mux(track.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(track.encode(None))


def work(clip, content, start_s):
    """How it decoded, its frames, and when it began and ended."""
    nvdec, model = Nvdec(wanted=True), from_bytes(content)
    accel = nvdec.accel()
    engines = [load_engine(model, "cuda") for _ in range(STREAMS_EACH)]
    for engine in engines:  # a graph cannot be recorded while other threads use the GPU
        engine.detect(np.zeros((BATCH, *model.input_size[::-1], 3), np.uint8), Query())

    def play(engine):
        scaler, batch, count = Scaler(), [], 0
        with Video(Source.parse(clip), accel=accel) as video:
            for frame in video.frames():
                batch.append(scaler.picture(frame, model.input_size))
                if len(batch) == BATCH:
                    count, batch = count + len(engine.detect(batch, Query())), []
        return count

    time.sleep(max(0, start_s - time.time()))
    began_s = time.time()
    with ThreadPoolExecutor(STREAMS_EACH) as threads:
        return nvdec.finding, sum(threads.map(play, engines)), began_s, time.time()


def report(model):
    with tempfile.TemporaryDirectory() as folder:
        write_clip(clip := Path(folder, "clip.mp4"))
        jobs = [(clip, model.to_bytes(), time.time() + LEAD_S)] * PROCESSES
        with multiprocessing.get_context("spawn").Pool(PROCESSES) as pool:
            findings, frames, began_s, ended_s = zip(*pool.starmap(work, jobs, 1), strict=True)
    rate = sum(frames) / (max(ended_s) - min(began_s))
    print(f"1080p H.264, by {findings[0]} and {model.arch}: {rate:.0f} (target 3,000)")
