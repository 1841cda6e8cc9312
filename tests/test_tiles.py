"""Regions and tiles. The truth is boxes that were placed, and a detector that sees them all."""

import json
import pickle
import time
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image

from tests import sets
from tests.command import run
from tests.media import write_turned, write_video
from tests.rig.clip import encode
from tests.scene import crossing
from tests.service import Service, recording
from tests.toy import COLOURS, SIZE, write_set
from tests.yolo import write_yolo
from tinywatch.model.adapters.yolo import YoloEngine
from tinywatch.model.boxes import area, from_within, iou, shared_area, to_within
from tinywatch.model.dataset import Dataset, Sample, Truth, ignored_label
from tinywatch.model.decoding import MAX_DETECTIONS, Detections, Query
from tinywatch.model.engine import load_engine
from tinywatch.model.errors import UsageError
from tinywatch.model.framed import as_tiles, cropped
from tinywatch.model.framing import WHOLE, Framing, crop_px
from tinywatch.model.layout import Size
from tinywatch.model.learning.coco_export import write_coco
from tinywatch.model.learning.lesson import Box, Lesson, View, boxes_of, decode_jpeg
from tinywatch.model.learning.veto import vetoed
from tinywatch.model.recipe import choose_spec
from tinywatch.model.reference import open_model
from tinywatch.model.saved import Model, from_bytes
from tinywatch.model.tiling import Grid
from tinywatch.pipeline import Client, keys
from tinywatch.pipeline.detector import Detector, Request
from tinywatch.pipeline.footage import read_pictures
from tinywatch.pipeline.frames import Frame, Orientation, Scaler
from tinywatch.pipeline.learning.apprentice import Apprentice, vetoes_of
from tinywatch.pipeline.learning.principal import Principal
from tinywatch.pipeline.learning.records import Mark, read_marks
from tinywatch.pipeline.learning.shelf import Shelf
from tinywatch.pipeline.service.models import ModelFile, Revision
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.store import Claim, Position, Store
from tinywatch.pipeline.stream import Settings, Shot, Stream, StreamModel, Teacher
from tinywatch.pipeline.video import Video
from tinywatch.workers import evaluate, study_anchors, train

FRAMING = Framing((0.25, 0.1, 0.9, 0.75), (3, 2))


def first_frame(path):
    with Video(Source.parse(path)) as video:
        return next(video.frames())


@pytest.mark.parametrize("turn", [(0, False), (0, True), (90, False), (180, False), (270, True), 0])
def test_a_region_is_that_part_of_the_upright_picture(turn, tmp_path):
    random = np.random.default_rng(0)
    upright = random.integers(0, 255, (49, 81, 1), np.uint8).repeat(3, axis=2)
    if turn:
        frame = first_frame(write_turned(tmp_path / "turned.mp4", [upright], *turn))
    else:
        frame = first_frame(write_video(tmp_path / "odd.mkv", [upright], codec="ffv1"))
    scaler = Scaler()
    for _ in range(10):
        region = (*random.uniform(0, 0.45, 2), *random.uniform(0.55, 1, 2))
        left, top, size = crop_px(region, frame.size)
        expected = upright[top : top + size.height, left : left + size.width]
        assert np.abs(scaler.picture(frame, size, region).astype(int) - expected).max() <= 4


def test_a_model_keeps_its_framing(exact):
    assert from_bytes(exact.to_bytes()).framing == Framing()
    file = ModelFile.of(replace(exact, framing=FRAMING), "here")
    assert from_bytes(file.content).framing == FRAMING
    assert Revision.model_validate_json(file.described.model_dump_json()).framing == FRAMING


def random_grid(random):
    tiles = tuple(random.integers(1, 6, 2).tolist())
    return Grid(Framing(WHOLE, tiles).canvas_of(SIZE), tiles, SIZE)


