"""Choosing a detector, sending a chunk again, and going on when memory runs out."""

import threading

import pytest

from tests.toy import rectangles
from tinywatch.model.decoding import Query
from tinywatch.model.errors import TinywatchError
from tinywatch.model.memory import GROW_AFTER_S, DeviceFullError, Halving
from tinywatch.pipeline import detector, dispatch
from tinywatch.pipeline.cluster.member import detector_pulse
from tinywatch.pipeline.detector import Answer, Detector, Request
from tinywatch.pipeline.dispatch import DetectorAwayError, Dispatcher, Route, choose

CHUNK = [Request("model", Query(), None)]
OUT_OF_MEMORY = "CUDA out of memory. Tried to allocate 20.00 MiB"


def route(*, near=True, has=True, in_flight=0, wait_s=0.0, at_s=0.0):
    made = Route(near, in_flight)
    made.answered(["model"] * has, 0.04, 0.04 + wait_s, at_s)
    return made


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        (route(in_flight=1), route(near=False)),
        (route(in_flight=1), route(has=False)),
        (route(), route(in_flight=1)),
        (route(in_flight=1), route(wait_s=0.5)),
        (route(near=False, has=False), route(in_flight=2)),
    ],
    ids=["near", "has the model", "idle", "others keep it busy", "has room"],
)
def test_the_better_detector_is_chosen(better, worse):
    assert choose({"a": worse, "b": better, "c": worse}, ["model"], 0.1) == "b"


@pytest.mark.parametrize(
    ("own_answered_s", "now_s", "chosen"), [(1, 1, None), (6, 6, "far"), (0.5, 1, "far")]
)
def test_another_nodes_busy_detector_is_left_alone_for_a_while_if_ours_answers(
    own_answered_s, now_s, chosen
):
    routes = {"own": route(in_flight=2, at_s=own_answered_s), "far": route(near=False, wait_s=0.1)}
    assert choose(routes, ["model"], now_s) == chosen


class Fake:
    def __init__(self, name):
        self.name = name

    def call(self, chunk, keep_waiting):
        while self.name == "hung" and keep_waiting():
            pass
        if self.name != "sound":
            raise DetectorAwayError(self.name)
        return Answer([], 0.01, frozenset([self.name]))


@pytest.mark.parametrize("fault", ["dead", "hung"])
def test_a_chunk_goes_to_another_detector(fault):
    dispatcher = Dispatcher(Fake)
    dispatcher.set_team({fault: True, "sound": False})
    assert dispatcher.reserve(CHUNK)().engines == {"sound"}


def test_a_chunk_waits_for_a_detector_but_not_for_ever_on_those_that_fail(monkeypatch):
    dispatcher = Dispatcher(Fake)
    threading.Timer(0.1, dispatcher.set_team, [{"sound": True}]).start()
    assert dispatcher.reserve(CHUNK)().engines == {"sound"}
    monkeypatch.setattr(dispatch, "RESEND_FOR_S", 0.6)
    dispatcher.set_team({"dead": True})
    with pytest.raises(DetectorAwayError):
        dispatcher.reserve(CHUNK)()


def test_a_detector_whose_gpu_fails_chunk_after_chunk_gives_up():
    def fetch_model(_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    broken = Detector(fetch_model, "cuda")
    for _ in range(3):
        assert detector_pulse(broken, "cuda")
        with pytest.raises(RuntimeError):
            broken.detect(CHUNK)
    with pytest.raises(TinywatchError, match="its GPU fails"):
        detector_pulse(broken, "cuda")


def test_batches_halve_until_they_fit_and_grow_again_later():
    state = {"fits": 5, "now_s": 0.0, "releases": 0, "error": OUT_OF_MEMORY}

    def work(part):
        if len(part) > state["fits"]:
            raise RuntimeError(state["error"])
        return list(part)

    halving = Halving(lambda: state.update(releases=state["releases"] + 1), lambda: state["now_s"])
    parts = halving.run(work, range(18))
    assert ([len(part) for part in parts], state["releases"]) == ([4, 4, 4, 4, 2], 2)
    assert [one for part in parts for one in part] == [*range(18)]
    state.update(fits=99, now_s=GROW_AFTER_S)
    assert [len(part) for part in halving.run(work, range(18))] == [8, 8, 2]
    state["fits"] = 0
    with pytest.raises(DeviceFullError):
        halving.run(work, range(3))
    state["error"] = "an illegal memory access"
    with pytest.raises(RuntimeError, match="illegal"):
        halving.run(work, range(3))


def test_a_detector_that_runs_out_of_memory_gives_the_same_boxes(toy_file, monkeypatch):
    chunk = [Request("toy", Query(), picture) for picture in rectangles(20, seed=3).pictures]
    expected = Detector(lambda _: toy_file.read_bytes(), "cpu").detect(chunk).found
    load_engine = detector.load_engine

    def load_cramped(*arguments):
        engine = load_engine(*arguments)
        begin = engine.begin

        def cramped(pictures, query):
            if len(pictures) > 6:
                raise RuntimeError(OUT_OF_MEMORY)
            return begin(pictures, query)

        engine.begin = cramped
        return engine

    monkeypatch.setattr(detector, "load_engine", load_cramped)
    short = Detector(lambda _: toy_file.read_bytes(), "cpu")
    found = short.detect(chunk).found
    assert short.batch_limit == 5
    assert [one.boxes_xyxy.tolist() for one in found] == [
        one.boxes_xyxy.tolist() for one in expected
    ]
    assert any(len(one.scores) for one in found)
