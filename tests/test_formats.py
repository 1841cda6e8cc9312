"""Today's code opens all that each earlier format stored, and refuses a later one."""

import json
import re
import shutil
from contextlib import closing
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy

from tests.formats.stored import FOLDER, VERSIONS, sure_boxes, trainer_of
from tests.toy import rectangles
from tinywatch.model import checkpoint
from tinywatch.model.errors import TinywatchError
from tinywatch.model.learning.lesson import Lesson, decode_jpeg
from tinywatch.model.saved import Model, from_bytes
from tinywatch.pipeline import Client, keys
from tinywatch.pipeline.evidence.archive import Archive
from tinywatch.pipeline.journal import Header, Journal
from tinywatch.pipeline.learning.shelf import Shelf
from tinywatch.pipeline.programs import home
from tinywatch.pipeline.service.folder import evidence_folder, lasting_redis, lessons_folder
from tinywatch.pipeline.store import Position, Store
from tinywatch.pipeline.watch.watcher import Watcher
from tinywatch.workers.storage import RunFolder

KEPT = sorted(FOLDER.glob("[0-9]*"), key=lambda folder: int(folder.name))
LATER = 1000


def record_of(folder):
    return json.loads((folder / "record.json").read_text())


@pytest.fixture(params=KEPT, ids=lambda folder: folder.name)
def kept(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "kept")


@pytest.fixture
def state(kept, monkeypatch):
    (kept / "home/programs").symlink_to(home() / "programs")
    monkeypatch.setenv("TINYWATCH_HOME", str(kept / "home"))
    with lasting_redis() as server, Client() as client, (store := Store(server.url)).redis:
        yield SimpleNamespace(client=client, store=store, **record_of(kept))