def scattered(random, count, largest):
    """Boxes of all sizes, that overlap as people in a crowd may."""
    boxes = np.empty((0, 4))
    for _ in range(count):
        sides = np.exp(random.uniform(np.log(0.01), np.log(largest)) + random.uniform(-0.4, 0, 2))
        corner = random.random(2) * (1 - sides)
        box = np.r_[corner, corner + sides]
        if (shared_area(box, boxes) < 0.2 * np.minimum(area(box), area(boxes))).all():
            boxes = np.vstack([boxes, box])
    return boxes


def seen_by(grid, boxes, random, jitter=0.0, least=0.0):
    """Each tile reports what shows of each box. Those that score under `least` are faint."""
    found = []
    for rect in grid.rects_xyxy:
        pieces = to_within(boxes, rect).clip(0, 1)
        pieces = pieces[area(pieces) > 0]
        sides = np.tile(pieces[:, 2:] - pieces[:, :2], 2)
        pieces = (pieces + sides * random.uniform(-jitter, jitter, pieces.shape)).clip(0, 1)
        scores = np.sort(random.uniform(0.4, 1, len(pieces)).astype("f4"))[::-1]
        faint, class_ids = int((scores < least).sum()), np.zeros(len(pieces), int)
        found.append(Detections(random.permutation(pieces), scores, class_ids, 0, faint))
    return found


@pytest.mark.parametrize("tile", [SIZE, Size(299, 65), None])
def test_tiles_have_the_models_size_and_overlap_by_a_fifth(tile):
    for tiles in (1, 2), (3, 2), (8, 5):
        canvas = Framing(WHOLE, tiles).canvas(Size(641, 479), lambda own: tile or own)
        grid = Grid(canvas, tiles, tile)
        (shape,) = {one.shape for one in grid.cut(np.zeros((*canvas[::-1], 3), np.uint8))}
        assert shape[1::-1] == (tile or pytest.approx(Framing(WHOLE, tiles).tile_px(canvas)))
        first, below, last = grid.rects_xyxy[[0, tiles[0], -1]]
        assert [*first[:2], *last[2:]] == [0, 0, 1, 1]
        assert shared_area(first, below) / area(first) == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize(("jitter", "min_iou"), [(0, 0.999), (0.05, 0.6)])
@pytest.mark.parametrize("largest", [0.05, 0.9])
def test_every_object_gives_one_right_box_wherever_the_seams_are(largest, jitter, min_iou):
    random, overlaps = np.random.default_rng(0), []
    for _ in range(60):
        grid, boxes = random_grid(random), scattered(random, 25, largest)
        merged = grid.merge(seen_by(grid, boxes, random, jitter), 0.5)
        assert len(merged.scores) == len(boxes)
        assert (np.diff(merged.scores) <= 0).all()
        overlaps += iou(boxes[:, None], merged.boxes_xyxy).max(axis=1).tolist()
    assert min(overlaps) > min_iou


def test_neighbours_on_a_seam_stay_apart_and_so_do_classes():
    grid, random = Grid(Size(230, 96), (2, 1), SIZE), np.random.default_rng(0)
    boxes = np.array([[0.2, 0.1, 0.5, 0.4], [0.5, 0.1, 0.8, 0.4], [0.46, 0.5, 0.54, 0.7]])
    boxes = np.vstack([boxes, boxes[2] + [0, 0.08, 0, 0.08]])
    for _ in range(20):
        merged = grid.merge(seen_by(grid, boxes, random), 0.5)
        assert sorted(iou(boxes[:, None], merged.boxes_xyxy).argmax(axis=0)) == [0, 1, 2, 3]
    left, right = seen_by(grid, boxes[2:3], random)
    two_classes = [left, replace(right, class_ids=right.class_ids + 1)]
    assert [len(grid.merge(two_classes, 0.5, across).scores) for across in (False, True)] == [2, 1]


def test_faint_boxes_change_nothing_about_the_others():
    random, faint = np.random.default_rng(1), 0
    for _ in range(60):
        grid = random_grid(random)
        boxes = np.vstack([scattered(random, 10, 0.7) for _ in range(3)])
        found = seen_by(grid, boxes, random, 0.2, least=0.7)
        both, plain = grid.merge(found, 0.5), grid.merge([one.reported() for one in found], 0.5)
        np.testing.assert_array_equal(both.reported().boxes_xyxy, plain.boxes_xyxy)
        np.testing.assert_array_equal(both.reported().scores, plain.scores)
        assert (both.scores < 0.7).sum() == both.faint
        faint += both.faint
    assert faint > 100


