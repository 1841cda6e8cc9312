"""Data sets of stills: formats, pictures, mending and splits."""

import json
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps

from tests import sets
from tests.media import pictures_of
from tests.sets import EXPECTED, SHOTS, Shot, boxes_of, load, noise, splits_of, write
from tinywatch.model import picture_file
from tinywatch.model.dataset import ignored_label
from tinywatch.model.errors import UsageError
from tinywatch.model.labels.copies import groups_of_alike
from tinywatch.model.layout import Size
from tinywatch.model.stills import read_still
from tinywatch.pipeline.footage import open_pictures
from tinywatch.workers import study_anchors


@pytest.mark.parametrize("export", [*sets.WITH_SPLITS, *sets.WITHOUT])
def test_each_tools_export_gives_the_same_boxes_and_its_splits(export, tmp_path, monkeypatch):
    export(root := tmp_path / "my test set")
    monkeypatch.chdir(root)
    for path in root, root.relative_to(root):
        labelled = load(path)
        assert (labelled.classes, boxes_of(labelled)) == (sets.CLASSES, EXPECTED)
        if export in sets.WITH_SPLITS:
            assert (splits_of(labelled), labelled.notes) == (sets.SPLITS, [])
        else:
            assert Counter(splits_of(labelled).values()) == {"train": 8, "val": 2}


def test_labels_and_pictures_may_be_named_apart(tmp_path):
    sets.pictures(tmp_path / "far/away")
    labels = write(tmp_path / "near/boxes/all.json", sets.coco(SHOTS))
    assert boxes_of(load(tmp_path / "far", labels=labels)) == EXPECTED


def test_no_split_is_lost_or_made_up(tmp_path):
    sets.cvat_voc(tmp_path / "voc")
    assert splits_of(load(tmp_path / "voc/Annotations")) == sets.SPLITS
    sets.cvat_coco(root := tmp_path / "coco")
    (root / "annotations/instances_Validation.json").rename(root / "annotations/val.json")
    assert splits_of(load(root)) == sets.SPLITS
    sets.roboflow_coco(root := tmp_path / "roboflow")
    write(root / "valid/_annotations.coco.json", sets.coco(SHOTS[6:8], "/home/training_data/"))
    assert splits_of(load(root)) == sets.SPLITS
    write(root / "test/_annotations.coco.json", "")
    with pytest.raises(UsageError, match="line 1: this is not JSON"):
        load(root)
    sets.ultralytics(root := tmp_path / "datasets/pets")
    assert (
        splits_of(load(write(tmp_path / "own/a.yaml", (root / "pets.yml").read_text())))
        == sets.SPLITS
    )
    sets.labelimg_voc(tmp_path / "lab/test_tubes")
    sets.labelimg_voc(tmp_path / "lab/flasks")
    assert not load(tmp_path / "lab").splits["test"]


def test_namesakes_in_many_folders_find_their_own_labels(tmp_path):
    for clip in range(12):
        sets.pictures(tmp_path / f"images/clip{clip}", SHOTS[clip % 2 : 3])
        write(tmp_path / f"labels/clip{clip}/shot 1.txt", f"{clip} 0.5 0.5 0.2 0.2")
    write(tmp_path / "classes.txt", "".join(f"#{clip}\n" for clip in range(12)))
    found = load(tmp_path)
    named = {
        one.path.parent.name: found.classes[n - 1]
        for one in found.samples
        for n in one.truth.labels
    }
    assert named == {f"clip{clip}": f"#{clip}" for clip in range(12)}


def test_a_rotated_box_becomes_the_one_around_it(tmp_path):
    sets.labelimg_voc(tmp_path)
    text = sets.voc(Shot("shot 1", "", [("cat", 20, 25, 60, 35)]))
    write(
        tmp_path / "shot 1.xml", text.replace("rotation</name>", "rotation</name><value>90</value>")
    )
    assert boxes_of(load(tmp_path))["shot 1"] == [("cat", 35, 10, 45, 50)]


