"""The policies of learning: scenes, labels, the gate, mining, audits and the budget."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.scene import DAY, NIGHT, POSTER, SIZE, crossing
from tinywatch.model.dataset import BACKGROUND
from tinywatch.model.decoding import Detections
from tinywatch.model.errors import TinywatchError
from tinywatch.model.layout import FAST, MOBILENET, Size
from tinywatch.model.learning import gate, mining
from tinywatch.model.learning.grouping import scenes_of, typical
from tinywatch.model.learning.lesson import Box, Lesson, View, boxes_of
from tinywatch.model.learning.scenes import by_variety, likeness, thumbnail_of, unpack
from tinywatch.model.learning.veto import Veto, vetoed
from tinywatch.pipeline import Client, keys
from tinywatch.pipeline.frames import Scaler
from tinywatch.pipeline.learning import budget, curriculum, syllabus
from tinywatch.pipeline.learning.album import Album
from tinywatch.pipeline.learning.attention import DISAGREES, STRANGE, Attention
from tinywatch.pipeline.learning.principal import Principal
from tinywatch.pipeline.learning.records import Learning
from tinywatch.pipeline.learning.shelf import Shelf, Standing
from tinywatch.pipeline.service.status import Activities, Activity, Facts, Report
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.store import Store
from tinywatch.pipeline.video import Video

FLOOR = {floor: crossing(1, floor, labels=())[0] for floor in (DAY, NIGHT)}
VIEWS = {floor: View.of(picture, "gate", 0, 0) for floor, picture in FLOOR.items()}


def box_at(step, name="person", sure=True):
    left = step % 9 / 10
    return Box(name, (left, 0.2, left + 0.1, 0.6), 0.95, sure)


def lessons(times_s, floor=DAY, boxes=lambda n: (box_at(n),), source="gate"):
    return [
        Lesson(
            replace(VIEWS[floor], source=source, at_s=at_s, frame=n, mark=int(at_s * 100)), boxes(n)
        )
        for n, at_s in enumerate(times_s)
    ]


def found_in(boxes, score=0.9):
    corners = np.float32([box.corners for box in boxes]).reshape(-1, 4)
    return Detections(corners, np.full(len(boxes), score, "f4"), np.zeros(len(boxes), int))


@pytest.mark.parametrize("name", ["scenes/tud-stadtmitte", "video/car-detection"])
def test_a_scene_is_known_again_and_night_or_another_is_not(name, data):
    with Video(Source.parse(data / f"{name}.mp4")) as video:
        pictures = [
            Scaler().picture(one, Size(160, 120)) for one in video.frames() if one.index % 4 == 0
        ]
    seen = [Lesson(View.of(one, "a", n, n), ()) for n, one in enumerate(pictures)]
    known, later = unpack(typical(seen[: len(seen) * 2 // 3])), pictures[len(seen) * 2 // 3 :]

    def share_known(change):
        return np.mean([likeness(thumbnail_of(change(one)), known).any() for one in later])

    assert len(scenes_of(seen)) == 1
    assert share_known(lambda one: one) == 1
    assert share_known(lambda one: one // 7) == share_known(lambda _: FLOOR[NIGHT]) == 0
    if "tud" in name:  # the car park is grey, and the same wherever the camera points
        assert share_known(lambda one: one[..., 1:2].repeat(3, axis=2)) == 0
        assert share_known(lambda one: np.roll(one, 16, axis=1)) == 0


def test_objects_on_a_plain_floor_make_no_new_scene():
    pictures = crossing(100)[::4] + crossing(100, NIGHT)[::4] + crossing(40, seed=1)[::4]
    seen = [Lesson(View.of(one, "a", n, n), ()) for n, one in enumerate(pictures)]
    assert sorted(map(len, scenes_of(seen)))[-2:] == pytest.approx([25, 35], abs=2)


def test_variety_starts_with_an_empty_frame_and_takes_copies_last():
    busy = [thumbnail_of(one) for one in crossing(20)[::4]]
    thumbnails = [*busy, *[thumbnail_of(FLOOR[DAY])] * 6, *busy]
    order = list(by_variety(thumbnails))
    assert sorted(order) == [*range(16)]
    assert order[0] in range(5, 11)
    assert len({thumbnails[index].tobytes() for index in order[:6]}) == 6


def test_unsure_boxes_are_ignored_in_training_and_absent_in_scoring():
    corners = np.float32([[0, 0, 0.5, 0.5], [0, 0, 0.5, 0.48], [0.6, 0.6, 1, 1], [0, 0.6, 0.3, 1]])
    found = Detections(corners, np.float32([0.99, 0.95, 0.5, 0.99]), np.array([0, 0, 0, 1]))
    lesson = Lesson(VIEWS[DAY], boxes_of(found, ("Person", "dog"), (0.9, 0.9)))
    lesson = Lesson.from_bytes(content := lesson.to_bytes())
    trained = lesson.sample(["person"], to_train=True, hard=[box_at(7)])
    assert trained.truth.labels.tolist() == [1, -2, -2, BACKGROUND]
    assert lesson.sample(["person"], to_train=False).truth.labels.tolist() == [1]
    with pytest.raises(TinywatchError, match="damaged"):
        Lesson.from_bytes(content[:-1])


def test_the_gate_passes_only_enough_footage_and_agreement_all_over():
    training, held = lessons(range(40)), lessons(range(50, 110))
    perfect = [found_in(one.boxes) for one in held]

    def problems(training=training, held=held, found=perfect, classes=("person",)):
        return " ".join(gate.judge(training, held, found, classes).problems)

    assert gate.judge(training, held, perfect, ["person"]).passed
    assert "more footage of car" in problems(classes=("person", "car"))
    assert "finds 10 examples to train on" in problems(training=training[:10])
    assert "takes 5 s" in problems(held=lessons(np.arange(60) / 25))
    parked = lessons(np.arange(60) / 5, boxes=lambda _: (box_at(0),))
    assert "and 6 later ones" in problems(held=parked, found=[found_in([box_at(0)])] * 60)
    assert "person is 0.80, below" in problems(found=[found_in([])] * 12 + perfect[12:])
    assert "0.76 in the first half" in problems(found=[found_in([])] * 7 + perfect[7:])
    two = held + lessons(range(60), source="twin") + lessons(range(14), NIGHT, source="yard")
    assert "in one scene of yard" in problems(held=two, found=perfect * 2 + [found_in([])] * 14)
    assert not gate.judge([], [], None, ()).passed


def test_without_classes_the_common_ones_are_learned():
    def boxes(n):
        return box_at(n), box_at(n + 3, "Car"), box_at(n, "kite", sure=n < 4)

    assert set(gate.common_classes(lessons(range(40), boxes=boxes))) == {"person", "Car"}


def test_mining_asks_where_boxes_flicker_or_are_unsure():
    views = [one.view for one in lessons(np.arange(30) / 5)]
    found = [found_in([box_at(0)])] * 30
    found[10], found[20] = found_in([]), found_in([box_at(0)], score=0.55)
    counts = mining.doubts(views, found, [0.5])
    assert [view.frame for view in mining.most_doubtful(views, counts)] == [10, 20]
    taught = Lesson(views[0], (box_at(0), box_at(2), box_at(4, sure=False), box_at(6, "dog")))
    reported = [box_at(0), box_at(4), box_at(6)]
    assert mining.mistakes(taught, reported, ["person"]) == ([box_at(2)], [box_at(6)])


def test_a_mark_overrules_the_teacher_only_where_the_same_thing_shows():
    poster = Box("red", tuple(np.divide(POSTER, [*SIZE, *SIZE])), 0.9, True)
    marked, later = crossing(30, poster=True)[::25]
    veto, lesson = Veto.of(poster, marked), Lesson(VIEWS[DAY], (poster, box_at(1, "red")))
    for picture in later, (later * 0.7).astype(np.uint8):
        overruled = vetoed(lesson, [veto], picture.copy)
        assert (overruled.boxes, overruled.false_alarms) == (lesson.boxes[1:], (poster,))
    later[POSTER[1] : POSTER[3], POSTER[0] : POSTER[2]] = 200, 30, 30  # a real one stands there
    assert vetoed(lesson, [veto], later.copy).boxes == lesson.boxes


def test_the_album_has_every_moment_of_something_fast():
    album = Album("gate")
    for step in range(8):
        album.add(step / 5, step, FLOOR[DAY], [box_at(step)])
    assert [album.find(step / 5, box_at(step))[0].view.frame for step in range(8)] == [*range(8)]


def test_the_album_finds_the_picture_of_a_marked_box():
    album = Album("gate")
    for step in range(3000):
        album.add(step / 5, step, FLOOR[DAY], [box_at(0)] + [box_at(5)] * (step == 2001))
    assert album.find(500, box_at(0))[0].marked
    assert album.find(400.2, box_at(5))[0].view.frame == 2001
    assert album.find(400.2, box_at(7)) is None


@given(st.lists(st.floats(0, 5000), min_size=2, max_size=60, unique=True), st.floats(0, 5000))
def test_what_is_held_out_comes_last_and_was_never_trained_on(times_s, later_s):
    views = [one.view for one in lessons(sorted(times_s))]
    more = [*views, replace(views[-1], at_s=views[-1].at_s + later_s)]
    before, after = syllabus.Split.of([views]), syllabus.Split.of([more])
    assert before.holds_out(views[-1])
    assert not any(before.trains_on(one) and after.holds_out(one) for one in more)
    assert sorted(syllabus.evenly(times_s)) == sorted(times_s)


def verdict(agreement, lacking=()):
    problem = None if agreement >= gate.BAR else "low"
    return gate.Verdict([gate.ClassVerdict("person", 99, 99, agreement, problem)], list(lacking))


def test_learn_grows_the_student_when_it_misses_and_stops_when_agreement_stalls():
    assert syllabus.next_arch(FAST, [verdict(0.7)], is_last=False) == FAST
    assert syllabus.next_arch(FAST, [verdict(0.7)], is_last=True) == MOBILENET
    assert syllabus.next_arch(FAST, [verdict(0.7), verdict(0.8)], is_last=False) == MOBILENET
    assert syllabus.next_arch(FAST, [verdict(0.7), verdict(0.9)], is_last=True) == FAST
    assert syllabus.next_arch(FAST, [verdict(0.7, ["cars"])] * 2, is_last=True) == FAST
    live = {"live": True, "learned_all": False, "checked_all": False, "may_grow": True}
    assert not syllabus.is_done([verdict(0.99)], **live)
    assert syllabus.is_done([verdict(1)], **live)
    assert syllabus.share_to_hold(400) < syllabus.LEAST_HELD_SHARE < syllabus.share_to_hold(40)
    assert not syllabus.is_done([verdict(0.9), verdict(0.93)], **live)
    assert not syllabus.is_done([verdict(0.7), verdict(0.7)], **live)
    assert syllabus.is_done([verdict(0.93), verdict(0.93)], **live)


class Watched:
    """A stream with a student that knows the day, seen at 5 frames a second."""

    def __init__(self):
        self.now_s = 0.0
        self.attention = Attention(self.now_s)
        self.attention.meet(unpack(typical(lessons(range(3)))))

    def see(self, pictures, reported=()):
        for number, picture in enumerate(pictures):
            self.now_s += 0.2
            self.attention.see(self.now_s, number, thumbnail_of(picture), reported)
        return self.attention.urgency(self.now_s)

    def audit(self, boxes):
        question = self.attention.ask(self.now_s)
        self.attention.hear(self.now_s, question, Lesson(VIEWS[DAY], boxes), ["person"])
        return question


def test_audits_go_first_where_something_moves_without_a_box():
    watched, walking = Watched(), crossing(10, labels=(1,), fps=5)
    assert watched.see([FLOOR[DAY]] * 50) == 0
    assert watched.see(walking, [Box("person", (0, 0, 1, 0.5))]) == 0
    assert watched.see([*walking, *[FLOOR[DAY]] * 20]) > 0
    assert watched.audit((box_at(0),)).frame <= len(walking)  # and not a later, empty one
    assert 0 < watched.see([FLOOR[DAY]] * 650) < Watched().see([FLOOR[DAY]] * 650 + walking)


def test_what_stirs_in_vain_stops_asking():
    watched, leaf = Watched(), FLOOR[DAY].copy()
    leaf[20:40, 20:40] = 0
    asked = 0
    for _ in range(20):
        if watched.see([leaf, FLOOR[DAY]] * 6):
            asked += bool(watched.audit(()))
    assert 1 <= asked <= 5


def test_night_or_disagreement_degrades_a_stream_and_a_flash_does_not():
    watched = Watched()
    watched.see([FLOOR[DAY]] * 20 + [FLOOR[NIGHT]] * 8 + [FLOOR[DAY]] * 20)
    assert watched.attention.trouble is None
    watched.see([FLOOR[NIGHT]] * 22)
    assert (watched.attention.trouble, watched.attention.phase) == (STRANGE, "relearning")
    watched.see([FLOOR[DAY]] * 22)
    assert watched.attention.trouble is None
    for reported, trouble in ((), DISAGREES), (tuple(map(box_at, range(4))), None):
        for _ in range(12):
            watched.see([FLOOR[DAY]], reported)
            watched.audit(tuple(map(box_at, range(4))))
        assert watched.attention.trouble == trouble


PHASES = st.sampled_from(["gathering", "improving", "relearning", "auditing"])


@given(st.integers(1, 500), st.floats(0, 600), st.lists(st.tuples(st.sampled_from("abc"), PHASES)))
def test_however_many_streams_are_in_need_the_budget_holds(detectors, busy, streams):
    total = budget.total_of(detectors, busy)
    training = budget.most_rounds(total) * budget.round_share(total)
    _, allowances = budget.divide(total, training, dict(enumerate(streams)), set())
    assert 0 < total <= max(0.1 * detectors, detectors - busy)
    assert training + sum(one.learners + one.audits for one in allowances.values()) <= total + 1e-9
    for worker, phase in streams:
        assert getattr(allowances[worker], "audits" if phase == "auditing" else "learners") > 0


@given(st.floats(0.02, 3), st.floats(0.1, 4))
def test_a_worker_spends_its_share_and_no_more(rate, cost_s):
    purse, calls, spent_s = budget.Purse(), [], 0.0
    purse.rate = rate
    for now_s in np.arange(1, 400, 0.1):
        while calls and calls[0][0] <= now_s:
            purse.end(calls.pop(0)[1], cost_s)
        if purse.can_pay(now_s):
            calls.append((now_s + cost_s, purse.begin()))
            spent_s += cost_s
    assert 0.3 * min(rate, 1) * 400 <= spent_s <= rate * 400 + 3 * cost_s


def test_a_round_holds_out_the_latest_of_the_present_scene():
    day, night = lessons(range(40)), lessons(range(100, 140), NIGHT)
    parts = curriculum.divide(day + night, {day[-1].view.mark})
    assert parts.held == night[30:]
    assert parts.held_elsewhere == day[30:-1]
    assert set(parts.training) == {*day[:29], day[-1], *night[:29]}


def test_rounds_come_for_need_or_feedback_and_failures_back_off():
    times_s, standing = range(100), Standing(studied_s=60)
    assert curriculum.is_due(0, standing, "relearning", times_s, "")
    assert not curriculum.is_due(0, standing, "relearning", times_s[:70], "")
    assert not curriculum.is_due(0, standing, "auditing", times_s, "")
    assert curriculum.is_due(0, standing, "auditing", times_s[:61], "a new mark")
    history = []
    for _ in range(4):
        takes_over, changes = curriculum.after_round(0, standing, verdict(0.7), 0, "gathering")
        standing = standing.model_copy(update=changes)
        history.append((takes_over, standing.arch, standing.next_try_s))
    assert history == [(0, FAST, 0), (0, MOBILENET, 0), (0, MOBILENET, 300), (0, MOBILENET, 600)]
    assert not curriculum.after_round(0, standing, verdict(0.9), 0.95, "improving")[0]
    assert curriculum.after_round(0, standing, verdict(0.95), 0.9, "improving")[1]["improving"]
    assert not curriculum.after_round(0, standing, verdict(0.95), 0.95, "improving")[1]["improving"]


def test_a_full_shelf_keeps_what_is_marked_or_rare_and_opens_again(tmp_path):
    shelf, gathered = Shelf(tmp_path), lessons(range(5), NIGHT) + lessons(range(5, 100))
    gathered[50] = replace(gathered[50], marked=True)
    for lesson in gathered:
        shelf.add(lesson)
    shelf.update(failures=2)
    shelf.keep_within(most := sum(shelf.sizes.values()) // 3)
    assert sum(path.stat().st_size for path in tmp_path.glob("*.lesson")) <= most
    again = Shelf(tmp_path)
    times_s = {lesson.view.at_s for lesson in again.lessons}
    assert {50, 99} <= times_s
    assert min(times_s) < 5
    assert again.standing.failures == 2
    assert again.whole(again.lessons[0]).view.jpeg == VIEWS[NIGHT].jpeg


def test_a_blind_student_is_degraded_by_one_walker_and_a_late_one_is_not():
    walker, walking = (Box("person", (0, 0, 1, 0.5), 0.9, True),), crossing(12, labels=(1,), fps=6)
    blind, late = Watched(), Watched()
    for _ in range(15):
        for watched, reported in (blind, ()), (blind, ()), (late, ()), (late, walker):
            assert watched.see(walking, reported)
            watched.audit(walker)
    assert late.attention.trouble is None
    for _ in range(30):
        blind.see([FLOOR[DAY]])
        blind.audit(())
    assert blind.attention.trouble == DISAGREES


def test_a_marked_frame_teaches_only_its_mark_and_keeps_its_neighbours_from_the_gate():
    taught = lessons(range(40))
    marked = Lesson(taught[35].view, (), marked=True, false_alarms=(box_at(3),))
    assert [one.view.at_s for one in curriculum.divide([*taught, marked], ()).held] == [
        *range(30, 34),
        *range(37, 40),
    ]
    assert marked.sample(["person"], to_train=True).truth.labels.tolist() == [0, -1, -1, -1, -1]


def test_many_short_clips_are_no_long_stretch():
    clips = [lessons(np.arange(8) / 7, source=name) for name in "abcdef"]
    training, held = ([one for clip in clips for one in clip[part]] for part in np.s_[:6, 6:])
    assert "takes 5 s" in gate.what_is_lacking(training, held, ["person"])[0]


def test_a_round_never_takes_the_teacher_away():
    assert budget.divide(0.9, 1.0, {"gate": ("a", "gathering")}, set())[1]["a"].learners > 0.3


def test_a_stream_is_served_and_told_when_its_frames_cannot_be_kept(redis_url, toy_file, tmp_path):
    (tmp_path / "lessons").write_text("in the way")
    store = Store(redis_url)
    with Client(redis_url) as client:
        client.add_stream("gate", "rtsp://camera.example/", teacher=toy_file, learn=True)
        activity = Activity(state="online", learning=Learning(phase="gathering"))
        report = Activities(streams={"gate": activity}, owners={"gate": ""})
        store.redis.set(keys.activities(""), report.model_dump_json())
        store.redis.set(keys.STATUS, Report(facts=Facts(detectors_ready=2)).model_dump_json())
        Principal(store, tmp_path / "lessons", None).step()
        assert "cannot keep gathered frames" in client.stream("gate").learning.note
        assert client.status().learning_budget.learners > 1