def test_what_is_cut_is_counted_once():
    corners = np.mgrid[0:1:0.04, 0:1:0.05].reshape(2, -1).T
    grid, boxes = Grid(Size(230, 172), (2, 2), SIZE), np.hstack([corners, corners + 0.03])
    merged = grid.merge(seen_by(grid, boxes, np.random.default_rng(0)), 0.5)
    assert (len(merged.scores), merged.cut) == (MAX_DETECTIONS, 500 - MAX_DETECTIONS)


def painted(count, size, seed=0):
    """Rectangles that suit the toy: in the middle, where four tiles meet, and in a corner."""
    random = np.random.default_rng(seed)
    pictures = random.integers(100, 140, (count, size.height, size.width, 3), np.uint8)
    truths = []
    for picture in pictures:
        corners = np.array([np.array(size) // 2 - random.integers(-10, 40, 2), (6, 6)])
        boxes = np.hstack([corners, corners + random.integers(24, 36, (2, 2))])
        for label, (left, top, right, bottom) in enumerate(boxes, 1):
            picture[top:bottom, left:right] = COLOURS[label]
        truths.append(Truth(np.float32(boxes / [*size, *size]), np.array([1, 2])))
    return Dataset(pictures, truths)


def test_a_detector_tiles_some_pictures_of_a_chunk_as_the_engine_does(toy, toy_file):
    tiled = Query(tiles=(2, 2))
    data = painted(12, Framing(WHOLE, tiled.tiles).canvas_of(SIZE))
    chunk = [Request(f"toy{n % 2}", tiled, one) for n, one in enumerate(data.pictures)]
    chunk[3:3] = [Request("toy0", Query(), one) for one in toy.unseen.pictures[:3]]
    together = Detector(lambda _: toy_file.read_bytes(), "cpu").detect(chunk).found
    engine = load_engine(Model.load(toy_file))
    for request, found in zip(chunk, together, strict=True):
        (alone,) = engine.detect([request.picture], request.query)
        np.testing.assert_array_equal(found.boxes_xyxy, alone.boxes_xyxy)
    for found, truth in zip(together[:3] + together[6:], data.truths, strict=True):
        assert sorted(found.class_ids) == [0, 1]
        assert iou(found.boxes_xyxy, truth.boxes_xyxy[found.class_ids]).min() > 0.5


def test_a_model_without_an_input_size_sees_in_tiles_what_it_misses_whole(tmp_path):
    engine = load_engine(open_model(write_yolo(tmp_path / "cells.onnx", "v8")))
    picture = np.zeros((115, 250, 3), np.uint8)
    picture[8:16, 85:93, 0] = 255  # the second cell of the second tile's second row
    assert not len(engine.detect([picture], Query(0.6))[0].scores)
    (found,) = engine.detect([picture], Query(0.6, tiles=(3, 2)))
    np.testing.assert_allclose(found.boxes_xyxy * [250, 115, 250, 115], [[85, 8, 93, 16]], atol=1)


def test_a_picture_that_a_model_fails_on_harms_no_other(tmp_path, monkeypatch):
    model, run_network = open_model(write_yolo(tmp_path / "cells.onnx", "v8")), YoloEngine._run

    def fussy(engine, pictures, *rest):
        if any(len(one) < 10 for one in pictures):
            raise ValueError("too narrow")
        return run_network(engine, pictures, *rest)

    monkeypatch.setattr(YoloEngine, "_run", fussy)
    red = np.full((64, 96, 3), (255, 0, 0), np.uint8)
    chunk = [Request("yolo", Query(), one) for one in (red, red[:4], red)]
    answer = pickle.loads(pickle.dumps(Detector(lambda _: model.to_bytes(), "cpu").detect(chunk)))
    failures = [answer.failure_of(place, "yolo") for place in range(3)]
    assert failures == [None, ("the model fails on a picture: too narrow", True), None]
    assert [len(one.scores) for one in answer.found] == [96, 0, 96]


def test_a_teacher_without_minimum_scores_is_unsure_of_what_it_would_not_report():
    found = Detections(
        np.float32([[0, 0, 0.1, 0.1], [0.5, 0.5, 1, 1]]), np.float32([0.6, 0.3]), np.zeros(2, int)
    )
    assert [box.sure for box in boxes_of(found, ["red"], ())] == [True, False]


def test_labels_and_pixels_are_cropped_alike(tmp_path):
    picture = np.zeros((100, 200, 3), np.uint8)
    picture[20:40, 120:160] = 255
    Image.fromarray(picture).save(tmp_path / "still.jpg")
    write_video(tmp_path / "video.mp4", [picture])
    boxes = np.float32([[0.6, 0.2, 0.8, 0.4], [0.1, 0.1, 0.2, 0.2], [0.3, 0.1, 0.55, 0.2]])
    truth = Truth(boxes, np.array([1, 1, 2]))
    for name, frame in ("still.jpg", None), ("video.mp4", 0):
        (one,) = cropped(
            [Sample(tmp_path / name, frame, Size(200, 100), truth, 0)], (0.5, 0, 1, 0.5)
        )
        assert one.truth.labels.tolist() == [1, ignored_label(2)]
        for size in None, Size(50, 50):
            ((_, seen),) = read_pictures([one], size)
            lit = Image.fromarray(seen[..., 0] > 127).getbbox()
            assert lit == pytest.approx(one.truth.boxes_xyxy[0] * ((size or one.size) * 2), abs=0.1)


def test_size_and_anchors_are_chosen_for_a_tile():
    corners = np.random.default_rng(0).uniform(0, 0.95, (50, 2))
    boxes = np.float32(np.hstack([corners, corners + np.divide(24, (1920, 1080))]))
    samples = [Sample(Path(), None, Size(1920, 1080), Truth(boxes, np.ones(50, int)), 0)]
    whole, tiled = (choose_spec(as_tiles(samples, one), ("a",)) for one in ((1, 1), (3, 2)))
    assert tiled.input_size == (544, 448)  # 738×600, at which 24 pixels become 18
    sides_px = np.multiply(tiled.anchor_shapes[0], tiled.input_size)
    assert np.median(sides_px) == pytest.approx(18, abs=3)
    tuned = choose_spec(as_tiles(samples, (3, 2)), ("a",), earlier=whole, reframed=True)
    assert tuned.input_size == tiled.input_size


def wide_set(folder, count, seed=0):
    """Its right half is a canvas of 2×2 tiles, and the left has rectangles without labels."""
    data = painted(count, Framing(WHOLE, (2, 2)).canvas_of(SIZE), seed)
    half = np.array([0.5, 0, 1, 1])
    truths = [Truth(from_within(one.boxes_xyxy, half), one.labels) for one in data.truths]
    return write_set(folder, Dataset(np.tile(data.pictures, (1, 1, 2, 1)), truths))


def test_eval_scores_a_model_as_it_is_served(exact, tmp_path):
    data = wide_set(tmp_path / "set", 8)
    replace(exact, framing=Framing((0.5, 0, 1, 1), (2, 2))).save(tmp_path / "model")
    served = evaluate(tmp_path / "model", data, report=tmp_path / "report.html")
    assert served.evaluation.ap50 > 0.9
    assert served.scored_on.endswith("with --region 0.5,0,1,1 --tiles 2x2")
    assert evaluate(tmp_path / "model", data, region=WHOLE, tiles="1").evaluation.ap50 < 0.5
    study = study_anchors(data, region="0.5,0,1,1", tiles="2", out=tmp_path / "anchors.png")
    assert study.input_size == (192, 128)  # the least input, in the shape of a tile of 128×96


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"region": "0,0,0.4,1"}, "lies in the region"),
        ({"region": "0,0,640,480"}, "in fractions"),
        ({"tiles": "3x0"}, "COLUMNSxROWS"),
    ],
)
def test_train_refuses_a_framing_that_cannot_work(options, cause, tmp_path):
    with pytest.raises(UsageError, match=cause):
        train(wide_set(tmp_path / "set", 8), out=tmp_path / "model", **options)