def test_the_drawing_of_anchors_does_not_join_the_set(tmp_path):
    sets.labelimg_voc(tmp_path)
    study_anchors(tmp_path, out=tmp_path / "anchors.png")
    assert boxes_of(load(tmp_path)) == EXPECTED


def test_voc100_is_the_same_in_its_three_formats(data):
    first, *others = (boxes_of(load(data / "voc100" / one)) for one in ("voc", "coco.json", "yolo"))
    assert sum(map(len, first.values())) == 273
    for other in others:
        assert other.keys() == first.keys()
        for name, boxes in first.items():
            assert len(boxes) == len(other[name])
            for label, *box in boxes:
                alike = (own for kind, *own in other[name] if kind == label)
                assert min(abs(np.subtract(own, box)).max() for own in alike) <= 1
    with pytest.raises(UsageError, match=r"several formats: voc .* coco .* yolo"):
        load(data / "voc100")
    assert boxes_of(load(data / "voc100", format="voc")) == first


def test_bccd_keeps_its_splits_and_shows_its_faults(data):
    labelled = load(data / "bccd")
    assert [len(split) for split in labelled.splits.values()] == [205, 87, 72]
    empty, leak = labelled.notes
    assert empty == "Boxes without width or height, dropped: 2"
    assert re.search(r"val split leaks.* 1 of its 87 .*00037.jpg of .*00038.jpg", leak)  # refocused


def decimal_commas(text):
    return re.sub(r"(\d)\.(\d)", r"\1,\2", text)


ANY_TEXT = [
    lambda text: "\ufeff" + text,
    lambda text: text.replace("\n", "\r\n"),
    lambda text: "\n" + text.replace("\n", "\n\n"),
    lambda text: text.replace("\n", "  \n"),
]
AS_SAVED = {
    (sets.spreadsheet, "*.csv"): [
        lambda text: decimal_commas(text.replace(",", ";")),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " , "),
        lambda text: "Cats, by Ann\n,,,,,\n" + text + ",,,,,\n",
        lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
        lambda text: "Image Name,Label,X1,Y1,X2,Y2\n" + text.partition("\n")[2],
        lambda text: text.partition("\n")[2],
        lambda text: re.sub(r"(?m)^([^,]*),([^,]*),(.*)", r"\1,\3,\2", text).partition("\n")[2],
        lambda text: re.sub(r"(?m)^([^,]*),(.*)", r"\2,note,\1", text),
        lambda text: text.replace("shot", "C:\\Users\\ann\\SHOT").replace(".jpg", ".JPG"),
    ],
    (sets.label_studio_yolo, "labels/*.txt"): [
        decimal_commas,
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(" ", ","),
        lambda text: "class x y w h\n" + text,
        lambda text: text.replace("\n", " 0.93\n"),
    ],
    (sets.cvat_darknet, "*.*"): [],
    (sets.cvat_voc, "Annotations/*"): [
        lambda text: text.replace("xmin", "XMin"),
        lambda text: text.replace("<filename>", "<filename>before renaming "),
    ],
    (sets.cvat_voc, "ImageSets/Main/*"): [],
    (sets.roboflow_yolo, "*.yaml"): [lambda text: text.replace("../", "C:\\sets\\")],
    (sets.label_studio_coco, "*.json"): [lambda text: re.sub(r'(_id": )(\d)', r'\1"\2"', text)],
}


@pytest.mark.parametrize(("export", "pattern"), AS_SAVED)
def test_label_files_as_people_save_them_read_the_same(export, pattern, tmp_path):
    export(tmp_path)
    clean = {path: path.read_text() for path in tmp_path.glob(pattern)}
    for change in *ANY_TEXT, *AS_SAVED[export, pattern]:
        for path, text in clean.items():
            write(path, change(text))
        assert boxes_of(load(tmp_path)) == EXPECTED, path.read_text()


