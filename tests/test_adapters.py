"""Other libraries' detectors give those libraries' own boxes."""

import json
import pickle
from itertools import islice

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

from tests.toy import rectangles
from tests.yolo import write_yolo
from tinywatch.model.adapters import precision, vision
from tinywatch.model.adapters.pth import read_weights
from tinywatch.model.adapters.vision_names import BUILDERS, builder_of
from tinywatch.model.boxes import iou
from tinywatch.model.decoding import Query
from tinywatch.model.engine import load_engine
from tinywatch.model.errors import TinywatchError, UsageError
from tinywatch.model.export import to_models
from tinywatch.model.layout import Size
from tinywatch.model.recipe import Recipe
from tinywatch.model.reference import open_model
from tinywatch.model.saved import from_bytes
from tinywatch.model.spec import Spec
from tinywatch.model.training import Trainer
from tinywatch.pipeline.frames import Scaler
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.video import Video


@pytest.fixture(autouse=True)
def _one_thread_in_float32(monkeypatch):
    torch.set_num_threads(1)
    monkeypatch.setattr(precision, "mixed_precision_pays", lambda _: False)


@pytest.fixture(scope="module")
def plaza(data):
    with Video(Source.parse(data / "scenes/pets09-s2l1.mp4")) as video:
        return Scaler().picture(frame := next(video.frames()), frame.size)


def assert_same(found, classes, theirs, names, picture):
    order = theirs["scores"].argsort(descending=True)
    boxes = theirs["boxes"][order].numpy() / np.tile(picture.shape[1::-1], 2)
    assert len(order) >= 3
    assert [classes[n] for n in found.class_ids] == [
        names[n] for n in theirs["labels"][order].tolist()
    ]
    np.testing.assert_allclose(found.scores, theirs["scores"][order], atol=2e-3)
    np.testing.assert_allclose(found.boxes_xyxy, boxes.clip(0, 1), atol=1e-3)


def test_the_general_detector_gives_the_boxes_of_transformers(plaza):
    import transformers

    model = from_bytes(open_model().to_bytes())
    strip = plaza[130:330].copy()  # which the processor makes half as large as the whole
    (found,) = load_engine(model).detect([strip], Query(0.5))
    place, pinned = "facebook/detr-resnet-50", {"local_files_only": True}
    processor = transformers.AutoImageProcessor.from_pretrained(place, **pinned)
    network = transformers.AutoModelForObjectDetection.from_pretrained(place, **pinned)
    with torch.no_grad():
        outputs = network(**processor(Image.fromarray(strip), return_tensors="pt"))
    (theirs,) = processor.post_process_object_detection(outputs, 0.5, [strip.shape[:2]])
    assert_same(found, model.classes, theirs, network.config.id2label, strip)
    assert model.classes[found.class_ids[0]] == "person"


def write_yolos(folder):
    """A transformers detector of another family, untrained."""
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "num_detection_tokens": 6, "initializer_range": 0.3}
    config = transformers.YolosConfig(image_size=[64, 64], id2label={0: "a", 1: "b"}, **sizes)
    network = transformers.YolosForObjectDetection(config).eval()
    processor = transformers.YolosImageProcessor(size={"shortest_edge": 64, "longest_edge": 96})
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder, network, processor


@pytest.fixture
def yolos(tmp_path):
    return write_yolos(tmp_path)


def test_any_detector_of_transformers_runs_from_a_folder(yolos):
    folder, network, processor = yolos
    model, picture = open_model(f"hf:{folder}"), rectangles(1, 0).pictures[0]
    found, _ = load_engine(model).detect([picture, picture[:50]], Query(0))
    with torch.no_grad():
        outputs = network(**processor(Image.fromarray(picture), return_tensors="pt"))
    (theirs,) = processor.post_process_object_detection(outputs, 0, [picture.shape[:2]])
    assert_same(found, model.classes, theirs, "ab", picture)


