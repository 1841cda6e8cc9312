"""Two minutes of the soak, and that its checks can fail."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from tests.soak import checks
from tests.soak.readers import Receipts
from tests.soak.record import Change, Seen, Tenure
from tests.soak.run import soak


def test_two_minutes_of_faults_lose_nothing(toy_file, tmp_path):
    run = soak(tmp_path, toy_file, seconds=120, seed=0)
    assert run.breaches == []


def sound_record():
    def file(name):
        pair = ("object.appeared", name), ("object.left", f"{name}-end")
        return [Change(b"1-0", kind, id_, name, None, ()) for kind, id_ in pair]

    frames = [Seen(b"1-0", n, n, n / 25, 7, "then") for n in range(3)]
    camera = [Seen(b"1-0", n, 5 * slot, slot / 5, 7, "then") for n, slot in enumerate([0, 1, 4, 5])]
    detections = {"a": frames, "b": [*frames], "camera": camera}
    tenures = {"camera": {"owner": Tenure(0, 0, published=4, dropped=2)}}
    changes = file("a") + file("b")
    kept = {"detections": detections, "changes": changes, "tenures": tenures}
    return SimpleNamespace(**kept, troubles=[], lock=nullcontext())


def breaches(record):
    found = checks.check_numbers(record), checks.check_files(record, "ab", 3)
    found += checks.check_pairs(record), checks.check_drops(record, ["camera"])
    return "\n".join(line for lines in found for line in lines)


@pytest.mark.parametrize(
    ("spoil", "told"),
    [
        (lambda it: it.detections["camera"].pop(1), "seq 2 stands where 1 belongs"),
        (lambda it: it.detections["b"].pop(), "are not its 3 frames"),
        (lambda it: it.detections["b"].append(it.detections["b"].pop()._replace(boxes=8)), "boxes"),
        (lambda it: it.changes.pop(), "never closed"),
        (lambda it: it.changes.pop(2), "closes nothing"),
        (lambda it: it.changes.append(it.changes[0]), "published 2 times"),
        (lambda it: setattr(it.tenures["camera"]["owner"], "dropped", 1), "2 frames are missing"),
    ],
)
def test_the_checker_finds_what_is_amiss(spoil, told):
    record = sound_record()
    assert not breaches(record)
    spoil(record)
    assert told in breaches(record)


def test_a_reader_that_lacks_an_event_or_gets_one_twice_is_found():
    record, sink, reader = sound_record(), Receipts(["a"]), Receipts(once=True)
    sink.add({"type": "object.appeared", "id": "a"})
    assert [one[0] for one in sink.missing(record, ["a"])] == ["a-end"]
    for seq, time in (0, "then"), (0, "then"), (3, "lost in a power cut"):
        reader.add({"type": "detections", "stream": "camera", "seq": seq, "time": time})
    reader.add({"type": "gap", "stream": "camera", "cause": "events 1 to 1 are no longer in Redis"})
    assert [one[0][1] for one in reader.missing(record, ["camera"])] == [2, 3]
    assert len(reader.disorders) == 2