@pytest.mark.parametrize(
    ("export", "file", "old", "new", "cause"),
    [
        (sets.spreadsheet, "labels.csv", "shot 2", "gone", "line 4: the picture gone.jpg is miss"),
        (sets.spreadsheet, "labels.csv", "31.5", "wide", "line 3: xmax must be a number"),
        (sets.spreadsheet, "labels.csv", "31.5", "31,5", "line 3: it has more cells"),
        (sets.spreadsheet, "labels.csv", "xmax,ymax", "w,h", "line 1: .* no column for xmax, ymax"),
        (sets.spreadsheet, "labels.csv", "xmin,ymin,xmax,ymax", "x,y,w,h", "line 3: the header"),
        (sets.label_studio_yolo, "labels/shot 0.txt", "", "\0\0", "line 1: a row is a class"),
        (sets.cvat_voc, "Annotations/shot 1.xml", "31.5", "", "line 9: xmax must be a number"),
        (sets.cvat_voc, "Annotations/shot 1.xml", "</bndbox>", "", "line 10: this is not XML"),
        (sets.cvat_voc, "Annotations/shot 1.xml", ">80<", ">60<", "line 3: .* are for 60×60"),
        (sets.cvat_voc, "ImageSets/Main/Test.txt", "shot 9", "gone", "line 2: the picture gone"),
        (sets.cvat_darknet, "valid.txt", "shot 7", "shot 1", "line 2: the picture .* is missing"),
        (sets.labelimg_yolo, "shot 2.txt", "\n1 ", "\n2 ", "line 2: class 2 has no name"),
        (sets.labelimg_yolo, "shot 2.txt", "\n1 0.", "\n1 30.", "line 2: .* in pixels"),
        (sets.labelimg_yolo, "shot 1.txt", " 0.375000", "", "line 1: a row is a class number"),
        (sets.roboflow_yolo, "data.yaml", "../train/images", "gone", "line 1: gone is missing"),
        (sets.roboflow_yolo, "data.yaml", "nc: 2", "nc: : 2", "line 5: this is not YAML"),
        (sets.label_studio_coco, "result.json", "shot 1", "gone", r"line 9: images\[1\]: the pic"),
        (sets.label_studio_coco, "result.json", '"id": 2,', '"id": 2', "line 17: this is not JSON"),
        (sets.label_studio_coco, "result.json", "26.5", "null", "line 79: .* four numbers"),
    ],
)
def test_a_broken_label_names_its_file_and_line(export, file, old, new, cause, tmp_path):
    export(tmp_path)
    write(tmp_path / file, (tmp_path / file).read_text().replace(old, new, 1))
    with pytest.raises(UsageError, match=f"{file}, {cause}"):
        load(tmp_path)


def test_a_class_is_one_however_its_accents_are_encoded(tmp_path):
    sets.spreadsheet(tmp_path)
    text = sets.table().replace("cat", "be\u0301be\u0301", 1).replace("cat", "bébé")
    write(tmp_path / "labels.csv", text)
    assert load(tmp_path).classes == ("bébé", "no")
    assert sum(map(len, boxes_of(load(tmp_path, classes=["Be\u0301be\u0301"])).values())) == 6


def test_a_missing_or_damaged_picture_is_named(tmp_path):
    sets.labelimg_voc(tmp_path)
    picture = tmp_path / "shot 1.JPG"
    picture.write_bytes(picture.read_bytes()[:-600])
    with pytest.raises(UsageError, match=r"cannot read the picture .*shot 1.JPG: .*truncated"):
        load(tmp_path)
    picture.unlink()
    with pytest.raises(UsageError, match=r"shot 1.xml, line 3: the picture shot 1.jpg is missing"):
        load(tmp_path)


