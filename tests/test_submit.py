"""What users submit, by call, configuration file and spreadsheet. No service has to run."""

import csv
import shutil
import threading
from contextlib import suppress
from dataclasses import replace
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.media import numbered, write_video
from tests.servers import publish
from tinywatch.model.errors import UsageError
from tinywatch.model.saved import Model
from tinywatch.pipeline import Client, keys
from tinywatch.pipeline.service.catalog import Catalog
from tinywatch.pipeline.service.config import Config
from tinywatch.pipeline.service.merge import apply
from tinywatch.pipeline.service.models import ModelFile
from tinywatch.pipeline.service.sheet import read_sheet
from tinywatch.pipeline.store import Store
from tinywatch.pipeline.watch.minutes import Minute

URL = "rtsp://admin:s3cret@127.0.0.1:9/main"


@pytest.fixture
def client(redis_url, toy_file):
    with Client(redis_url) as client:
        client.add_model(toy_file)
        yield client


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("submit")


def other_model(toy_file, path, classes=("red", "blue"), arch="other"):
    model = Model.load(toy_file)
    path.parent.mkdir(exist_ok=True)
    replace(model, spec=replace(model.spec, classes=classes, arch=arch)).save(path)
    return path


def test_streams_are_added_changed_and_removed(any_redis, toy_file):
    with Client(any_redis.url) as client:
        assert client.add_stream("gate", URL, model=toy_file, fps=2) == ["gate"]
        assert client.add_stream("gate", URL, model="toy", fps=2) == ["gate"]
        client.update_stream("gate", classes=["RED"], fps=None)
        (gate,) = client.streams()
        assert (gate.model, gate.fps, gate.classes, gate.state) == (
            "toy@1",
            None,
            ("RED",),
            "waiting",
        )
        assert "s3cret" not in client.status().model_dump_json()
        publish(any_redis.store, "gate", 3)
        any_redis.store.redis.config_set("maxmemory", 1)
        client.remove_stream("gate")
        assert client.streams() == []
        assert not any_redis.store.redis.keys("*gate*")


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("yard", {"model": "tyo"}, "no model 'tyo'; it has toy$"),
        ("yard", {"model": "toy@2"}, "toy@1 to toy@1"),
        ("yard", {"model": URL}, "cannot open the model"),
        ("yard", {"classes": ["blu"]}, "no class 'blu'; it has blue$"),
        ("yard", {"min_scor": 0.1}, "min_scor: there is no such setting; there is min_score"),
        ("yard", {"fps": 0}, "fps: must be greater than 0"),
        ("yard", {"fps": float("nan")}, "fps: must be"),
        ("yard", {"min_score": 50}, "min_score: must be less than or equal to 1"),
        ("Front door", {}, "such as Front-door"),
        (URL, {}, "1 to 64 letters"),
        ("gate", {"fps": 1}, "there is a stream gate with other settings"),
    ],
)
def test_a_wrong_request_is_refused_and_changes_nothing(client, name, settings, message):
    client.add_stream("gate", URL, model="toy")
    before = client.status()
    with pytest.raises(UsageError, match=message) as refusal:
        client.add_stream(name, URL, **{"model": "toy", **settings})
    assert "s3cret" not in str(refusal.value)
    assert client.status() == before


def test_streams_follow_a_models_latest_revision_unless_it_lacks_their_class(
    client, toy_file, tmp_path
):
    client.add_stream("gate", URL, model="toy", classes="red")
    client.add_stream("yard", URL, model="toy@1")
    assert client.add_model(other_model(toy_file, tmp_path / "new"), "toy").label == "toy@2"
    assert [one.model for one in client.streams()] == ["toy@2", "toy@1"]
    with pytest.raises(UsageError, match=r"streams\.gate\.classes: the model has no class 'red'"):
        client.add_model(other_model(toy_file, tmp_path / "cats", ("cat", "dog")), "toy")
    assert [one.label for one in client.models()] == ["toy@1", "toy@2"]


def test_a_file_of_the_same_name_replaces_no_other_streams_model(
    client, toy_file, tmp_path, monkeypatch
):
    for folder in "ab":
        path = other_model(toy_file, tmp_path / folder / "best", arch=folder)
        client.add_stream(folder, URL, model=path)
    assert [one.model for one in client.streams()] == ["best@1", "best-2@1"]
    monkeypatch.chdir(tmp_path / "b")
    with pytest.raises(UsageError, match=r"write \./best for the file"):
        client.add_stream("c", URL, model="best")


