"""`learn` on six scenes without their labels, each scored on frames that it was never shown.

    python -m benchmarks.learning DATA [NAME...]

The teacher's answers on those frames take long, so they are kept in build/teacher.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.processes import TINYWATCH, cpu_name
from tinywatch.model.dataset import Truth, spread
from tinywatch.model.decoding import Detections
from tinywatch.model.engine import load_engine
from tinywatch.model.labels.loading import Request
from tinywatch.model.metrics import SCORING, ap50
from tinywatch.model.reference import open_model
from tinywatch.model.report import figure
from tinywatch.pipeline.footage import load_labelled
from tinywatch.pipeline.frames import Scaler
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.video import Video

KEPT = Path("build/teacher")
MOST_UNLABELLED = 48
# The class, the frames that are learned from, and those that are scored.
SCENES = {
    "scenes/pets09-s2l1": ("person", 560, range(600, 795)),
    "scenes/tud-stadtmitte": ("person", 134, range(134, 179)),
    "scenes/tud-campus": ("person", 53, range(53, 71)),
    "video/one-by-one-person-detection": ("person", 1045, range(1045, 1394)),
    "video/car-detection": ("car", 282, range(282, 377)),
    "video/bottle-detection": ("bottle", 891, range(891, 1189)),
}


def run_over(model, name, video, frames):
    """The boxes of one class in each frame, and the CPU seconds that a frame takes."""
    engine, scaler, found, took_s = load_engine(model), Scaler(), [], 0.0
    with Video(Source.parse(video)) as opened:
        for frame in (one for one in opened.frames() if one.index in frames):
            picture = scaler.picture(frame, model.input_size or frame.size)
            started_s = time.process_time()
            (one,) = engine.detect([picture], SCORING)
            took_s += time.process_time() - started_s
            rows = one.class_ids == model.classes.index(name)
            found.append(np.column_stack([one.boxes_xyxy[rows], one.scores[rows]]).tolist())
    return found, took_s / len(found)


def teachers_answers(teacher, name, video, frames):
    if not (path := KEPT / f"{video.stem}.json").exists():
        KEPT.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(run_over(teacher, name, video, frames)))
    return json.loads(path.read_text())[0]


def as_detections(found):
    tables = (np.reshape(np.float32(rows), (-1, 5)) for rows in found)
    return [Detections(one[:, :4], one[:, 4], np.zeros(len(one), int)) for one in tables]


def scored_frames(video, later):
    return list(later) if video.with_suffix(".gt.txt").exists() else spread(later, MOST_UNLABELLED)


def measure(teacher, video, name, stop, later, folder):
    frames, out = scored_frames(video, later), folder / video.stem
    taught = as_detections(teachers_answers(teacher, name, video, frames))
    command = [TINYWATCH, "learn", video, "--frames", f"0:{stop}", "--classes", name, "--out", out]
    started_s = time.monotonic()
    result = subprocess.run(
        [*command, "--export", f"{out}-labels", "--json"], stdout=subprocess.PIPE, text=True
    )
    minutes = (time.monotonic() - started_s) / 60
    assert result.returncode in (0, 3)
    learned = json.loads(result.stdout)
    row = {"minutes": round(minutes, 1), "gate": learned["passed"], "problems": learned["problems"]}
    if not learned["model"]:
        return row
    student = open_model(learned["model"])
    found, student_s = run_over(student, name, video, frames)
    _, teacher_s = run_over(teacher, name, video, frames[:3])
    sure = [one.boxes_xyxy[one.scores >= teacher.min_scores[0]] for one in taught]
    truths = [Truth(boxes, np.ones(len(boxes), int)) for boxes in sure]
    row |= {
        "network": f"{student.arch}, {student.onnx_precision}",
        "agreement in the gate": figure(learned["classes"][0]["agreement"]),
        "against the teacher": figure(ap50(as_detections(found), truths, 1)),
        "CPU ms, student and teacher": f"{student_s * 1000:.2f}, {teacher_s * 1000:.0f}",
    }
    if video.with_suffix(".gt.txt").exists():
        labelled = load_labelled(Request(video, None, None, slice(later.start, later.stop), ()))
        truths = [one.truth for one in sorted(labelled.samples, key=lambda one: one.frame)]
        scores = (figure(ap50(one, truths, 1)) for one in (as_detections(found), taught))
        row["against labels, student and teacher"] = ", ".join(scores)
    return row


def main(data, *names):
    torch.set_num_threads(1)
    teacher = open_model()
    folder = Path(tempfile.mkdtemp(prefix="learning-"))
    print(f"{cpu_name()}. Models, labels and reports are kept in {folder}")
    for scene, settings in SCENES.items():
        if not names or any(name in scene for name in names):
            row = measure(teacher, Path(data, f"{scene}.mp4"), *settings, folder)
            print(scene, json.dumps(row, indent=2), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