def test_stray_boxes_are_mended_or_dropped_and_counted(tmp_path):
    sets.labelimg_voc(tmp_path)
    boxes = [(30, 40, 10, 20), (-9, 5, 20, 99), (5, 5, 5, 9), (90, 5, 99, 9), *[(1, 2, 3, 4)] * 2]
    write(tmp_path / "shot 1.xml", sets.voc(Shot("shot 1", "", [("CAT", *box) for box in boxes])))
    write(tmp_path / "shot 4.xml", sets.voc(Shot("shot 4", "", [("no", 2, 4, 6, 8)]), (160, 120)))
    labelled = load(tmp_path)
    found = boxes_of(labelled)
    assert [box[1:] for box in found["shot 1"]] == [(0, 5, 20, 60), (1, 2, 3, 4), (10, 20, 30, 40)]
    assert found["shot 4"] == [("no", 1, 2, 3, 4)]
    assert len(labelled.classes) == 2
    for said in "swapped", "clipped", "without width", "outside", "twice", "resized":
        assert sum(said in note and note.endswith(": 1") for note in labelled.notes) == 1
    assert "taken as empty: 4" in labelled.notes[0]


@pytest.mark.parametrize(("done", "kept"), [(range(1, 8), 7), ([1, 5, 12], 3), (range(2, 12), 12)])
def test_the_rest_of_a_half_labelled_folder_is_no_negative(done, kept, tmp_path):
    for number in range(1, 13):
        Image.new("RGB", (80, 60), (20 * number, 0, 0)).save(tmp_path / f"{number}.png")
    for number in done:
        write(tmp_path / f"{number}.xml", sets.voc(Shot(str(number), "", [("cat", 2, 4, 9, 9)])))
    assert len(load(tmp_path).samples) == kept


def test_crowds_are_ignored_and_classes_can_be_chosen(tmp_path):
    sets.label_studio_coco(tmp_path)
    document = json.loads((tmp_path / "result.json").read_text())
    document["annotations"][2]["iscrowd"] = 1
    write(tmp_path / "result.json", json.dumps(document))
    labelled = load(tmp_path, classes=["NO"])
    labels = {one.path.stem: one.truth.labels.tolist() for one in labelled.samples}
    assert labelled.classes == ("no",)
    assert (labels["shot 1"], labels["shot 2"], labels["shot 5"]) == ([], [ignored_label(1)], [1])
    with pytest.raises(UsageError, match="no box of class 'cats'; they have cat"):
        load(tmp_path, classes=["cats"])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_stay_on_their_pixels_through_exif_rotation(orientation, tmp_path):
    stored = Image.new("L", (80, 60))
    stored.paste(255, (8, 16, 32, 24))
    stored.getexif()[0x0112] = orientation
    stored.save(tmp_path / "a.JPEG", exif=stored.getexif())
    upright = ImageOps.exif_transpose(stored)
    for image in [upright] + [stored] * (orientation > 4):
        shot = Shot("a", "", [("cat", *image.getbbox())])
        write(tmp_path / "a.xml", sets.voc(shot, image.size))
        labelled = load(tmp_path)
        assert boxes_of(labelled) == {"a": [("cat", *upright.getbbox())]}
    read = read_still(labelled.samples[0].path, Size(*upright.size))
    assert Image.fromarray(read[..., 0] > 128).getbbox() == upright.getbbox()


def test_grey_alpha_and_deep_pictures_are_ordinary(tmp_path):
    kinds = [
        (Image.new("L", (8, 8), 90), 90),
        (Image.new("RGB", (8, 8), (90,) * 3).quantize(), 90),
        (Image.new("I;16", (8, 8), 90 << 8), 90),
        (Image.new("LA", (8, 8), (90, 255)), 90),
        (Image.new("RGBA", (8, 8), (90, 0, 0, 0)), 255),
    ]
    for image, grey in kinds:
        image.save(tmp_path / "one.png")
        assert read_still(tmp_path / "one.png", Size(4, 2)).tolist() == [[[grey] * 3] * 4] * 2


def labelled_stills(folder, images):
    for name, image in images.items():
        write((folder / name).with_suffix(".txt"), "0 0.5 0.5 0.2 0.2")
        image.save(folder / name)
    return lambda **more: load(folder, classes=["cat"], **more)