def lesson_of(framing, at_s, boxes=()):
    picture = np.full((40, 60, 3), 255, np.uint8)
    return Lesson(View.of(picture, "gate", at_s, int(at_s), framing=framing), boxes)


def test_a_shelf_holds_frames_of_one_framing(tmp_path):
    shelf = Shelf(tmp_path)
    shelf.add(lesson_of(Framing(), 1))
    shelf.add(lesson_of(FRAMING, 2))
    shelf.update(failures=5)
    assert [one.view.at_s for one in shelf.lessons] == [1]
    shelf.reframe(FRAMING)
    shelf.add(lesson_of(Framing(), 3))
    shelf.add(lesson_of(FRAMING, 4))
    for one in shelf, Shelf(tmp_path):
        assert ([lesson.view.at_s for lesson in one.lessons], one.standing.failures) == ([4], 0)
    shelf.reframe(Framing())
    assert [lesson.view.at_s for lesson in shelf.lessons] == [1]
    shelf.keep_within(sum(shelf.sizes.values()))
    assert (len(shelf.lessons), len([*tmp_path.glob("*.lesson")])) == (1, 1)


def test_the_learner_gathers_anew_when_a_stream_gets_another_framing(redis_url, toy_file, tmp_path):
    principal, store = Principal(Store(redis_url), tmp_path, None), Store(redis_url)
    with Client(redis_url) as client:
        client.add_stream("gate", "rtsp://camera.example/", teacher=toy_file, learn=True)
        at_s = {Framing(): time.time() + 1, FRAMING: time.time() + 2}
        lessons = {framing: lesson_of(framing, at_s[framing]) for framing in at_s}
        for framing in Framing(), FRAMING, Framing():
            client.update_stream("gate", region=framing.region, tiles=framing.tiles)
            for sent in Framing(), FRAMING, Framing():
                store.redis.rpush(keys.LESSONS, lessons[sent].to_bytes())
            principal.step()
            (folder,) = tmp_path.iterdir()
            assert [one.view.framing for one in Shelf(folder).lessons] == [framing]
        assert len([*folder.glob("*.lesson")]) == 2