def test_a_model_that_does_not_run_is_refused(client, toy_file, tmp_path):
    replace(Model.load(toy_file), onnx=b"nonsense").save(tmp_path / "broken")
    with pytest.raises(UsageError, match="graph does not load"):
        client.add_model(tmp_path / "broken")


def test_a_folder_gives_a_stream_for_each_video(client, tmp_path):
    write_video(tmp_path / "day 1.mp4", numbered(2))
    shutil.copy(tmp_path / "day 1.mp4", tmp_path / "day 1.mov")
    assert client.add_stream("old", tmp_path, model="toy") == ["old-day-1", "old-day-1-2"]
    shutil.copy(tmp_path / "day 1.mp4", tmp_path / "caf\udce9.mp4")
    with pytest.raises(UsageError, match=r"caf\?\.mp4 is not UTF-8"):
        client.add_stream("old", tmp_path, model="toy")


def test_a_camera_cannot_push_out_a_files_events(client):
    client.add_stream("gate", "monday.mp4", model="toy")
    publish(Store(client.url), "gate", 3)
    with pytest.raises(UsageError, match="holds a file's events"):
        client.update_stream("gate", source=URL)


def test_clients_that_submit_at_once_lose_no_stream(client):
    def add(prefix):
        with Client(client.url) as own:
            for number in range(20):
                own.add_stream(f"{prefix}{number}", URL, model="toy")

    threads = [threading.Thread(target=add, args=(prefix,)) for prefix in "abc"]
    for step in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            step(thread)
    assert len(client.streams()) == 60


def configure(client, path, text, **options):
    path.write_text(text)
    return apply(Config.read(path), Catalog(Store(client.url)), **options)


def test_a_configuration_has_defaults_variables_and_anchors(client, tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "a/b@c%41")
    text = """\ufeff
x-slow: &slow {fps: 1}
Defaults:
  model: toy
  min-score: 0.3
streams:
  007: rtsp://admin:${SECRET}@127.0.0.1:9/$${x}
  no:
    <<: *slow
    URL: rtsp://127.0.0.1:9/
    classes: red, blue
"""
    assert configure(client, tmp_path / "c.yaml", text) == []
    client.add_stream("later", URL)
    got = [(one.name, one.fps, one.min_score, one.classes) for one in client.streams()]
    assert got == [
        ("007", None, 0.3, None),
        ("later", None, 0.3, None),
        ("no", 1, 0.3, ("red", "blue")),
    ]
    source = Config.read(tmp_path / "c.yaml").streams["007"].source
    assert source == "rtsp://admin:a%2Fb%40c%2541@127.0.0.1:9/${x}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"streams:\n  a:\n    source: {URL}\n    fsp: 2", r"line 4: streams\.a\.fsp: .* is fps$"),
        (f"streams:\n  a:\n    sorce: {URL}", r"line 3: streams\.a\.sorce: .* is source"),
        (f"streams:\n  a: {URL}\n  a: {URL}", r"line 3: streams\.a: it is given twice"),
        (f"streams:\n  a:\n    source: {URL}\n    model: tyo", r"line 4: .*it has toy"),
        (
            f"defaults:\n  model: toy\n  classes: [rde]\nstreams:\n  a: {URL}",
            "line 3: .*it has red",
        ),
        ("streams:\n  a: rtsp://u:${NOT_SET_HERE}@h/", "line 2: .*NOT_SET_HERE is not set"),
        (f"streams:\n  a: [{URL}\n", "line 3, column 1: this is not YAML"),
        (f"streams:\n  - {URL}", "line 1: streams: must be lines of"),
        (f"streams:\n  {URL}: a", "line 2: .*1 to 64 letters"),
        ("defaults: {model: toy}\nstreams:\n  a: gone.mp4", "line 3: .*no file .*gone.mp4"),
        ("streams:\n  a:\xa0b", "line 2 has a no-break space"),
        ("streams:\n\xa0\xa0a: b", "line 2 has a no-break space"),
        ("streams: !<%c0%80> a", "not YAML"),
        ("streams:\n\ta: b", "line 2, column 1: .*not tabs"),
        ('streams:\n  a: "~\\0/x"', "line 2: .*without NUL"),
        ("streams:\n  a: {source: rtsp://u:a,s3cret,b@h/}", "line 2: .*quotes around"),
        ("defaults: {model: toy}\nstreams:\n  a: h/v?pwd=s3cret", "line 3: .*no file"),
        ("defaults: {model: toy}\nstreams:\n  a: h/v?pwd=my@s3cret", "line 3: .*no file"),
        ("streams:\n  a: http://h:9?pwd=my@s3cret", "line 2: .*cannot tell the host"),
        ("defaults: {model: toy}\nstreams:\n  a: .", "line 3: .*is a folder"),
        ("stream:\n  a: b", "line 1: stream: .* is streams"),
        ("", "it needs `streams:`"),
        pytest.param("a: " + "[" * 100_000, "nest", id="deep"),
        pytest.param("a: &a [*a]", "nests too deep", id="recursive"),
        pytest.param("#" * (4 << 20) + "\n", "limit of 4 MB", id="large"),
    ],
)
def test_a_wrong_configuration_gives_its_place_and_no_password(client, tmp_path, text, message):
    with pytest.raises(UsageError, match=message) as refusal:
        configure(client, tmp_path / "c.yaml", text)
    assert "c.yaml" in str(refusal.value)
    assert "s3cret" not in str(refusal.value)
    assert client.streams() == []


