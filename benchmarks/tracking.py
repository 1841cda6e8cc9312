"""Tracks and counts on real footage, against people's labels and the trackers package.

python -m benchmarks.tracking DATA PYTHON, of an environment with trackers and trackeval

The general detector's boxes are made once, in half an hour on two cores, and kept in `build/`.
"""

import json
import random
import subprocess
import sys
from collections import Counter, defaultdict
from itertools import pairwise
from math import dist
from pathlib import Path

import numpy as np

from benchmarks.yolo import ISOLATED
from tests.traffic import MIDDLE, ROADS, Play, road, rules_of
from tinywatch.model.decoding import FAINT_FROM, Query
from tinywatch.model.engine import load_engine
from tinywatch.model.framing import WHOLE
from tinywatch.model.reference import open_model
from tinywatch.pipeline.frames import Scaler
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.timing import Sampler
from tinywatch.pipeline.video import Video
from tinywatch.pipeline.watch.layout import Layout, foot
from tinywatch.pipeline.watch.standing import MARGIN, Standing
from tinywatch.pipeline.watch.track import area

PETS, TUNED_ON = "pets09-s2l1", 400  # the tracker's constants were chosen on the frames before
SCENES = (PETS, TUNED_ON), ("tud-stadtmitte", 0), ("tud-campus", 0), (PETS, 0)
CACHE = Path("build/detections")
LINES = 100
VEHICLES = "car", "truck", "bus"


def detections(video, classes, fps=None, first=0):
    """The frames that are due, each with its rows from a score of 0.1."""
    if not (path := CACHE / f"{video.stem}.jsonl").exists():
        model, scaler, lines = open_model(None), Scaler(), []
        engine = load_engine(model)
        with Video(Source.parse(video)) as opened:
            for frame in opened.frames():
                (found,) = engine.detect([scaler.picture(frame, frame.size)], Query(0.1))
                boxes = (found.boxes_xyxy.astype(float) * [*frame.size, *frame.size]).round(1)
                labels = [model.classes[one] for one in found.class_ids]
                rows = [*zip(labels, found.scores.tolist(), boxes.tolist(), strict=True)]
                about = {"frame": frame.index, "pts_s": frame.pts_s, "size": frame.size}
                lines.append(json.dumps(about | {"boxes": rows}))
        CACHE.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(lines))
    sampler, frames = Sampler(fps), map(json.loads, path.read_text().splitlines())
    return [
        one | {"boxes": [row for row in one["boxes"] if row[0] in classes]}
        for one in frames
        if sampler.is_due(one["pts_s"]) and one["frame"] >= first
    ]


def labels(video, least_flag=1):
    truth = defaultdict(list)
    table = np.loadtxt(video.with_suffix(".gt.txt"), delimiter=",")
    for frame, number, left, top, width, height, flag in table[:, :7].tolist():
        truth[int(frame) - 1] += [(int(number), (left, top, left + width, top + height))] * (
            flag >= least_flag
        )
    return truth


def play(frames, min_score, settings=None):
    """What the watcher says, and each frame's tracked boxes."""
    played, tracked = Play(settings, size=frames[0]["size"]), []
    for frame in frames:
        rows = [row for row in frame["boxes"] if row[1] >= min_score * FAINT_FROM]
        sure = [row for row in rows if row[1] >= min_score]
        played.show(sure, rows[len(sure) :], pts_s=frame["pts_s"])
        tracked.append([(n, rows[place][2]) for place, n in played.tracks[-1].items() if n])
    return played.close(), tracked


def compare(data, python, min_score):
    cases = {}
    for scene, first in SCENES:
        video = data / "scenes" / f"{scene}.mp4"
        truth = labels(video)
        for fps in None, 5:
            frames = detections(video, ["person"], fps, first)
            cases[f"{scene} from {first}", fps or "all"] = {
                "frames": [one["boxes"] for one in frames],
                "fps": (len(frames) - 1) / (frames[-1]["pts_s"] - frames[0]["pts_s"]),
                "truth": [truth[one["frame"]] for one in frames],
                "ours": play(frames, min_score)[1],
                "min_score": min_score,
                "faint_from": min_score * FAINT_FROM,
            }
    command = [*ISOLATED, python, "-P", Path(__file__).with_name("tracking_peer.py")]
    printed = subprocess.check_output(command, input=json.dumps([*cases.values()]), text=True)
    print(
        "| Scene | fps | tinywatch | ByteTrack, its defaults | With our limits | Its ms a frame |"
    )
    for (scene, fps), result in zip(cases, json.loads(printed), strict=True):
        took_ms = result.pop("ms")
        cells = " | ".join(f"{hota:.3f} / {idf1:.3f}" for hota, idf1 in result.values())
        print(f"| {scene} | {fps} | {cells} | {took_ms:.2f} |")


