"""The whole product in one go, on a drawn street or on the user's own footage."""

import sys
from itertools import count
from pathlib import Path

from tinywatch.app.detect import Showing, show_job
from tinywatch.app.street import CLASSES, write_street
from tinywatch.app.train import show_result, training_progress
from tinywatch.model.errors import UsageError
from tinywatch.model.reference import open_model
from tinywatch.workers import detect, train

CAMERAS = ("north", "east", "south", "west")
CAMERA_FRAMES = 250
TRAINING_FRAMES = 600
TRAINING_FPS = 2  # far apart, so that few frames show many people and cars


def run_demo(parent: Path, video: str | None, model: str | None, minutes: float) -> int:
    """Leaves its results in a new, numbered folder under `parent`. Returns the exit status."""
    if model and not video:
        raise UsageError("name the footage or camera that the model is for")
    if video:
        open_model(model or None)
    folder = next(path for number in count(1) if not (path := parent / f"{number}").exists())
    folder.mkdir(parents=True)
    sources: list[str | Path] = [video] if video else [*_draw_cameras(folder)]
    model_path = (model or None) if video else _train(folder, minutes)
    out = folder / "events.jsonl"
    starting = detect(*sources, model=model_path, out=out, annotate=folder / "annotated.mp4")
    return show_job(starting, Showing(out))


def _draw_cameras(folder: Path) -> list[Path]:
    print("Drawing a street", file=sys.stderr)
    cameras = [folder / f"{name}.mp4" for name in CAMERAS]
    for seed, camera in enumerate(cameras, 1):
        write_street(camera, seed, CAMERA_FRAMES)
    return cameras


def _train(folder: Path, minutes: float) -> Path:
    video, model = folder / "training.mp4", folder / "street"
    labels = write_street(video, 0, TRAINING_FRAMES, TRAINING_FPS)
    with training_progress() as on_step:
        trained = train(
            video, labels=labels, out=model, classes=CLASSES, minutes=minutes, on_step=on_step
        )
    show_result(trained, model)
    return model