def test_a_camera_that_slips_out_of_the_file_finds_its_counts_again(client, tmp_path):
    path, store = tmp_path / "c.yaml", Store(client.url)
    configure(client, path, text := f"defaults: {{model: toy}}\nstreams:\n  gate: {URL}\n")
    publish(store, "gate", 1, live=True)
    minute = Minute(start=5, counts={"object.appeared   red": 3})
    store.redis.hset(keys.state("gate"), "minute", minute.model_dump_json())
    configure(client, path, text.replace("gate", "gaet"))
    assert store.redis.ttl(keys.counts("gate")) > 0
    configure(client, path, text)
    assert [one.count for one in client.counts_over_time("gate")] == [3]
    assert store.redis.ttl(keys.counts("gate")) == -1
    client.remove_stream("gate")
    assert not store.redis.exists(keys.counts("gate"))


def test_the_file_and_later_changes_combine_at_each_start(client, toy_file, tmp_path):
    path, model = tmp_path / "c.yaml", other_model(toy_file, tmp_path / "mine")
    head = "defaults: {model: mine}\nstreams:\n"
    configure(client, path, head + "".join(f"  {name}: {URL}\n" for name in "abcd"))
    client.update_stream("a", fps=2)
    client.remove_stream("b")
    client.add_stream("e", URL)
    client.add_model(toy_file, "mine")
    text = head + f"  a: {{source: '{URL}', min_score: 0.2}}\n  b: {URL}\n  c: {URL}\n"
    assert configure(client, path, text) == [
        f"mine@2 stays in use, as it is newer than {model}",
        "a: fps stays 2; the file has the default",
        "b: in the file, but stays removed",
        "d: removed, as it is no longer in the file",
    ]
    got = [(one.name, one.fps, one.min_score) for one in client.streams()]
    assert got == [("a", 2, 0.2), ("c", None, None), ("e", None, None)]
    configure(client, path, text, file_wins=True)
    assert [(one.name, one.fps, one.model) for one in client.streams()] == [
        (name, None, "mine@3") for name in "abce"
    ]
    assert configure(client, tmp_path / "another.yaml", "defaults: {model: toy}") == []
    assert len(client.streams()) == 4


@given(st.text("streamsourcfp:- \n\t[]{}&*!|>'\"#$1,<", max_size=60))
def test_any_text_is_a_configuration_or_a_clear_refusal(scratch, text):
    (scratch / "c.yaml").write_text(f"streams:\n  a{text}")
    with suppress(UsageError):
        assert all(spec.source for spec in Config.read(scratch / "c.yaml").streams.values())


