"""Showing a training job."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tinywatch.app.progress import Meter
from tinywatch.model.outcome import Step
from tinywatch.workers.training import Trained


@contextmanager
def training_progress() -> Iterator[Callable[[Step], None]]:
    started = False

    def show(step: Step) -> None:
        nonlocal started
        if not started:
            meter.start_from(step.done)
            started = True
        if step.done == 1:
            meter.update(1, "exporting and scoring")
        elif meter.is_due:
            meter.update(step.done, f"epoch {step.epochs:.1f}, loss {step.loss:.2f}")

    with Meter("Training") as meter:
        yield show


def show_result(trained: Trained, out: Path, *, as_json: bool = False) -> None:
    spec, scores = trained.model.spec, trained.scores
    if as_json:
        result = {
            "model": str(out),
            "arch": spec.arch,
            "classes": spec.classes,
            "input_size": spec.input_size,
            "training_frames": _ends(trained.training_frames),
            "held_out_frames": _ends(trained.held_out_frames),
            "epochs": round(trained.epochs, 2),
            "device": trained.device,
            "ap50_float32": scores.float32,
            "ap50_int8": scores.int8,
            "cpu_precision": trained.model.onnx_precision,
        }
        print(json.dumps(result))
        return
    ap50 = "no labelled boxes there, so no score"
    if scores.float32 is not None:
        ap50 = f"AP50 {scores.float32:.3f} in float32, {scores.int8:.3f} in int8"
    width, height = spec.input_size
    print(f"Model     {out}: {spec.arch} at {width}×{height}, for {', '.join(spec.classes)}")
    effort = f"{trained.epochs:.0f} epochs on {trained.device}"
    print(f"Trained   {_span(trained.training_frames)}, {effort}")
    print(f"Held out  {_span(trained.held_out_frames)}: {ap50}")
    print(f"On a CPU  it runs in {trained.model.onnx_precision}", flush=True)


def _ends(frames: Sequence[int]) -> tuple[int, int]:
    return frames[0], frames[-1]


def _span(frames: Sequence[int]) -> str:
    span = f"frames {frames[0]} to {frames[-1]}"
    return span if len(frames) == frames[-1] - frames[0] + 1 else f"{len(frames)} of {span}"