def test_a_made_split_is_seeded_and_keeps_near_copies_together(tmp_path):
    images = {f"a{n}.png": noise(n) for n in range(30)}
    for n in range(30):
        images[f"b{n}.jpg"] = ImageEnhance.Brightness(noise(n, (160, 120))).enhance(0.8)
        images[f"c{n}.rf.same.png"], images[f"c{n}.rf.mirror.png"] = (
            noise(n),
            ImageOps.mirror(noise(n)),
        )
    loaded = labelled_stills(tmp_path, images)
    first, again, other = (splits_of(loaded(seed=seed)) for seed in (0, 0, 1))
    assert first == again != other
    assert Counter(first.values()) == {"train": 96, "val": 24}
    assert all(first[f"a{n}"] == first[f"b{n}"] == first[f"c{n}.rf.mirror"] for n in range(30))


def test_five_alike_pictures_still_leave_one_to_score_on(tmp_path):
    labelled = labelled_stills(tmp_path, {f"{n}.png": noise(0) for n in range(5)})()
    assert [len(split) for split in labelled.splits.values()] == [4, 1, 0]


def test_a_given_split_that_leaks_says_so(tmp_path):
    sets.roboflow_yolo(tmp_path)
    noise(2, (160, 120)).save(tmp_path / "test/images/shot 9.jpg", quality=30)
    (note,) = load(tmp_path).notes
    assert re.search(r"test split leaks.* 1 of its 2 .*shot 9.jpg of .*shot 2.jpg", note)
    write(tmp_path / "data.yaml", "train: train/images\nval: train/images\nnames: [cat, no]")
    labelled = load(tmp_path)
    assert not labelled.own_validation
    assert "kept in train only: 6" in " ".join(labelled.notes)


def test_one_cameras_stills_are_split_by_time_and_only_neighbours_leak(data, tmp_path):
    frames = [Image.fromarray(one) for one in pictures_of(data / "scenes/tud-stadtmitte.mp4")]
    loaded = labelled_stills(tmp_path / "a", {f"f{n}.jpg": frames[n] for n in range(40)})
    assert [one.path.stem for one in loaded().splits["val"]] == ["f36", "f37", "f38", "f39"]
    images = {f"train/{n}.jpg": frames[n] for n in range(0, 20, 2)}
    images |= {"val/late.jpg": frames[150], "test/next.jpg": frames[5]}
    (note,) = labelled_stills(tmp_path / "b", images)().notes
    assert note.startswith("The test split leaks")


@given(st.integers(0, 99), st.sampled_from([1, 7, 40]))
def test_groups_are_those_of_comparing_every_pair(seed, count):
    random = np.random.default_rng(seed)
    thumbnails = random.integers(0, 256, (count, 4), np.uint8)
    reach = np.atleast_2d(np.corrcoef(thumbnails) > 0.95)
    for _ in range(6):
        reach = reach @ reach
    assert groups_of_alike(thumbnails).tolist() == reach.argmax(axis=1).tolist()


def test_copies_are_found_among_thousands():
    random = np.random.default_rng(0)
    originals = random.integers(20, 236, (3000, 576))
    copies = originals + random.integers(-10, 11, originals.shape)
    groups = groups_of_alike(np.vstack([originals, copies]).astype(np.uint8))
    assert (groups[:3000] == np.arange(3000)).all()
    assert (groups[3000:] == groups[:3000]).mean() > 0.995


def test_stills_read_the_same_from_the_disk_and_past_its_limit(tmp_path, monkeypatch):
    sets.spreadsheet(tmp_path)
    samples, size = load(tmp_path).samples, Size(32, 32)
    monkeypatch.setattr(picture_file, "MAX_STILLS_BYTES", 4 * 32 * 32 * 3)
    expected = [read_still(one.path, size) for one in samples]
    with open_pictures(samples, size) as (opened, _):
        assert np.array_equal([opened.pictures[n] for n in range(10)], expected)
        for one in samples[:4]:
            one.path.unlink()
        assert np.array_equal([opened.pictures[n] for n in range(10)], expected)
        samples[4].path.unlink()
        with pytest.raises(UsageError, match="No such file"):
            opened.pictures[4]