@given(
    st.lists(
        st.text("ab ,;\"'@/%#:\té", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=4
    ),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.sampled_from([[], [["Our cameras"], []]]),
)
def test_a_sheet_is_read_as_it_was_written(scratch, passwords, separator, encoding, title):
    with (scratch / "s.csv").open("w", encoding=encoding, newline="") as file:
        rows = [
            [f"c{n}", "rtsp://h/1", "admin", one, "0,5", "x"] for n, one in enumerate(passwords)
        ]
        header = ["Name", "URL", "User", "Password", "Min Score", "Location"]
        csv.writer(file, delimiter=separator).writerows([*title, header, *rows, [""] * 6])
    sheet = read_sheet(scratch / "s.csv")
    assert [unquote(urlsplit(row.values["source"]).password) for row in sheet.rows] == passwords
    assert ({row.values["min_score"] for row in sheet.rows}, sheet.ignored) == (
        {"0.5"},
        ["location"],
    )


def test_an_import_is_all_or_nothing_and_can_be_repeated(client, tmp_path):
    sheet = tmp_path / "cameras.csv"
    sheet.write_text(f"name,source,fps,classes\na,{URL},2,\nb,{URL},fast,\nc,{URL},,rde\n")
    with pytest.raises(UsageError, match=r"(?s)nothing was imported.*line 3: fps.*line 4: classes"):
        client.import_streams(sheet, model="toy")
    assert client.streams() == []
    sheet.write_text(f"name,source,fps\na,{URL},2\nb,{URL},\n")
    assert client.import_streams(sheet, model="toy", fps=1) == ["a", "b"]
    assert client.import_streams(sheet, model="toy", fps=1) == []
    assert client.import_streams(sheet, fps=3, update=True) == ["b"]
    assert [(one.fps, one.model) for one in client.streams()] == [(2, "toy@1"), (3, "toy@1")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"a,{URL}", "needs a header row"),
        (f"name,source,fsp\na,{URL},1", "the column fsp is no setting: call it fps"),
        (f"name,source\na,{URL}\na,{URL}", "lines 2 and 3 have the same name"),
        (f"name,source,classes\na,{URL},red,blue", "line 2 has more cells"),
        (f'name,source\na,"{URL}\nb,{URL}', "quotes do not pair up"),
    ],
)
def test_a_wrong_sheet_names_the_cause(tmp_path, text, message):
    (tmp_path / "s.csv").write_text(text)
    with pytest.raises(UsageError, match=message) as refusal:
        read_sheet(tmp_path / "s.csv")
    assert "s3cret" not in str(refusal.value)


def test_a_learning_stream_follows_its_students_and_a_rollback(redis_url, toy_file, exact):
    catalog = Catalog(Store(redis_url))

    def promote(number):
        file = ModelFile.of(replace(exact, min_scores=(number / 100,) * 2), "learned")
        catalog.change(lambda: catalog.promote("toy", file))
        return file.described.digest

    with Client(redis_url) as client:
        client.add_stream("toy", "rtsp://camera.example/", teacher=toy_file, learn=True)
        assert client.stream("toy").model == client.stream("toy").teacher == "toy@1"
        digests = [promote(1), promote(2)]
        assert client.stream("toy").model == "toy-2@2"  # its own name is the teacher's
        client.add_stream("pinned", "rtsp://camera.example/", model="toy-2@1")
        digests += map(promote, range(3, 14))
        assert [one.revision for one in client.models()[1:]] == [1, *range(4, 14)]
        assert not catalog.store.redis.exists(keys.model(digests[1]))
        restored = [client.rollback(name) for name in ("toy-2", "toy-2", "toy-2@4")]
        assert [digests.index(one.digest) + 1 for one in restored] == [12, 11, 4]
        assert client.stream("toy").model == "toy-2@16"
        for call, cause in [
            (lambda: client.rollback("toy"), "no earlier revision"),
            (lambda: client.update_stream("toy", model="toy-2@1"), "add --no-learn"),
            (lambda: client.mark_false("pinned", 0), "does not learn"),
            (lambda: client.mark_false("toy", 7), "no event 7"),
            (lambda: client.add_stream("file", "/a.mp4", learn=True), "detect --learn"),
        ]:
            with pytest.raises(UsageError, match=cause):
                call()
        client.update_stream("toy", learn=False, model="toy-2")
        promote(20)
        assert client.stream("toy").model == "toy-2@16"
        client.remove_stream("toy")
        client.add_stream("toy", "rtsp://another.example/", teacher="toy", learn=True)
        assert client.stream("toy").model == "toy@1"


def test_a_stream_without_a_model_gets_the_general_detector(redis_url):
    with Client(redis_url) as client:
        client.add_stream("gate", "rtsp://camera.example/", classes="person")
        client.add_stream("yard", "rtsp://camera.example/", learn=True)
        assert {one.model for one in client.streams()} == {"detr-resnet-50@1"}
        assert [one.origin for one in client.models()] == ["hf:facebook/detr-resnet-50"]