def holds(whole, part):
    """Later releases may add fields."""
    if isinstance(part, dict):
        return all(name in whole and holds(whole[name], one) for name, one in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def as_json(records):
    return [one.model_dump(mode="json") for one in records]


def with_later_manifest(path):
    entries = safetensors.numpy.load(path.read_bytes())
    manifest = json.loads(entries["manifest"].tobytes()) | {"format_version": LATER}
    entries["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    return safetensors.numpy.save(entries)


def open_journal(folder, settings):
    return closing(Journal(folder / "events.jsonl", Header(settings=settings), resume=True))


def test_the_last_folder_is_of_todays_versions():
    assert record_of(KEPT[-1])["versions"] == VERSIONS, "run `python -m tests.formats.make`"


def test_the_model_finds_what_it_found(kept):
    found = sure_boxes(Model.load(kept / "model"), rectangles(8, seed=1).pictures)
    np.testing.assert_allclose(found, record_of(kept)["boxes"], atol=0.02)


def test_the_checkpoint_gives_the_models_weights(kept):
    trainer = trainer_of((model := Model.load(kept / "model")).spec)
    checkpoint.restore(trainer, (kept / "checkpoint").read_bytes())
    assert trainer.progress.done == 1
    weights = trainer.trained().state_dict()
    for name, weight in model.weights.items():
        np.testing.assert_array_equal(weights[name].numpy(), weight)
    assert RunFolder.of(kept / "model", None).record()["finished"]


def test_the_journal_knows_where_its_job_stopped(kept):
    settings = json.loads((kept / ".events.jsonl.job").read_text().splitlines()[0])["settings"]
    with open_journal(kept, settings) as journal:
        assert journal.positions == {"short": Position(5, 5)}
        assert [one.finished_at_seq for one in journal.entries.values()] == [5]


def test_the_state_has_its_streams_models_and_sink(state):
    client = state.client
    streams = {one["name"]: one for one in as_json(client.streams())}
    assert streams.keys() == state.streams.keys()
    assert holds(streams, state.streams)
    assert streams["short"]["state"] == "finished"
    assert [one.digest for one in client.models()] == state.models
    assert [client.model(name).min_scores[0] for name in ("toy@1", "toy")] == [0.5, 0.6]
    (sink,) = client.sinks()
    assert (sink.name, sink.kind, bool(sink.delivered)) == ("hook", "webhook", True)


def test_the_state_has_its_events_and_the_groups_position(state):
    client = state.client
    changes = [[one.id, one.type] for one in client.history(limit=1000).events]
    assert changes[-len(state.changes) :] == state.changes
    events = client.history("short", types=["detections"]).events[::-1]
    assert holds(as_json(events[: len(state.handled)]), state.handled)
    with client.subscribe("short", group="alerts") as inbox:
        assert inbox.poll(30) == events[len(state.handled)]


def test_the_half_read_file_goes_on_with_its_tracks_and_counts(state):
    client, store = state.client, state.store
    with client.subscribe("long", start="beginning") as inbox:
        events = [*islice(inbox, store.redis.xlen(keys.detections("long")))]
    assert [(one.seq, one.frame) for one in events] == [(n, n) for n in range(len(events))]
    assert client.stream("long").state != "finished"
    job = store.redis.hget(keys.state("long"), "job").decode()
    claim = store.claim("long", job, Position())
    assert claim.position == Position.after(events[-1])
    assert Watcher("long", job, claim.remembered).has_tracks
    crossings = client.history("long", types=["line.crossed"], limit=1000).events
    by_direction = client.counts("long").lines["middle"].values()
    assert sum(sum(one.values()) for one in by_direction) == len(crossings) > 0
    assert client.counts_over_time("gate")


def test_the_state_has_its_evidence_and_gathered_frames(state):
    url = state.client.url
    (event, *_) = state.client.history("gate", types=["object.appeared"]).events[::-1]
    _, jpeg = Archive(evidence_folder(url)).get(event.snapshot, 0)
    assert decode_jpeg(jpeg).shape == (event.height, event.width, 3)
    (folder,) = lessons_folder(url).iterdir()
    files, shelf = len([*folder.glob("*.lesson")]), Shelf(folder)
    assert len([decode_jpeg(shelf.whole(one).view.jpeg) for one in shelf.lessons]) == files > 0


def test_files_of_a_later_format_are_refused(kept):
    with pytest.raises(TinywatchError, match=f"format version is {LATER}"):
        from_bytes(with_later_manifest(kept / "model"))
    trainer = trainer_of(Model.load(kept / "model").spec)
    with pytest.raises(TinywatchError, match=f"format version is {LATER}"):
        checkpoint.restore(trainer, with_later_manifest(kept / "checkpoint"))
    with pytest.raises(TinywatchError, match=f"format version is {LATER}"):
        Lesson.from_bytes(with_later_manifest(next(kept.rglob("*.lesson"))))
    (standing := kept / "standing.json").write_text('{"version": 1}')
    for name in standing, "model.run/run.json", ".events.jsonl.job":
        text = re.sub(r'(version": ?)\d+', rf"\g<1>{LATER}", (kept / name).read_text())
        (kept / name).write_text(text)
    with pytest.raises(TinywatchError, match=f"format version {LATER}"):
        RunFolder.of(kept / "model", None).record()
    with pytest.raises(TinywatchError, match=r"standing\.json is of a later"):
        Shelf(kept)
    with pytest.raises(TinywatchError, match=r"events\.jsonl\.job has the format of a later"):
        open_journal(kept, {})
    assert (kept / name).read_text() == text


@pytest.mark.parametrize(
    ("key", "field", "read"),
    [
        (keys.WANTED, "long", Client.streams),
        (keys.MODELS, "toy", Client.models),
        (keys.SINKS, "hook", Client.sinks),
    ],
    ids=["stream", "model", "sink"],
)
def test_state_of_a_later_format_is_refused(state, key, field, read):
    record = json.loads(state.store.redis.hget(key, field)) | {"version": LATER}
    state.store.redis.hset(key, field, json.dumps(record))
    with pytest.raises(TinywatchError, match="later tinywatch"):
        read(state.client)
