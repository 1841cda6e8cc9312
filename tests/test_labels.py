import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinywatch.app.street import CLASSES, write_street
from tinywatch.model.dataset import IGNORED
from tinywatch.model.errors import UsageError
from tinywatch.model.layout import Size
from tinywatch.model.mot import parse_mot, read_mot
from tinywatch.pipeline import footage
from tinywatch.pipeline.footage import load_footage

CLEAN = "1,7,10.5,20,30,40,1,-1,-1,-1\n1,8,90,0,30,10,0,-1,-1,-1\n4,7,500,0,5,5,1,-1,-1,-1\n"


def test_rows_become_clipped_boxes_on_frames_from_0():
    first, between, outside = parse_mot(CLEAN).truths([0, 1, 3], Size(100, 200))
    assert np.allclose(first.boxes_xyxy, [[0.105, 0.1, 0.405, 0.3], [0.9, 0, 1, 0.05]])
    assert first.labels.tolist() == [1, IGNORED]
    assert len(between.labels) == len(outside.labels) == 0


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
        (CLEAN + "5,1,2,3\n", "line 4 has 4 columns"),
        (CLEAN + "5,1,2,3,wide,5,1\n", "line 4 has 'wide'"),
        (CLEAN + "5,1,2,3,nan,5,1\n", "line 4 has 'nan'"),
        ("0,1,2,3,4,5\n", "frames count from 1"),
        ("frame,id,x1,y1,x2,y2\n" + CLEAN, "line 1 is a header with no column for width, height"),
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
        assert all(frame in labels.labelled_frames() for frame in labels.rows)


def test_classes_are_read_by_place_or_by_the_headers_name():
    expected = parse_mot("1,5,10,20,30,40,1,2,0.5\n")
    assert expected.class_numbers() == [2]
    assert parse_mot("1,5,10,20,30,40,1,2,0.5,a note\n") == expected
    assert parse_mot("Class ID,x,y,w,h,Frame\n2,10,20,30,40,1\n") == expected
    assert parse_mot("1,5,10,20,30,40,1,-4.1,-7.3,\n").class_numbers() == [1]


def test_frames_between_sparse_labels_are_not_taken_for_empty():
    labels = parse_mot("".join(f"{frame},1,0,0,5,5\n" for frame in (11, 21, 41)))
    assert list(labels.labelled_frames()) == [10, 20, 30, 40]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    video = tmp_path_factory.mktemp("clip") / "clip.mp4"
    return video, write_street(video, seed=0, frames=60)


def test_the_last_tenth_of_the_chosen_frames_is_held_out(clip):
    loaded = load_footage(*clip, slice(10, 50), CLASSES)
    assert (loaded.training_frames, loaded.held_out_frames) == ([*range(10, 46)], [46, 47, 48, 49])
    assert (len(loaded.training), len(loaded.held_out)) == (36, 4)


def test_a_long_video_is_thinned_to_fit_in_memory(clip, monkeypatch):
    monkeypatch.setattr(footage, "MAX_PICTURE_BYTES", 20 * 64 * 64 * 3)
    loaded = load_footage(*clip, classes=CLASSES, input_size=Size(64, 64))
    assert [*loaded.training_frames, *loaded.held_out_frames] == [*range(0, 60, 3)]


def test_labels_that_do_not_fit_the_video_are_refused(clip, tmp_path):
    video, labels = clip
    with pytest.raises(UsageError, match=r"class numbers \[1, 2\]"):
        load_footage(video, labels)
    (tmp_path / "long.txt").write_text(labels.read_text() + "200,1,5,5,20,20,1,1,1\n")
    with pytest.raises(UsageError, match="it has 60 frames, but the labels go on to 200"):
        load_footage(video, tmp_path / "long.txt", classes=CLASSES)
    (tmp_path / "large.txt").write_text("".join(f"{n},1,{n * 30},5,20,20\n" for n in range(1, 50)))
    with pytest.raises(UsageError, match="28 of 49 boxes are empty or outside"):
        load_footage(video, tmp_path / "large.txt")
