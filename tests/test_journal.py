from contextlib import closing

import pytest

from tests.test_store import event
from tinywatch.model.errors import UsageError
from tinywatch.pipeline.journal import Entry, Header, Journal
from tinywatch.pipeline.store import Position


def journal(path, fps="5", model="m", resume=True):
    return closing(Journal(path, Header(settings={"--fps": fps}), model, resume=resume))


@pytest.fixture
def out(tmp_path):
    path = tmp_path / "out.jsonl"
    with journal(path, resume=False) as first:
        first.note(Entry(stream="gate", source="a#1"))
        first.write([event(seq) for seq in range(3)])
    return path


def test_a_file_cut_anywhere_goes_on_after_its_last_whole_line(out):
    whole = out.read_bytes()
    for length in range(len(whole), 0, -1):
        out.write_bytes(whole[:length])
        lines = whole[:length].count(b"\n")
        with journal(out) as resumed:
            assert resumed.positions.get("gate", Position()) == Position(lines, lines)
        assert out.read_bytes() == b"".join(whole.splitlines(keepends=True)[:lines])


def test_what_would_lose_or_mix_results_is_refused(out):
    before = out.read_bytes()
    with pytest.raises(UsageError, match="add --resume"):
        journal(out, resume=False)
    with pytest.raises(UsageError, match="another --fps"):
        journal(out, fps="1")
    with journal(out), pytest.raises(UsageError, match="another run"):
        journal(out)
    copy = out.with_name("copy.jsonl")
    copy.write_bytes(before)
    with pytest.raises(UsageError, match="another --model"):
        journal(copy, model="other")
    assert out.read_bytes() == before


@pytest.mark.parametrize("content", [b"my notes", b'{"a": 1}', b"1,2,3\n"])
def test_some_other_file_is_left_as_it_is(content, tmp_path):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(UsageError, match="is not as"):
        journal(tmp_path / "other")
    assert (tmp_path / "other").read_bytes() == content
