"""`tinywatch detect` with rules, on drawn traffic, with real Ray and Redis."""

import csv
import json
import os
import signal
from collections import Counter
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from tests.command import run, started, wait_until
from tests.media import repeat, write_video
from tests.scene import DAY, SIZE
from tests.toy import COLOURS
from tinywatch.model.errors import UsageError
from tinywatch.pipeline.reports.formats import FORMATS
from tinywatch.workers import detect

RULES = """
time_zone: Europe/Berlin
clip_before: 0.5s
clip_after: 0.5s
zones:
  bay: [[0.7, 0], [1, 0], [1, 1], [0.7, 1]]
lines:
  west: {points: [[0.3, 0], [0.3, 1]], cooldown: 1h}
  east: {points: [[0.6, 0], [0.6, 1]], clip: true}
"""
LAP = 40


def lap():
    """In four seconds, a red one goes right and a blue one left. Both are half-way at frame 12."""
    pictures = np.full((LAP, SIZE.height, SIZE.width, 3), DAY, np.uint8)
    for step, picture in enumerate(pictures[:25]):
        picture[16:56, 4 + 6 * step : 44 + 6 * step] = COLOURS[1]
        picture[88:128, 148 - 6 * step : 188 - 6 * step] = COLOURS[2]
    return [*pictures]


def table(path):
    with path.open() as file:
        return [*csv.DictReader(file)]


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(scope="module")
def footage(tmp_path_factory, toy_file):
    folder = tmp_path_factory.mktemp("traffic")
    (folder / "rules.yaml").write_text(RULES)
    once = write_video(folder / "lap.mp4", lap(), rate=10, qp="10")
    options = "--model", toy_file, "--config", folder / "rules.yaml"
    return SimpleNamespace(once=once, options=options)


def test_joined_recordings_count_as_one_camera_by_when_they_were_filmed(footage, tmp_path):
    """The first cut falls between the two lines. Then a minute is missing, and a file is broken."""
    (cam := tmp_path / "cam").mkdir()
    pictures = lap() * 4
    parts = {"c_101450": (0, 52), "b_101455": (52, 120), "a_101602": (120, 160)}
    for name, part in parts.items():
        write_video(
            cam / f"{name[0]}_20270102{name[1:]}.mp4", pictures[slice(*part)], rate=10, qp="10"
        )
    (cam / "d_20270102_101700.mp4").touch()
    outputs = "--counts", "counts.csv", "--every", "1m", "--evidence", "proof"
    arguments = "cam", "--join", "--start", "%Y%m%d_%H%M%S", *footage.options, *outputs
    result = run("detect", *arguments, cwd=tmp_path)
    assert result.returncode == 1
    assert "cam/d_20270102_101700.mp4: the file is empty" in result.stderr

    rows = [tuple(row.values())[1:] for row in table(tmp_path / "counts.csv")]
    for minute, count, seconds in ("14", 2, "10.0"), ("15", 0, "2.0"), ("16", 1, "4.0"):
        interval = f"2027-01-02T10:{minute}:00+01:00"
        assert (interval, "west", "left", "red", "0", seconds) in rows
        if minute != "15":  # the third lap straddles the minute
            assert sum(int(row[4]) for row in rows if row[:2] == (interval, "east")) >= 2 * count
    totals = Counter()
    for _, line, direction, label, count, _ in rows:
        totals[line, direction, label] += int(count)
    assert +totals == dict.fromkeys(
        [(line, "right", "red") for line in ("west", "east", "west>east")]
        + [(line, "left", "blue") for line in ("west", "east", "east>west")],
        4,
    )

    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert [one["frame"] for one in events if one["type"] == "detections"] == [*range(160)]
    kinds = Counter(one["type"] for one in events)
    assert kinds["object.appeared"] == kinds["object.left"] == kinds["zone.exited"] == 8
    (crossed,) = (one for one in events if one.get("rule") == "west")
    left, top, right, bottom = crossed["box"]
    with Image.open(tmp_path / "proof" / crossed["snapshot"]) as snapshot:
        assert snapshot.size == SIZE
        colour = snapshot.getpixel(((left + right) / 2, (top + bottom) / 2))
    assert colour == pytest.approx(COLOURS[1], abs=8)
    for one in (one for one in events if one.get("rule") == "east"):
        with av.open(str(tmp_path / "proof" / one["clip"])) as clip:
            assert 0.5 <= clip.duration / av.time_base <= 2.5
    named = {one.get(key) for one in events for key in ("snapshot", "clip")} - {None}
    assert {path.name for path in (tmp_path / "proof").iterdir()} == named


