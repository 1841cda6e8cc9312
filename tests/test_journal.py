from contextlib import closing

import pytest

from tests.servers import event
from tinywatch.model.errors import UsageError
from tinywatch.pipeline.journal import Entry, Header, Journal
from tinywatch.pipeline.plan import list_tasks, name_tasks
from tinywatch.pipeline.store import Position


def journal(path, fps="5", resume=True):
    return closing(Journal(path, Header(settings={"--fps": fps}), resume=resume))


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
    with pytest.raises(UsageError, match="which has its settings"):
        journal(copy)
    assert out.read_bytes() == before


@pytest.mark.parametrize("content", [b"my notes", b'{"a": 1}', b"1,2,3\n"])
def test_some_other_file_is_left_as_it_is(content, tmp_path):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(UsageError, match="is not as"):
        journal(tmp_path / "other")
    assert (tmp_path / "other").read_bytes() == content


def test_a_finished_source_is_known_when_moved_and_read_again_when_changed(tmp_path):
    out, video = tmp_path / "out.jsonl", tmp_path / "gate.mp4"
    url = "http://u:secret@nvr.example/1?key=secret"
    video.write_bytes(b"a" * 100_000)

    def plan(*sources):
        with journal(out) as opened:
            tasks = list_tasks(sources, None)
            name_tasks(tasks, opened)
            for task in (task for task in tasks if not opened.positions.get(task.name)):
                opened.write([event(0, task.name)])
                sizes = {"size_bytes": task.size_bytes, "finished_at_seq": 1}
                opened.note(Entry(stream=task.name, source=task.key, **sizes))
        return [(task.name, task.position.seq, task.done) for task in tasks]

    plan(video, url)
    (tmp_path / "moved").mkdir()
    video = video.rename(tmp_path / "moved" / "gate.mp4")
    assert plan(url, video) == [("nvr.example", 1, True), ("gate", 1, True)]
    video.write_bytes(b"a" * 200_000)
    assert plan(video) == [("gate", 1, False)]
    video.write_bytes(b"b" * 100_000)
    assert plan(video, url.replace("/1", "/2")) == [
        ("gate-2", 0, False),
        ("nvr.example-2", 0, False),
    ]
    assert b"secret" not in (tmp_path / ".out.jsonl.job").read_bytes()