def test_no_code_and_no_pickle_of_a_model_is_run(yolos):
    folder, ran = yolos[0], yolos[0] / "ran"
    config = json.loads((folder / "config.json").read_text())
    (folder / "own.py").write_text(f"open({str(ran)!r}, 'w')")
    own = {"AutoConfig": "own.Config", "AutoModelForObjectDetection": "own.Model"}
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "own", "auto_map": own}))
    with pytest.raises(TinywatchError, match="needs code of its own"):
        load_engine(open_model(f"hf:{folder}"))
    (folder / "config.json").write_text(json.dumps(config | {"_attn_implementation": "org/kernel"}))
    with pytest.raises(UsageError, match="which can run code"):
        open_model(f"hf:{folder}")

    class Opens:
        def __reduce__(self):
            return open, (str(ran), "w")

    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").unlink()
    for name in "pytorch_model.bin", "best.pt":
        torch.save({"weight": Opens()}, folder / name)
    with pytest.raises(UsageError, match="pickles are not opened"):
        open_model(f"hf:{folder}")
    index = {"metadata": {}, "weight_map": {"weight": "pytorch_model.bin"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(UsageError, match="pickles are not opened"):
        open_model(f"hf:{folder}")
    with pytest.raises(UsageError, match="export it as ONNX"):
        open_model(folder / "best.pt")
    (folder / "bare.pth").write_bytes(pickle.dumps(Opens()))
    for name in "best.pt", "bare.pth":
        with pytest.raises(TinywatchError, match="more than weights"):
            read_weights(folder / name)
    assert not ran.exists()


def publish(builder, picture, folder, *, as_zip=True):
    """Stands in for the download: weights with activations of a sane size, where torch looks."""
    torch.manual_seed(0)
    network = vision.build(builder, 91, Size(640, 320))
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    pictures, _ = network.eval().transform([torch.tensor(picture).permute(2, 0, 1) / 255])
    if "vgg" not in builder:  # which has no BatchNorm
        network.train().backbone(pictures.tensors.repeat(2, 1, 1, 1))
    url = torchvision.models.get_model_weights(builder).DEFAULT.url
    (path := folder / "hub/checkpoints" / url.rpartition("/")[2]).parent.mkdir(parents=True)
    torch.save(network.state_dict(), path, _use_new_zipfile_serialization=as_zip)


@pytest.mark.parametrize("name", ["SSD300", "ssdlite", "fasterrcnn_mobilenet_v3_large_320_fpn"])
def test_torchvisions_detectors_give_its_own_boxes(name, plaza, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    publish(builder := builder_of(name), plaza, tmp_path, as_zip=name != "ssdlite")
    model = from_bytes(open_model(f"torchvision:{name}").to_bytes())
    (found,) = load_engine(model).detect([plaza], Query(0.01))
    network = torchvision.models.get_model(builder, weights="DEFAULT").eval()
    getattr(network, "roi_heads", network).score_thresh = 0.01
    with torch.no_grad():
        (theirs,) = network([torch.tensor(plaza).permute(2, 0, 1) / 255])
    names = torchvision.models.get_model_weights(builder).DEFAULT.meta["categories"]
    best = [n for n, label in enumerate(theirs["labels"].tolist()) if names[label] != "N/A"][:20]
    assert len(best) >= 5
    if name == "ssdlite":  # which by itself stops at 300, and counts no more
        assert (len(found.scores), found.cut > 0) == (300, True)
    for place in best:  # untrained scores lie too close together to keep their order
        box = theirs["boxes"][place].numpy() / np.tile(plaza.shape[1::-1], 2)
        same = found.class_ids == model.classes.index(names[theirs["labels"][place]])
        same &= abs(found.scores - float(theirs["scores"][place])) < 2e-3
        assert (same & (iou(box, found.boxes_xyxy) > 0.98)).any()


def test_only_the_backbone_gets_half_precision(monkeypatch):
    monkeypatch.setattr(precision, "mixed_precision_pays", lambda _: True)
    layers = {"backbone": torch.nn.Conv2d(3, 4, 3), "head": torch.nn.Conv2d(4, 4, 1)}
    network, pictures = torch.nn.Sequential(), torch.rand(1, 3, 8, 8)
    for name, layer in layers.items():
        network.add_module(name, layer)
    plain = network(pictures)
    assert precision.speed_up(network, lambda: network(pictures), "cpu").endswith("bfloat16")
    assert 1e-5 < (network(pictures) - plain).abs().max() < 0.02


@pytest.mark.parametrize("builder", [BUILDERS[1], BUILDERS[-1]])
def test_torchvisions_detectors_train_and_go_on_from_a_model(builder, monkeypatch):
    monkeypatch.setattr("tinywatch.model.training.mixed_precision_pays", lambda _: False)
    data, spec = rectangles(8, 0), Spec(builder, ("red", "blue"), Size(128, 96))
    trainer = Trainer(Recipe(spec, spec.input_size, epochs=99), data, torch.device("cpu"))
    trainer.batch_size = 2
    if builder == BUILDERS[-1]:
        trainer.network.roi_heads.fg_bg_sampler.batch_size_per_image = 16
    before = {name: one.clone() for name, one in trainer.network.named_parameters()}
    assert all(0 < step.loss < 100 for step in islice(trainer.steps(), 1))
    moved = [not torch.equal(one, before[n]) for n, one in trainer.network.named_parameters()]
    assert np.mean(moved) > 0.8
    model = from_bytes(to_models(spec, trainer.trained(), [])[0].to_bytes())
    assert (model.classes, model.input_size) == (spec.classes, spec.input_size)
    other = Spec(builder, ("red", "blue", "green"), spec.input_size)
    tuned = Trainer(Recipe(other, spec.input_size), data, torch.device("cpu"), earlier=model)
    torch.testing.assert_close(
        tuned.network.backbone.state_dict(), trainer.trained().backbone.state_dict()
    )


@pytest.mark.parametrize("layout", ["v5", "v8", "nms-free"])
@pytest.mark.parametrize("names", [("red", "blue"), ("red",)])
def test_yolo_boxes_come_back_through_the_letterbox(layout, names, tmp_path):
    model = open_model(write_yolo(tmp_path / "Best.ONNX", layout, names=names))
    assert (model.arch, model.classes) == (f"yolo-{layout}", names)
    wide, tall = np.zeros((96, 288, 3), np.uint8), np.zeros((128, 64, 3), np.uint8)
    wide[24:48, 48:72, 0] = tall[96:112, 16:32, 0] = wide[48:72, 240:264, 2] = 255
    engine = load_engine(from_bytes(model.to_bytes()))
    in_wide, in_tall = engine.detect([wide, tall], Query())
    expected = [[48, 24, 72, 48], [240, 48, 264, 72]][: len(names)]
    order = in_wide.class_ids.argsort()
    assert in_wide.class_ids[order].tolist() == [0, 1][: len(names)]
    np.testing.assert_allclose(in_wide.boxes_xyxy[order] * [288, 96, 288, 96], expected, atol=0.01)
    np.testing.assert_allclose(
        in_tall.boxes_xyxy * [64, 128, 64, 128], [[16, 96, 32, 112]], atol=0.01
    )
    assert in_tall.scores[0] == pytest.approx(0.5 if layout == "v5" else 1, abs=0.01)
    assert len(engine.detect([wide], Query(class_ids=(0,)))[0].scores) == 1


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ("hf:not a name", "write it as hf:ORG/NAME"),
        ("hf:./nowhere", "No such file"),
        ("torchvision:yolo", "is not one of ssd300, ssdlite, fasterrcnn"),
        ("text.onnx", "not an ONNX file"),
        ("tiny.onnx", "not a YOLO export"),
    ],
)
def test_a_wrong_model_gets_the_cause(reference, cause, exact, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.onnx").write_text("hello")
    (tmp_path / "tiny.onnx").write_bytes(exact.onnx)
    with pytest.raises(UsageError, match=cause):
        open_model(reference)
