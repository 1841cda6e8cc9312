import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.media import pictures_of
from tests.sets import load, noise, write
from tinywatch.app.street import CLASSES, write_street
from tinywatch.model.dataset import IGNORED
from tinywatch.model.errors import UsageError
from tinywatch.model.labels.mot import parse_mot, read_mot
from tinywatch.model.layout import Size
from tinywatch.pipeline.footage import open_pictures

CLEAN = "1,7,10.5,20,30,40,1,-1,-1,-1\n1,8,90,0,30,10,0,-1,-1,-1\n4,7,500,0,5,5,1,-1,-1,-1\n"


@pytest.mark.parametrize("names", ["img1/{:06}.jpg", "frame_{}.PNG", "images/20260101{}.jpg"])
def test_rows_become_clipped_boxes_on_numbered_stills(names, tmp_path):
    write(tmp_path / "det/det.txt", "1,-1,5,5,5,5,0.9,-1,-1,-1\n")
    write(tmp_path / "gt/gt.txt", CLEAN + "2,9,1,1,9,9,1,-1,-1,-1\n")
    paths = [tmp_path / names.format(n + names.startswith("img")) for n in range(4)]
    for seed, path in enumerate(paths):
        path.parent.mkdir(exist_ok=True)
        noise(seed, (100, 200)).save(path)
    labelled = load(tmp_path)
    assert [one.path for one in labelled.samples] == paths
    assert (labelled.classes, labelled.splits["val"]) == (("person",), labelled.samples[3:])
    first, _, between, outside = (one.truth for one in labelled.samples)
    assert np.allclose(first.boxes_xyxy, [[0.105, 0.1, 0.405, 0.3], [0.9, 0, 1, 0.05]])
    assert first.labels.tolist() == [1, IGNORED]
    assert len(between.labels) == len(outside.labels) == 0
    write(tmp_path / "gt/labels.txt", "dog\ncat\n")
    assert load(tmp_path / "gt/gt.txt").classes == ("dog",)
    paths[3].unlink()
    with pytest.raises(
        UsageError, match=r"gt.txt, line [13]: the picture of frame [14] is missing"
    ):
        load(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace(",", " "),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("10.5", '"10.5"'),
        "Gate camera 2, March 2026\n\nFrame,ID,Left,Top,Width,Height,Flag\n" + CLEAN,
    ],
)
def test_labels_as_people_save_them_read_the_same(text, tmp_path):
    (tmp_path / "gt.txt").write_bytes(text.encode())
    assert read_mot(tmp_path / "gt.txt") == parse_mot(CLEAN)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        (CLEAN + "5,1,2,3\n", "line 4: it has 4 columns"),
        (CLEAN + "5,1,2,3,wide,5,1\n", "line 4: it has 'wide'"),
        (CLEAN + "5,1,2,3,nan,5,1\n", "line 4: it has 'nan'"),
        ("1,1,5,x,,\n" + CLEAN, "line 1: it has 4 columns"),
        ("0,1,2,3,4,5\n", "frames count from 1"),
        ("frame,id,x1,y1,x2,y2\n" + CLEAN, "line 1: the header has no column for width, height"),
    ],
)
def test_a_broken_label_names_its_line(text, cause):
    with pytest.raises(UsageError, match=cause):
        parse_mot(text)


@given(st.text('0123456789,;.-e \t\n"#x', max_size=80))
def test_any_text_is_read_or_refused(text):
    try:
        labels = parse_mot("1,1,1,1,1,1\n" + text)
    except UsageError as error:
        assert "line" in str(error)
    else:
        assert all(frame in labels.labelled_frames() for frame in labels.boxes)


def test_classes_are_read_by_place_or_by_the_headers_name():
    expected = parse_mot("1,5,10,20,30,40,1,2,0.5\n")
    assert expected.boxes[0][0].name == "2"
    assert parse_mot("1,5,10,20,30,40,1,2,0.5,a note\n") == expected
    assert parse_mot("Class ID,x,y,w,h,Frame\n2,10,20,30,40,1\n") == expected
    for place_in_the_world in "-4.1,-7.3,", "4,7.3,0":
        assert parse_mot(f"1,5,10,20,30,40,1,{place_in_the_world}\n").boxes[0][0].name == "1"


def test_frames_between_sparse_labels_are_not_taken_for_empty():
    labels = parse_mot("".join(f"{frame},1,0,0,5,5\n" for frame in (11, 21, 41)))
    assert list(labels.labelled_frames()) == [10, 20, 30, 40]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    video = tmp_path_factory.mktemp("clip") / "clip.mp4"
    return video, write_street(video, seed=0, frames=60)


def test_the_last_tenth_of_the_chosen_frames_is_held_out(clip):
    video, labels = clip
    labelled = load(video, labels=labels, frames=slice(10, 50), classes=CLASSES)
    frames = {name: [one.frame for one in split] for name, split in labelled.splits.items()}
    assert frames == {"train": [*range(10, 46)], "val": [46, 47, 48, 49], "test": []}
    pictures = pictures_of(video)
    with open_pictures(labelled.samples[::-7], Size(*Image.fromarray(pictures[0]).size)) as opened:
        for index, sample in enumerate(opened[1]):
            errors = [abs(opened[0].pictures[index] - one.astype(int)).mean() for one in pictures]
            assert np.argmin(errors) == sample.frame


def test_a_folder_of_videos_finds_each_ones_labels(data):
    labelled = load(data / "scenes")
    ends = {one.path.stem: one.frame for one in labelled.splits["train"]}
    assert ends == {"pets09-s2l1": 714, "tud-campus": 63, "tud-stadtmitte": 160}
    assert len(load(data / "scenes/tud-campus.mp4").samples) == 71


def test_labels_that_do_not_fit_the_video_are_refused(clip, tmp_path):
    video, labels = clip
    with pytest.raises(UsageError, match=r"class numbers \[1, 2\]"):
        load(video, labels=labels)
    long = write(tmp_path / "long.txt", labels.read_text() + "200,1,5,5,20,20,1,1,1\n")
    held_out = load(video, labels=long, classes=CLASSES).splits["val"]
    with pytest.raises(UsageError, match="it has 60 frames, but the labels go on to 200"):
        open_pictures(held_out, Size(64, 64)).__enter__()
    large = write(
        tmp_path / "large.txt", "".join(f"{n},1,{n * 30},5,20,20\n" for n in range(1, 50))
    )
    with pytest.raises(UsageError, match="28 of 49 boxes lie outside"):
        load(video, labels=large)
    with pytest.raises(UsageError, match="line 3: frame 2000000000 is past the limit"):
        load(video, labels=write(long, "1,1,1,1,1,1\n2,1,1,1,1,1\n2000000000,1,1,1,1,1"))