def test_exported_lessons_are_whole_frames_that_the_same_region_crops_again(tmp_path):
    box = Box("red", (0.2, 0.25, 0.6, 0.75), 0.9, True)
    write_coco(tmp_path, {"train": [lesson_of(FRAMING, 1, (box,))]}, ["red"], "toy")
    (sample,) = cropped(sets.load(tmp_path).samples, FRAMING.region)
    np.testing.assert_allclose(sample.truth.boxes_xyxy, [box.corners], atol=0.01)
    assert next(read_pictures([sample], None))[1].mean() > 245


def test_a_learning_stream_asks_teaches_and_marks_within_its_region(redis_url):
    framing, store, answered = Framing((0.5, 0, 1, 1), (2, 2)), Store(redis_url), []
    picture = np.zeros((200, 400, 3), np.uint8)
    picture[50:100, 300:350] = COLOURS[1]
    in_frame, in_region = (0.75, 0.25, 0.875, 0.5), (0.5, 0.25, 0.75, 0.5)
    frame = Frame(av.VideoFrame.from_ndarray(picture, "rgb24"), Orientation(), 0, 0)
    model = StreamModel("toy", "", ("red",), SIZE)
    teacher = Teacher(model, (0.5,), frozenset(["red"]))
    settings = Settings(model, Query(), teacher=teacher, framing=framing)
    stream = Stream(Source.parse("gate.mp4"), settings, Claim("gate", "", Position()))
    queues = SimpleNamespace(put_answered=lambda _, shot: answered.append(shot))
    apprentice, now = Apprentice(stream, store, queues), datetime.now(UTC)
    apprentice.see(Shot(0, 0, frame.size, now, settings, picture[:, 200:], frame), None)

    question = apprentice.attention.ask(time.monotonic())
    canvas = apprentice.picture_for_teacher(question)
    lit = Image.fromarray(canvas[..., 0] > 127).getbbox()
    assert lit == pytest.approx(np.multiply(in_region, framing.canvas_of(SIZE) * 2), abs=1)
    found = Detections(np.float32([in_region]), np.float32([0.9]), np.zeros(1, int))
    apprentice.take_answer(question, found)
    assert answered[0].found.boxes_xyxy.tolist() == [[*in_region]]
    lesson = Lesson.from_bytes(store.redis.lpop(keys.LESSONS))
    assert (lesson.view.framing, lesson.view.size) == (framing, (200, 200))

    mark = Mark(label="red", corners=in_frame, at_s=now.timestamp())
    store.redis.hset(keys.marks("gate"), "1.0", mark.model_dump_json())
    apprentice.catch_up("1")
    vetoes = vetoes_of([*read_marks(store.redis, "gate").values()])
    overruled = vetoed(lesson, vetoes, lambda: decode_jpeg(lesson.view.jpeg))
    assert (overruled.boxes, [box.corners for box in overruled.false_alarms]) == ((), [in_region])
    whole = Lesson(View.of(picture, "gate", 0, 0), ())
    assert [box.corners for box in vetoed(whole, vetoes, lambda: picture).false_alarms] == [
        in_frame
    ]
    assert not vetoed(lesson_of(Framing((0, 0, 0.5, 1)), 0), vetoes, lambda: picture).false_alarms