def crossings_of(feet, line):
    """Every time that a step of a labelled track meets the line: no margin, no shared code."""

    def turn(a, b, c):
        return (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]) > 0

    return sum(
        turn(*line, start) != turn(*line, end)
        and turn(start, end, line[0]) != turn(start, end, line[1])
        for path in feet.values()
        for start, end in pairwise(path)
    )


def count_lines(data, min_score, first, seed=0):
    video, chance = data / "scenes" / f"{PETS}.mp4", random.Random(seed)
    (width, height), feet = detections(video, [])[0]["size"], defaultdict(list)
    truth = labels(video, least_flag=0)  # people off the road are flagged, and cross lines too
    truth = {frame: rows for frame, rows in truth.items() if frame >= first}
    for frame in sorted(truth):
        for number, (left, _, right, bottom) in truth[frame]:
            feet[number].append(((left + right) / 2 / width, bottom / height))
    lines = {}
    while len(lines) < LINES:
        ends = [(chance.random(), chance.random()) for _ in range(2)]
        if dist(*ends) > 0.2 and crossings_of(feet, ends):
            lines[f"line{len(lines)}"] = ends
    plain = Counter({name: crossings_of(feet, ends) for name, ends in lines.items()})
    by_rules = _counts_of_labelled(truth, rules_of({"lines": lines}), width, height)
    print(
        "| fps | Against | Ours | Labelled | Total | Summed error of each line | Lines within 5% |"
    )
    for fps in None, 5:
        played, _ = play(detections(video, ["person"], fps, first), min_score, {"lines": lines})
        ours = Counter(one.rule for one in played.crossings)
        for name, theirs in ("the same margin", by_rules), ("every touch", plain):
            errors = [abs(ours[one] - theirs[one]) for one in lines]
            near = sum(
                error <= 0.05 * theirs[one] for error, one in zip(errors, lines, strict=True)
            )
            total = theirs.total()
            print(
                f"| {fps or 'all'} | {name} | {ours.total()} | {total}"
                f" | {ours.total() / total - 1:+.1%}"
                f" | {sum(errors) / total:.1%} | {near} of {LINES} |"
            )


def _counts_of_labelled(truth, rules, width, height):
    """The labelled tracks, through the product's own rule for a crossing."""
    lines, standings, counts = Layout(rules, WHOLE, width / height).lines.values(), {}, Counter()
    for frame in sorted(truth):
        for number, pixels in truth[frame]:
            box = tuple(side / height for side in pixels)
            standing = standings.setdefault(number, Standing(foot(box)))
            for line in lines:
                along = standing.move(line.name, line.shape, foot(box), MARGIN * area(box) ** 0.5)
                counts[line.name] += along is not None
            standing.point = foot(box)
    return counts


def count_cars(data, min_score):
    for fps in None, 5:
        frames = detections(data / "video" / "car-detection.mp4", VEHICLES, fps)
        played, _ = play(frames, min_score, {"lines": {"across": [(0, 0.6), (1, 0.6)]}})
        crossed = [(round(one.pts_s, 1), one.direction) for one in played.of("line.crossed")]
        print(f"Cars at {fps or 'all'} fps: {len(played.of('object.appeared'))} appear; {crossed}")


def count_generated():
    print("| Road at 5 fps | Vehicles | Counted wrongly | Appeared |")
    for name, kind in ROADS.items():
        vehicles = wrong = appeared = 0
        for frames, truth in (road(seed, **kind) for seed in range(20)):
            played = Play(MIDDLE).run(frames)
            vehicles += truth.total()
            wrong += max((truth - played.counts()).total(), (played.counts() - truth).total())
            appeared += len(played.of("object.appeared"))
        print(f"| {name} | {vehicles} | {wrong} | {appeared} |")


def main(data, python):
    min_score = open_model(None).min_scores[0]
    compare(Path(data), python, min_score)
    for first in TUNED_ON, 0:
        print(f"Lines on PETS from frame {first}")
        count_lines(Path(data), min_score, first)
    count_cars(Path(data), min_score)
    count_generated()


if __name__ == "__main__":
    main(*sys.argv[1:])
