from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tinywatch.model.errors import TinywatchError, UsageError
from tinywatch.model.saved import Model
from tinywatch.pipeline.sources import Names, Source, expand, mend_name


@given(st.text("Zq#@:?&$ é", max_size=12))
def test_a_password_works_as_typed_and_is_never_shown(password):
    source = Source.parse(f"rtsp://admin:{password}@cam.example:554/main?token=Zq")
    parts = urlsplit(source.location)
    assert (unquote(parts.password), parts.hostname) == (password, "cam.example")
    assert (source.shown, source.name) == ("rtsp://cam.example:554", "cam.example")
    assert "Zq" not in repr(source)


def test_a_space_or_a_line_break_cannot_end_the_request():
    assert Source.parse(" http://h/my clip\r\n.mp4\n").location == "http://h/my%20clip%0D%0A.mp4"


@pytest.mark.parametrize("start", ["/", "rtsp://h/"])
def test_a_source_has_4096_characters_at_most(start):
    assert len(Source.parse(start.ljust(4096, "a")).location) == 4096
    with pytest.raises(UsageError, match="limit of 4096"):
        Source.parse(start.ljust(4097, "a"))


def test_percent_signs_are_escapes_only_where_they_can_be():
    assert Source.parse("RTSP://u:a%23b%z@h/").location == "rtsp://u:a%23b%25z@h/"


@pytest.mark.parametrize(
    "url", ["rtsp://u:sec/ret@h/", "rtsp://u:secret/path", "ftp://u:secret@h/", "rtsp://"]
)
def test_an_unclear_url_is_refused_without_being_repeated(url):
    with pytest.raises(UsageError) as refusal:
        Source.parse(url)
    assert "sec" not in str(refusal.value)


@pytest.mark.parametrize(
    "url", ["rtsp:/admin:secret@cam/main", "cam:554/main?token=secret", "rtsp:/cam/pw=secret"]
)
def test_a_mistyped_or_misplaced_url_hides_its_password(url):
    assert "secret" not in repr(Source.parse(url))
    with pytest.raises(UsageError) as refusal:
        Model.load(url)
    assert "secret" not in str(refusal.value)


@given(st.text(max_size=100))
def test_any_text_is_mended_into_a_name(text):
    name = mend_name(text)
    assert 1 <= len(name) <= 64
    assert not set(name) & set(" /:*?\"'\n\\")


def test_names_keep_their_script_and_stay_distinct():
    assert mend_name("Ворота (север) 2") == "Ворота-север-2"
    names = Names()
    assert [names.take(name) for name in ("a", "a-2", "a", "a")] == ["a", "a-2", "a-3", "a-4"]
    assert len(names.take("x" * 64)) == len(names.take("x" * 64)) == 64


def test_a_folder_gives_its_videos_in_order(tmp_path):
    (tmp_path / "day2").mkdir()
    for name in ("b.MP4", "a.mkv", "day2/a.ts", "notes.txt", "._b.mp4"):
        (tmp_path / name).touch()
    found = [source.location.removeprefix(f"{tmp_path}/") for source in expand(tmp_path)]
    assert found == ["a.mkv", "b.MP4", "day2/a.ts"]
    (tmp_path / "none").mkdir()
    with pytest.raises(TinywatchError, match="holds no video files"):
        expand(tmp_path / "none")
