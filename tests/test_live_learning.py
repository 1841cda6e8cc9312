"""A camera learns in a running service, from the toy model as its teacher."""

import time
from contextlib import ExitStack

import numpy as np
import pytest

from tests.command import wait_until
from tests.rig.clip import encode
from tests.scene import DAY, NIGHT, POSTER, crossing
from tests.service import Service, assert_none_missed, recording
from tests.yolo import write_yolo
from tinywatch.model.boxes import iou
from tinywatch.pipeline.learning.attention import STRANGE

LEARNING = {"learn": True, "teacher": "toy", "learn_minutes": 0.5}


def posters(event):
    overlaps = (iou(np.array(one.box), np.array(POSTER)) for one in event.detections)
    return [place for place, overlap in enumerate(overlaps) if overlap > 0.4]


@pytest.mark.parametrize("learns_again", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_camera_learns_and_is_audited(learns_again, toy_file, rtsp, tmp_path):
    day, night = (
        encode(crossing(600, floor, poster=True, seed=floor[0]), fps=10, gop=5, numbers=False)
        for floor in (DAY, NIGHT)
    )
    with ExitStack() as stack:
        service = stack.enter_context(Service(tmp_path))
        client = stack.enter_context(service.client())
        got = stack.enter_context(recording(client))
        player = stack.enter_context(rtsp.publish("yard", day))
        client.add_model(toy_file)
        client.add_stream("yard", url := rtsp.url("yard"), **LEARNING)

        # The teacher serves, with a false alarm of its own.
        (event,) = got.next_detections("yard")
        assert (event.model, event.audit) == ("toy@1", False)
        marking = service.run("feedback", "yard", event.seq, posters(event)[0])
        assert marking.returncode == 0, marking.stderr
        assert "choose one of its detections" in service.run("feedback", "yard", event.seq).stderr

        # Meanwhile, another library's model runs beside it.
        slow = write_yolo(tmp_path / "cells.onnx", "v8")
        client.add_stream("slow", url, model=slow)
        assert {one.label for one in got.next_detections("slow")[0].detections} == {"red", "blue"}
        (annex, *_) = service.named("tinywatch.pipeline.annex")
        client.add_stream("fast", url, model="toy")
        got.next_detections("fast")
        for one in (annexes := service.named("tinywatch.pipeline.annex")):
            one.suspend()
        assert_none_missed(got.next_detections("fast", 10))
        assert annex.nice() > service.family()[0].nice()
        for one in annexes:
            one.resume()
        client.remove_stream("slow", "fast")

        assert got.next_change("yard", "model.changed", 0, 200).model == "yard@1"
        served = [one for one in got.next_detections("yard", 15) if not one.audit][2:]
        assert {one.model for one in served} == {"yard@1"}
        assert not any(map(posters, served))
        assert np.mean([len(one.detections) == 2 for one in served]) > 0.8
        assert "TEACHER/MIN" in service.run("status").stdout

        # Night falls on eight cameras at once.
        names = ["yard", *(f"other{number}" for number in range(7))]
        for name in names[1:]:
            client.add_stream(name, url, model="yard@1", **LEARNING)
        for name in names:
            got.next_detections(name, 3)
        first = {name: len(got.detections[name]) for name in names}
        fell_s = player.change(night)
        for name in names:
            degraded = got.next_change(name, "stream.degraded", fell_s)
            assert degraded.cause == STRANGE
            assert degraded.time.timestamp() - fell_s < 10

        def audits(name):
            later = (one for one in got.detections[name] if one.time.timestamp() > fell_s + 1)
            return [one for one in later if one.audit and one.detections]

        wait_until(lambda: all(map(audits, names)))
        assert {one.model for one in audits("yard")} == {"toy@1"}
        budget = client.status().learning_budget
        assert budget.audits + budget.learners + budget.training <= budget.total + 0.02 < 2
        client.remove_stream(*names[1:])

        if learns_again:
            changed = got.next_change("yard", "model.changed", fell_s, 250)
            got.next_change("yard", "stream.online", changed.time.timestamp())
            player.change(day)
            time.sleep(5)
            assert client.stream("yard").state == "online"  # it has not forgotten the day
            assert service.run("models", "rollback", "yard@1").returncode == 0
            restored = client.stream("yard").model
            wait_until(lambda: got.detections["yard"][-1].model == restored)
        else:
            got.next_change("yard", "stream.online", player.change(day))
            changing_s = time.time()
            client.add_model(toy_file, "yard")
            got.next_change("yard", "model.changed", changing_s)
        got.next_detections("yard", 3)
        for name in names:  # through the night, and through both changes of model
            events = got.detections[name][first[name] :]
            assert [one.seq for one in events] == [*range(events[0].seq, events[-1].seq + 1)]
            slots = [int((one.pts_s + 0.002) * 5) for one in events if not one.audit]
            assert set(np.diff(slots)) == {1}, (
                name,
                events[0].time,
                np.flatnonzero(np.diff(slots) != 1),
            )

        kept = service.home / "lessons" / "embedded"
        assert [folder.name[:5] for folder in kept.iterdir()] == ["yard-"]
        client.remove_stream("yard")
        wait_until(lambda: not any(kept.iterdir()))
