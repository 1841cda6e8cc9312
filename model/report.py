"""The HTML report: one file, with no script and nothing loaded from elsewhere."""

import base64
import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image, ImageDraw

from tinywatch.model.arrays import Picture
from tinywatch.model.dataset import BACKGROUND, Sample
from tinywatch.model.evaluation import Evaluation, Mistake
from tinywatch.model.outcome import Loss
from tinywatch.model.userfile import write_whole

TEMPLATE = Path(__file__).with_name("report.html")
SIGNATURE = b'<meta name="generator" content="tinywatch">'
TILE_PX = 200
CONTEXT = 1.8  # a tile's side over the box's
MIN_CONTEXT_PX = 64
MISTAKE, LABELLED = "#ff3b30", "#30d158"


@dataclass(frozen=True)
class Report:
    title: str
    facts: dict[str, str]
    notes: Sequence[str]
    evaluation: Evaluation
    losses: Sequence[Loss] = ()
    negatives: Sequence[Mistake] = ()


def write_report(
    path: Path, report: Report, read: Callable[[list[Sample]], Iterable[tuple[int, Picture]]]
) -> None:
    """`read` gives each sample's index and its picture at full size."""
    scored = report.evaluation
    mistakes = [*scored.misses, *scored.false_alarms, *report.negatives]
    samples = list({id(one.sample): one.sample for one in mistakes}.values())
    tiles = {
        id(one): _tile(picture, one)
        for index, picture in read(samples)
        for one in mistakes
        if one.sample is samples[index]
    }
    pages = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    pages.filters["figure"] = figure
    pages.filters["tile"] = lambda mistake: tiles[id(mistake)]
    totals = [loss.classes + loss.boxes for loss in report.losses]
    # The first steps' loss would flatten the rest of the curve.
    top = float(np.ceil(np.percentile(totals, 97) * 1.1)) if totals else 0
    page = pages.from_string(TEMPLATE.read_text("utf-8")).render(report=report, top=max(top, 1))
    write_whole(path, page.encode(errors="replace"))


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return SIGNATURE in file.read(1024)


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _tile(picture: Picture, mistake: Mistake) -> str:
    """A JPEG in base64: the mistake among its surroundings, and the labelled boxes there."""
    box = np.reshape(mistake.box_xyxy, (2, 2))
    size = np.array(mistake.sample.size)
    side = round(min(max((box[1] - box[0]).max() * CONTEXT, MIN_CONTEXT_PX), size.max()))
    spare = size - side
    corner = (box.mean(axis=0) - side / 2).clip(
        np.minimum(spare / 2, 0), np.maximum(spare, spare / 2)
    )
    corner = corner.round()
    # Shrunk first: around a long, thin picture, the square would be far larger than the picture.
    step = max(1, side // (2 * TILE_PX))
    left, top, right, bottom = (np.r_[corner, corner + side] / step).round().tolist()
    image = Image.fromarray(picture).reduce(step).crop((left, top, right, bottom))
    image = image.resize((TILE_PX, TILE_PX))
    pen, truth = ImageDraw.Draw(image), mistake.sample.truth
    labelled = truth.boxes_xyxy[truth.labels > BACKGROUND].reshape(-1, 2, 2) * size
    for corners, colour, width in *((one, LABELLED, 1) for one in labelled), (box, MISTAKE, 2):
        placed = np.sort((corners - corner) * TILE_PX / side, axis=0).clip(-TILE_PX, 2 * TILE_PX)
        pen.rectangle(placed.ravel().tolist(), outline=colour, width=width)
    file = io.BytesIO()
    image.save(file, "JPEG", quality=85, subsampling=0)
    return base64.b64encode(file.getvalue()).decode()
