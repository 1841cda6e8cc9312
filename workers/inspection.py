"""`study_anchors` and `export`, which need no Ray."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tinywatch.model.anchor_study import Coverage, coverage, draw_anchors
from tinywatch.model.bundle import bundled
from tinywatch.model.decoding import Query
from tinywatch.model.engine import load_engine
from tinywatch.model.errors import UsageError
from tinywatch.model.framed import as_tiles, cropped, nearest_tiles
from tinywatch.model.framing import Framing
from tinywatch.model.layout import FAST, Size
from tinywatch.model.recipe import choose_spec
from tinywatch.model.reference import open_model
from tinywatch.model.saved import AnyModel, Foreign, Model
from tinywatch.model.userfile import write_whole
from tinywatch.pipeline.footage import load_labelled, read_pictures
from tinywatch.pipeline.sources import PathLike
from tinywatch.workers.data_options import (
    check_network,
    data_request,
    training_samples,
)
from tinywatch.workers.options import check_new


@dataclass(frozen=True)
class AnchorStudy:
    input_size: Size
    fitted: Coverage
    textbook: Coverage
    notes: list[str]


def study_anchors(
    data: PathLike,
    *,
    labels: PathLike | None = None,
    format: str | None = None,
    frames: slice | None = None,
    classes: Sequence[str] = (),
    region: str | Sequence[float] | None = None,
    tiles: str | Sequence[int] | None = None,
    arch: str = FAST,
    size: tuple[int, int] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> AnchorStudy:
    """The anchors that `train` would fit, and the textbook's. Draws both into the PNG `out`."""
    input_size = check_network(arch, size)
    framing = Framing().changed(region, tiles)
    if out is not None:
        if Path(out).suffix.casefold() != ".png":
            raise UsageError(f"the picture is a PNG, so its name must end in .png: {out}")
        check_new(Path(out), overwrite=overwrite)
    labelled = load_labelled(data_request(data, labels, format, frames, classes))
    samples = training_samples(labelled, framing.region)
    seen = as_tiles(samples, framing.tiles)
    specs = {
        name: choose_spec(seen, labelled.classes, arch, fitted=name == "fitted", size=input_size)
        for name in ("fitted", "textbook")
    }
    if out is not None:
        richest = max(samples, key=lambda one: len(set(one.truth.labels[one.truth.labels > 0])))
        boxes = richest.truth.boxes_xyxy[richest.truth.labels > 0]
        (richest,) = cropped([richest], tuple(nearest_tiles(boxes, framing.tiles)[0].tolist()))
        ((_, picture),) = read_pictures([richest], None)
        write_whole(Path(out), draw_anchors(specs, picture, richest.truth))
    fitted, textbook = (coverage(spec, [one.truth for one in seen]) for spec in specs.values())
    return AnchorStudy(specs["fitted"].input_size, fitted, textbook, labelled.notes)


def export(
    model: PathLike | AnyModel,
    out: PathLike,
    *,
    iou: float | None = None,
    overwrite: bool = False,
) -> None:
    """Writes one ONNX file, with decoding, the model's minimum scores and NMS inside."""
    if Path(out).suffix.casefold() != ".onnx":
        raise UsageError(f"the exported file's name must end in .onnx: {out}")
    check_new(Path(out), overwrite=overwrite)
    Query(iou_threshold=iou)
    loaded = model if isinstance(model, Model | Foreign) else open_model(model)
    if isinstance(loaded, Foreign):
        raise UsageError(f"only a TinySSD is exported, and this is a {loaded.arch}")
    load_engine(loaded)  # a graph that does not run is not handed on
    write_whole(Path(out), bundled(loaded, iou))
