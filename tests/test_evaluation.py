"""`eval` and its report, `anchors` and `models export`."""

import json
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests import sets
from tests.command import run
from tests.toy import rectangles, write_set
from tinywatch.model.bundle import bundled
from tinywatch.model.errors import UsageError
from tinywatch.model.evaluation import choose_min_score
from tinywatch.model.metrics import Outcomes
from tinywatch.model.outcome import Loss
from tinywatch.model.saved import History, Model
from tinywatch.pipeline import Client
from tinywatch.workers import evaluate, export, study_anchors


def test_voc100s_detections_score_as_in_pycocotools(data, tmp_path):
    labels, results = data / "voc100/coco.json", data / "voc100/detections.json"
    truth, theirs = COCO(labels), COCO(results)
    pictures = {one["file_name"]: one["id"] for one in truth.imgs.values()}
    classes = {one["name"]: one["id"] for one in truth.cats.values()}
    bare = [
        {
            "image_id": pictures[theirs.imgs[one["image_id"]]["file_name"]],
            "category_id": classes[theirs.cats[one["category_id"]]["name"]],
            "bbox": one["bbox"],
            "score": one["score"],
        }
        for one in theirs.anns.values()
    ]
    (tmp_path / "bare.json").write_text(json.dumps(bare))
    evaluator = COCOeval(truth, truth.loadRes(bare), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()

    printed = json.loads(run("eval", results, labels, "--json", cwd=tmp_path).stdout)
    figures = printed["ap"], printed["ap50"], printed["ap75"], *printed["ap_by_size"].values()
    assert figures == pytest.approx(evaluator.stats[:6], abs=1e-9)
    by_class = evaluator.eval["precision"][..., 0, -1].mean(axis=(0, 1))
    assert [one["ap"] for one in printed["classes"]] == pytest.approx(by_class, abs=1e-9)
    assert (tmp_path / printed["report"]).exists()
    assert evaluate(tmp_path / "bare.json", labels).evaluation.ap == pytest.approx(printed["ap"])
    yolo = evaluate(results, data / "voc100/yolo").evaluation
    assert yolo.ap50 == pytest.approx(printed["ap50"], abs=1e-3)


@given(st.integers(15, 80), st.integers(0, 99))
def test_the_minimum_score_parts_hits_from_false_alarms(between, seed):
    random = np.random.default_rng(seed)
    hits = random.uniform(between + 3, 100, 20) / 100
    scores = np.sort([*hits, *random.uniform(0, between, 50) / 100])[::-1]

    def chosen(boxes):
        return choose_min_score(Outcomes(scores, np.arange(70) < boxes, *[None] * 4, hits[:boxes]))

    assert scores[20] < chosen(20) <= scores[19]
    assert chosen(9) == 0.5


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.sections = set(), [], {"": ""}
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        if self.lasttag == "h2" and text.strip():
            self.sections[text] = ""
        self.sections[[*self.sections][-1]] += f"{text} "


@pytest.fixture
def trained_on_half(exact, tmp_path):
    """Of its set, picture 2 lacks its labels, 31 too, and 30 has one on nothing."""
    data = rectangles(120, seed=2)
    data = type(data)(
        *(
            [one[n] for n in range(120) if len(data.truths[n].labels)][:40]
            for one in (data.pictures, data.truths)
        )
    )
    folder = write_set(tmp_path / "set", data)
    text = re.sub(r"(?m)^(2|31)\.png,.*", r"\1.png", (folder / "labels.csv").read_text())
    (folder / "labels.csv").write_text(text + "\n30.png,red,110,80,127,95\n30.png,other,1,1,9,9")
    marks = {int(one.path.stem): one.mark for one in sets.load(folder).samples}
    history = History((Loss(1, 4, 2), Loss(2, 1, 1)), frozenset(marks[n] for n in range(20)))
    replace(exact, history=history, min_scores=(0.3, 0.3)).save(tmp_path / "toy")
    return tmp_path / "toy", folder


def test_eval_leaves_out_what_was_trained_on_and_shows_the_mistakes(trained_on_half, tmp_path):
    model, folder = trained_on_half
    evaluated = evaluate(model, folder, report=tmp_path / "report.html")
    scored = evaluated.evaluation
    assert (scored.pictures, [one.min_score for one in scored.classes]) == (20, [0.3, 0.3])
    assert 0.7 < scored.ap50 < 1
    assert "trained on, left out: 20" in evaluated.notes[0]
    assert "does not know, left out: other" in evaluated.notes[1]
    assert ("30.png", (110, 80, 127, 95)) in [
        (one.sample.name, one.box_xyxy) for one in scored.misses
    ]
    page = Page(tmp_path / "report.html")
    assert "30.png" in page.sections["Worst misses"]
    assert "31.png" in page.sections["Worst false alarms"]
    assert re.search(r"(\d+)\.png", page.sections["Hardest mined negatives"])[1] == "2"
    assert {"Training loss", "Precision and recall"} < page.sections.keys()
    assert all(link.startswith("data:image/jpeg") for link in page.links)

    everything = evaluate(model, folder, split="all")
    assert everything.evaluation.pictures == 40
    assert "The score flatters" in everything.notes[0]
    with pytest.raises(UsageError, match="has no test split"):
        evaluate(model, folder, split="test")
    with pytest.raises(UsageError, match="is no report"):
        evaluate(model, folder, report=folder / "labels.csv")


def test_names_stay_text_in_a_report(exact, tmp_path):
    name = "<script>alert(1)<b>"
    folder = write_set(tmp_path / '<b x=">', rectangles(6, seed=2))
    labels = folder / "labels.csv"
    labels.write_text(labels.read_text().replace("red", name) + f"\n0.png,{name},110,80,127,95")
    replace(exact, spec=replace(exact.spec, classes=(name, "blue"))).save(tmp_path / "<i>")
    evaluate(tmp_path / "<i>", folder, report=tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert not page.tags & {"script", "i"}
    assert name in page.sections["Classes"]
    assert name in page.sections["Worst misses"]


def test_a_set_of_other_classes_is_refused(toy_file, tmp_path):
    sets.spreadsheet(tmp_path)
    with pytest.raises(UsageError, match="labels have cat, no, and the model knows red, blue"):
        evaluate(toy_file, tmp_path)


def test_fitted_anchors_cover_people_that_the_textbooks_miss(data, tmp_path):
    scene = data / "scenes/pets09-s2l1.mp4"
    study = json.loads(run("anchors", scene, "--frames", ":200", "--json", cwd=tmp_path).stdout)
    assert study["fitted"]["covered"] > 0.8 > 0.1 > study["textbook"]["covered"]
    with Image.open(tmp_path / "anchors.png") as picture:
        assert picture.width > 2 * picture.height > 1000
    with pytest.raises(UsageError, match="add --overwrite"):
        study_anchors(scene, out=tmp_path / "anchors.png")


def test_a_model_is_exported_from_its_file_or_from_the_service(toy_file, redis_url, tmp_path):
    with Client(redis_url) as client:
        client.add_model(toy_file, "gate")
    assert run("models", "export", "gate@1", "--redis", redis_url, cwd=tmp_path).returncode == 0
    export(toy_file, tmp_path / "toy.onnx")
    for name in "gate@1.onnx", "toy.onnx":
        assert (tmp_path / name).read_bytes() == bundled(Model.load(toy_file))
    assert "add --overwrite" in run("models", "export", toy_file, cwd=tmp_path).stderr