def test_an_interrupted_file_counts_nothing_twice(footage, redis_url, tmp_path):
    """First on a Redis that runs ahead of the files, and then on one that knows nothing."""
    laps, journal = 100, tmp_path / ".out.csv.jsonl"
    long = repeat(footage.once, tmp_path / "long.mp4", laps)
    outputs = "--out", "out.csv", "--counts", "counts.csv", "--events", "events.jsonl", "--resume"
    command = "detect", long, *footage.options, *outputs
    for stop, frames in (signal.SIGKILL, 500), (signal.SIGINT, 1500):
        with started(*command, "--redis", redis_url, cwd=tmp_path) as process:
            wait_until(lambda n=frames: journal.exists() and journal.read_bytes().count(b"\n") > n)
            os.killpg(process.pid, stop)
            assert process.wait() != 0
        kept = journal.read_bytes().splitlines(keepends=True)[: frames - frames % LAP + 13]
        journal.write_bytes(b"".join(kept)[:-9])
    assert run(*command, cwd=tmp_path).returncode == 0

    counts = [row for row in table(tmp_path / "counts.csv") if row["count"] != "0"]
    assert [(row["count"], row["seconds_observed"]) for row in counts] == [("100", "400.0")] * 6
    events = Counter((one["type"], one["rule"]) for one in lines_of(tmp_path / "events.jsonl"))
    assert events.pop(("line.crossed", "west")) == 1
    assert [*events.values()] == [2 * laps] * 5
    boxes = table(tmp_path / "out.csv")
    assert len({(row["frame"], row["x1"], row["y1"]) for row in boxes}) == len(boxes)
    assert {row["track"] for row in boxes} == {"", *map(str, range(1, 2 * laps + 1))}
    assert not [*tmp_path.glob(".*")]


def test_mot_and_coco_hold_the_boxes_for_other_tools(tmp_path):
    from tests.servers import event
    from tinywatch.pipeline import Detection

    boxes = [Detection(label="car", score=0.5, box=(1, 2, 4, 6.5), track=n) for n in (7, None)]
    events = [event(0), event(1).model_copy(update={"detections": boxes})]
    for name in "mot", "coco":
        with (tmp_path / name).open("wb") as file:
            writer = FORMATS[name](file, ["person", "car"])
            writer.write(events)
            writer.end()
    assert (tmp_path / "mot").read_text() == "2,7,1.0,2.0,3.0,4.5,0.5,-1,-1,-1\n"
    columns = events[1].columns(["person"])
    assert [columns[name].tolist() for name in ("class_id", "tracker_id")] == [[1, 1], [7, -1]]
    assert events[0].columns()["xyxy"].shape == (0, 4)
    coco = COCO(tmp_path / "coco")
    first, _ = coco.imgToAnns[2]
    assert (len(coco.imgs), coco.imgs[2]["frame"], first["bbox"]) == (2, 1, [1, 2, 3, 4.5])
    assert coco.cats[first["category_id"]]["name"] == "car"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"counts": "new.csv"}, "needs a --config"),
        ({"counts": "mine.csv"}, "exists"),
        ({"events": "mine.csv"}, "exists"),
        ({"out": "mine.csv", "resume": True}, "not part of an unfinished run"),
        ({"out": "x", "events": "x"}, "the same file"),
        ({"counts": "new.csv", "every": "7m"}, "divide a day"),
        ({"format": "xml"}, "jsonl, csv, mot, coco"),
        ({"format": "mot"}, "one sequence"),
        ({"start": "2027-01-02 10:15"}, "add --join"),
        ({"start": "yesterday"}, "a start is a time"),
        ({"evidence": "mine.csv"}, "a folder"),
        ({"config": {"lines": {"a": {"points": "0,0 1,1", "classes": "cat"}}}}, "no class 'cat'"),
    ],
)
def test_wrong_usage_names_its_cause_and_loses_nothing(
    options, cause, footage, toy_file, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.csv").write_text("precious")
    with (
        pytest.raises(UsageError, match=cause),
        detect(*[footage.once] * 2, model=toy_file, **options),
    ):
        pass
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"mine.csv": "precious"}
