"""Runs in a peer's own environment, and prints a line of JSON for each frame that it looks at.

python runner.py loop|roboflow|yolo JOB.json, or export JOB.json
"""

import json
import sys
import threading
import time
from itertools import count
from pathlib import Path

import cv2
import numpy as np

CAMERA_FPS, FPS = 25, 5
PRINTING = threading.Lock()


def tell(stream, frame, arrived_s, rows):
    line = json.dumps({"stream": stream, "frame": frame, "time": arrived_s, "rows": rows})
    with PRINTING:
        print(line, flush=True)


class TinySSD:
    """Our graph, with the boxes made the quick way: a threshold on the logits comes first."""

    def __init__(self, path, job):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = False
        self.session = onnxruntime.InferenceSession(path, options)
        self.anchors, self.job = np.load(job["anchors"]), job

    def __call__(self, picture):
        job, (height, width, _) = self.job, picture.shape
        small = cv2.cvtColor(cv2.resize(picture, job["size"]), cv2.COLOR_BGR2RGB)
        (logits,), (offsets,) = self.session.run(None, {"pictures": small[None]})
        margins = logits[:, 1] - logits[:, 0]
        rows = np.flatnonzero(margins > np.log(job["min_score"] / (1 - job["min_score"])))
        scores, anchors, offsets = (
            1 / (1 + np.exp(-margins[rows])),
            self.anchors[rows],
            offsets[rows],
        )
        centres = anchors[:, :2] + offsets[:, :2] * job["centre_scale"] * anchors[:, 2:]
        sides = anchors[:, 2:] * np.exp(offsets[:, 2:] * job["size_scale"])
        boxes = np.hstack([centres - sides / 2, sides]) * (width, height, width, height)
        kept = list(cv2.dnn.NMSBoxes(boxes, scores, 0, job["iou"]))
        boxes[:, 2:] += boxes[:, :2]
        return np.column_stack([boxes[kept], scores[kept]]).round(3).tolist()


def read_all(job, detectors):
    """A thread for each stream. Only frames that are due are converted."""

    def read(stream, source):
        capture = cv2.VideoCapture(source, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
        for frame in count():
            if not capture.grab():
                return
            if not job["live"] or frame % (CAMERA_FPS // FPS) == 0:
                tell(stream, frame, time.time(), detectors[stream](capture.retrieve()[1]))

    for stream in enumerate(job["sources"]):
        threading.Thread(target=read, args=stream).start()


def own_detectors(job):
    cv2.setNumThreads(1)
    by_path = {path: TinySSD(path, job) for path in set(job["models"])}
    return [by_path[path] for path in job["models"]]


def loop(job):
    read_all(job, own_detectors(job))


def roboflow(job):
    from inference import InferencePipeline
    from inference.core.interfaces.camera import video_source
    from inference.core.interfaces.stream.inference_pipeline import SinkMode

    detectors = own_detectors(job)
    live = {
        "max_fps": FPS,
        "batch_collection_timeout": 0.02,
        "decoding_buffer_size": 2,
        "source_buffer_filling_strategy": video_source.BufferFillingStrategy.DROP_OLDEST,
        "source_buffer_consumption_strategy": video_source.BufferConsumptionStrategy.LAZY,
    }

    def sink(rows, frame):
        if frame:
            tell(frame.source_id, frame.frame_id - 1, frame.frame_timestamp.timestamp(), rows)

    InferencePipeline.init_with_custom_logic(
        job["sources"],
        lambda frames: [detectors[one.source_id](one.image) for one in frames],
        sink,
        sink_mode=SinkMode.SEQUENTIAL,
        **(live if job["live"] else {}),
    ).start()


def yolo(job):
    from ultralytics import YOLO

    model, turn = YOLO(job["yolo"], task="detect"), threading.Lock()
    settings = {"verbose": False, "device": "cpu"} | job["settings"]

    def detect(picture):
        with turn:
            return model(picture, **settings)[0].boxes.data.tolist()

    if job["live"]:  # its own reader tells no frame's number
        detect(np.zeros((360, 640, 3), np.uint8))
        read_all(job, [detect] * len(job["sources"]))
        return
    for frame, result in enumerate(model(job["sources"][0], stream=True, **settings)):
        tell(0, frame, time.time(), result.boxes.data.tolist())


def export(job):
    """YOLO26n, untrained, as it is and in OpenVINO's int8 at each size."""
    from ultralytics import YOLO

    Path("images").mkdir(exist_ok=True)
    capture = cv2.VideoCapture(job["video"])
    for number in range(16):
        cv2.imwrite(f"images/{number}.jpg", capture.read()[1])
    data = {"path": str(Path.cwd()), "train": "images", "val": "images", "nc": 80}
    Path("data.yaml").write_text(json.dumps(data))
    YOLO("yolo26n.yaml").save("nano.pt")
    for name, size in job["sizes"].items():
        made = YOLO("nano.pt").export(format="openvino", int8=True, data="data.yaml", imgsz=size)
        Path(made).rename(name)


if __name__ == "__main__":
    globals()[sys.argv[1]](json.loads(Path(sys.argv[2]).read_text()))