@pytest.mark.long
def test_train_follows_a_framing_and_fine_tuning_keeps_it(tmp_path):
    wide_set(tmp_path / "set", 60)
    wide_set(tmp_path / "unseen", 20, seed=1)
    framed = "--region", "0.5,0,1,1", "--tiles", "2x2"
    for out, options in (
        ("first", (*framed, "--epochs", "4")),
        ("tuned", ("--init", "first", "--epochs", "1")),
    ):
        result = run("train", "set", "--out", out, *options, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        assert Model.load(tmp_path / out).framing == Framing((0.5, 0, 1, 1), (2, 2))
        assert evaluate(tmp_path / out, tmp_path / "unseen").evaluation.ap50 > 0.85


@pytest.mark.long
def test_learn_gives_a_student_with_the_framing_that_its_teacher_looked_through(toy_file, tmp_path):
    lanes = [crossing(1000, seed=seed, fps=25) for seed in range(3)]
    write_video(tmp_path / "wide.mp4", [np.hstack(parts) for parts in zip(*lanes, strict=True)])
    framed = "--region", "0.4,0,1,1", "--tiles", "2x1"
    options = "--teacher", toy_file, "--minutes", "1.5", "--json"
    result = run("learn", "wide.mp4", *framed, *options, cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    student = Model.load(tmp_path / json.loads(result.stdout)["model"])
    assert student.framing == Framing((0.4, 0, 1, 1), (2, 1))


@pytest.mark.long
def test_a_camera_learns_its_region_in_tiles(toy_file, rtsp, tmp_path):
    lanes = [crossing(600, seed=seed) for seed in range(3)]
    wide = [np.hstack(parts) for parts in zip(*lanes, strict=True)]
    clip, framing = encode(wide, fps=10, gop=5, numbers=False), Framing((1 / 3, 0, 1, 1), (2, 1))
    with (
        Service(tmp_path) as service,
        service.client() as client,
        recording(client) as got,
        rtsp.publish("wide", clip),
    ):
        learning = {"learn": True, "teacher": toy_file, "learn_minutes": 0.5}
        client.add_stream("wide", rtsp.url("wide"), **learning, **asdict(framing))
        assert got.next_change("wide", "model.changed", 0, 250).model == "wide@1"
        served = got.next_detections("wide", 25)[5:]
        assert np.mean([len(one.detections) == 4 for one in served]) > 0.6
        everything = (box for event in got.detections["wide"] for box in event.detections)
        assert min(one.box[0] for one in everything) >= 192
        assert {one.name: one.framing for one in client.models()}["wide"] == framing
