"""`train`: checks the request, reads the data set, runs the Ray Train job and scores its model."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tinywatch.model.adapters.vision_names import BUILDERS, builder_of
from tinywatch.model.dataset import Sample, spread
from tinywatch.model.errors import UsageError
from tinywatch.model.framed import as_tiles, cropped
from tinywatch.model.framing import Framing
from tinywatch.model.layout import FAST
from tinywatch.model.outcome import Step
from tinywatch.model.recipe import Recipe, choose_spec, choose_vision_spec
from tinywatch.model.reference import open_model
from tinywatch.model.saved import MAX_MODEL_MB, AnyModel, Foreign, Model
from tinywatch.model.spec import Spec
from tinywatch.pipeline.footage import load_labelled, open_pictures
from tinywatch.pipeline.scoring import to_mine
from tinywatch.pipeline.scratch import scratch_folder
from tinywatch.pipeline.sources import PathLike
from tinywatch.workers.cluster import ray_cluster
from tinywatch.workers.data_options import (
    TINY_MODEL_MB,
    check_length,
    check_model_file,
    check_network,
    check_report,
    data_request,
    outside_notes,
    training_samples,
)
from tinywatch.workers.options import check_device, check_new
from tinywatch.workers.storage import RunFolder
from tinywatch.workers.train_board import Job
from tinywatch.workers.train_result import Trained, finish
from tinywatch.workers.train_run import check_run, claimed, settings_of

log = logging.getLogger(__name__)

DEFAULT_MINUTES = 4.0
ANCHORS = ("fitted", "textbook")
MAX_VALIDATION = 500
MAX_FRAME_BYTES = 4 << 30  # on a worker's disk; of longer videos, evenly spaced frames are taken
FINISHING_S = 15.0  # kept back for export, quantization and shutdown
FINISHING_S_PER_PICTURE = 0.03  # and for scoring
FINISHING_S_PER_TILE = 0.01  # past the first
STORE_BYTES = 256 << 20
STORE_BYTES_PER_PICTURE = 1 << 10


def train(
    data: PathLike,
    *,
    out: PathLike,
    labels: PathLike | None = None,
    format: str | None = None,
    frames: slice | None = None,
    classes: Sequence[str] = (),
    region: str | Sequence[float] | None = None,
    tiles: str | Sequence[int] | None = None,
    arch: str | None = None,
    anchors: str = "fitted",
    size: tuple[int, int] | None = None,
    init: PathLike | None = None,
    minutes: float | None = None,
    epochs: float | None = None,
    seed: int = 0,
    workers: int = 1,
    storage: PathLike | None = None,
    report: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    ray: str | None = None,
    device: str = "auto",
    on_step: Callable[[Step], None] = lambda _: None,
) -> Trained:
    """Trains on labelled data. Writes the model to `out`, and a report beside it or to `report`.

    `minutes` covers the whole call, unless that leaves less than half of it for training.
    Raises UsageError for wrong arguments or unusable data, and TinywatchError if the job fails.
    """
    called_s, out = time.monotonic(), Path(out)
    check_length(minutes, epochs, seed, workers)
    check_device(device)
    if anchors not in ANCHORS:
        raise UsageError(f"--anchors is {' or '.join(ANCHORS)}, not {anchors!r}")
    earlier = None if init is None else open_model(init)
    arch = _choose_arch(arch, earlier)
    framing = (earlier.framing if earlier else Framing()).changed(region, tiles)
    input_size = check_network(arch, size, others=BUILDERS)
    folder, report = RunFolder.of(out, storage), Path(report or f"{out}.html")
    _check_outputs(out, report, folder, resume, overwrite)
    check_model_file(out, MAX_MODEL_MB if arch in BUILDERS else TINY_MODEL_MB)

    request = data_request(data, labels, format, frames, classes, seed)
    labelled = load_labelled(replace(request, likely_classes=earlier.classes if earlier else ()))
    outside = outside_notes(labelled.samples, framing.region)
    labelled = replace(labelled, notes=[*labelled.notes, *outside])
    for note in labelled.notes:
        log.info("%s", note)
    samples = training_samples(labelled, framing.region)
    seen = as_tiles(samples, framing.tiles)
    spec: Spec
    if arch in BUILDERS:
        spec = choose_vision_spec(seen, labelled.classes, arch, input_size)
    else:
        spec = choose_spec(
            seen,
            labelled.classes,
            arch,
            fitted=anchors == "fitted",
            size=input_size,
            earlier=earlier.spec if isinstance(earlier, Model) else None,
            reframed=earlier is not None and earlier.framing != framing,
        )
    seconds = math.inf if epochs else (minutes or DEFAULT_MINUTES) * 60
    recipe = Recipe.of(
        spec, seen, seconds=seconds, epochs=epochs or math.inf, seed=seed, framing=framing
    )
    most_frames = MAX_FRAME_BYTES // (3 * math.prod(recipe.canvas))
    samples = _thinned(samples, most_frames * workers)
    if workers > len(samples) // 2:
        raise UsageError(f"{len(samples)} training pictures are too few for {workers} workers")
    validation = spread(labelled.splits["val"], min(MAX_VALIDATION, most_frames))
    validation = cropped(validation, framing.region)
    scoring_s = FINISHING_S_PER_PICTURE + FINISHING_S_PER_TILE * (framing.tile_count - 1)
    finishing_s = FINISHING_S + scoring_s * len(validation)
    job = Job(recipe, samples, earlier, folder, called_s, finishing_s)
    settings = settings_of(job, labelled.splits["train"])

    # Read first, so that a video that is damaged or too short is refused before any training.
    with (
        open_pictures([*validation, *to_mine(samples)], recipe.canvas) as shown,
        scratch_folder() as scratch,
        claimed(folder, settings, resume, overwrite),
    ):
        models_bytes = 3 * (MAX_MODEL_MB << 20) * (arch in BUILDERS)
        store_bytes = STORE_BYTES + STORE_BYTES_PER_PICTURE * len(samples) + models_bytes
        with ray_cluster(ray, scratch, store_bytes):
            from tinywatch.workers.train_job import run  # these import Ray, so after its settings
            from tinywatch.workers.train_nodes import check_nodes, place_workers

            places = place_workers(workers, device, shared=storage is not None, joined=bool(ray))
            if storage is not None:
                check_nodes(places, sorted({sample.path for sample in samples}), folder)
            fitted = run(job, places, scratch, on_step)
        return finish(job, fitted, labelled, shown, Path(data), out, report)


def _choose_arch(arch: str | None, earlier: AnyModel | None) -> str:
    arch = arch and (builder_of(arch) or arch)
    if isinstance(earlier, Foreign) and earlier.library != "torchvision":
        raise UsageError(f"--init is a {earlier.arch}, which tinywatch runs and does not train")
    if earlier and arch not in (None, earlier.arch):
        raise UsageError(f"--init keeps its model's network, which is {earlier.arch}")
    return earlier.arch if earlier else arch or FAST


def _check_outputs(
    out: Path, report: Path, folder: RunFolder, resume: bool, overwrite: bool
) -> None:
    check_run(folder, resume, overwrite)
    # A run that is resumed was allowed to replace the model when it started.
    check_new(out, overwrite=overwrite or resume)
    if out.exists():
        open_model(out)  # --overwrite replaces a model, and never a video or its labels
    if report.resolve() == out.resolve():
        raise UsageError("--report and --out name the same file")
    check_report(report)


def _thinned(samples: list[Sample], most_frames: int) -> list[Sample]:
    frames = [sample for sample in samples if sample.frame is not None]
    if len(frames) > most_frames:
        log.info("Of %d frames, %d evenly spaced ones are trained on", len(frames), most_frames)
    return [one for one in samples if one.frame is None] + spread(frames, most_frames)
