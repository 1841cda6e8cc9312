"""The peers, each in an environment of its own."""

import json
import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.cameras import variant
from tinywatch.model.boxes import CENTRE_SCALE, SIZE_SCALE
from tinywatch.model.saved import Model

HOME = Path("build/peers").absolute()
RUNNER = Path(__file__).with_name("runner.py")
DEFAULT_SIZE = 384, 640  # what Ultralytics makes of 16:9 at its default of 640
OURS = "tinywatch"
LOOP, ROBOFLOW = "OpenCV and ONNX Runtime loop", "Roboflow's pipeline"
YOLO, EXPORT, SMALL_EXPORT = "YOLO26n", "YOLO26n, OpenVINO int8", "The same, at our input size"
QUIET = {
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "0",
    "YOLO_CONFIG_DIR": str(HOME),
    "ORT_DISABLE_TELEMETRY": "1",
    "OFFLINE_MODE": "True",
    "METRICS_ENABLED": "False",
    "DISABLE_VERSION_CHECK": "True",
    # Roboflow then converts only the frames that are due.
    "ENABLE_FRAME_DROP_ON_VIDEO_FILE_RATE_LIMITING": "True",
    "OPENCV_FFMPEG_CAPTURE_OPTIONS": "rtsp_transport;tcp|analyzeduration;100000",
}


@dataclass(frozen=True)
class Peer:
    environment: str
    program: str
    job: dict = field(default_factory=dict)

    @property
    def has_our_weights(self):
        return self.program != "yolo"

    def command(self, folder, **job):
        (path := folder / "job.json").write_text(json.dumps(self.job | job, default=str))
        return [HOME / self.environment / "bin/python", "-P", RUNNER, self.program, path]


class Field:
    """Everyone who takes part, with the model in the form that each reads."""

    def __init__(self, model_path, video, folder):
        self.model_path, self.model, self.folder = model_path, Model.load(model_path), folder
        model, self._own = self.model, []
        assert len(model.classes) == 1, "the peers' decoding is written for one class"
        np.save(folder / "anchors.npy", model.spec.anchors_cxcywh())
        ours = {"anchors": folder / "anchors.npy", "size": model.input_size}
        ours |= {"min_score": model.min_scores[0], "iou": model.iou_threshold}
        ours |= {"centre_scale": CENTRE_SCALE, "size_scale": SIZE_SCALE}
        sizes = {EXPORT: DEFAULT_SIZE, SMALL_EXPORT: model.input_size[::-1]}
        exports = {
            title: HOME / "{}x{}_openvino_model".format(*one) for title, one in sizes.items()
        }
        if missing := {str(path): sizes[one] for one, path in exports.items() if not path.exists()}:
            command = Peer("ultralytics", "export").command(folder, video=video, sizes=missing)
            subprocess.run(command, cwd=HOME, env=os.environ | QUIET, check=True, stdout=2)
        self.peers = {
            LOOP: Peer("loop", "loop", ours),
            ROBOFLOW: Peer("roboflow", "roboflow", ours),
            YOLO: Peer("ultralytics", "yolo", {"yolo": HOME / "nano.pt", "settings": {}}),
        }
        for title, path in exports.items():
            job = {"yolo": path, "settings": {"imgsz": sizes[title]}}
            self.peers[title] = Peer("ultralytics", "yolo", job)

    def own_models(self, count):
        while len(self._own) < count:
            self._own.append(variant(self.model, len(self._own), self.folder))
        return self._own[:count]

    @contextmanager
    def started(self, title, sources, *, live=False):
        """Cameras each have weights of their own, and files share the model."""
        models = self.own_models(len(sources)) if live else [self.model_path] * len(sources)
        graphs = [self.folder / f"{path.name}.onnx" for path in models]
        for graph, path in zip(graphs, models, strict=True):
            if not graph.exists():
                graph.write_bytes(Model.load(path).onnx)
        command = self.peers[title].command(self.folder, sources=sources, models=graphs, live=live)
        with (HOME / "peer.log").open("w") as log:
            options = {"cwd": self.folder, "env": os.environ | QUIET, "stderr": log}
            with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as process:
                try:
                    yield process
                finally:
                    process.kill()
