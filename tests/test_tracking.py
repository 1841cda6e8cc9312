"""The tracker on generated scenes, whose truth is known."""

import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.traffic import MIDDLE, ROADS, Play, noisy, person, road, rules_of
from tinywatch.pipeline.watch import tracker
from tinywatch.pipeline.watch.watcher import Watcher

CAR = 500, 400, 760, 500
YARD = {"zones": {"yard": {"points": [[0.3, 0], [0.7, 0], [0.7, 1], [0.3, 1]], "dwell": 1}}}


def numbers(play):
    return {number for tracks in play.tracks for number in tracks.values()} - {None}


@pytest.mark.parametrize("kind", ["fast", "hidden", "flipping"])
def test_vehicles_at_five_frames_a_second_are_each_counted_once_for_what_they_are(kind):
    frames, truth = road(0, **ROADS[kind], missed=0)
    play = Play(MIDDLE).run(frames)
    assert play.counts() == truth
    assert len(play.of("object.appeared")) == truth.total() > 50


@pytest.mark.parametrize("fps", [2, 5, 12, 30])
def test_counts_hold_at_any_rate_and_through_dropped_frames(fps):
    frames, truth = road(1, fps=fps, seconds=30, lengths_a_second=(1, 2.5), missed=0)
    play, chance = Play(MIDDLE), random.Random(0)
    for number, rows in enumerate(frames):
        if number % 2 or chance.random() > 0.3:
            play.show(rows, pts_s=number / fps)
    assert play.counts() == truth


def test_a_track_is_null_until_it_is_seen_again_and_a_flicker_gets_none():
    play = Play().show([person(100)], times=3).show([person(100), person(900)])
    play.show([person(100)], times=9)
    assert [tracks[0] for tracks in play.tracks[:3]] == [None, 1, 1]
    assert numbers(play) == {1}


def test_faint_boxes_continue_a_track_and_start_none():
    play = Play()
    for x in range(100, 700, 12):
        walker, ghost = person(x, score=0.9 if x < 200 else 0.3), person(x, 200, score=0.3)
        play.show([walker] * (x < 200), [walker] * (x >= 200) + [ghost])
    assert play.tracks[-1] == {0: 1}
    assert len(play.events) == 1


@pytest.mark.parametrize("sees_people", [True, False])
@pytest.mark.parametrize("fps", [2, 5, 25])
def test_a_parked_car_appears_once_whoever_walks_in_front(sees_people, fps):
    chance, play = random.Random(fps), Play(YARD | {"lines": {"kerb": [[0.49, 0], [0.49, 1]]}}, fps)
    for frame in range(200 * fps):
        at_s, rows = frame / fps % 40, []
        x = 300 + 60 * min(at_s - 10, max(5.5, at_s - 20))  # it stands in front for 15 s
        if at_s > 10 and x < 1200:
            rows += [("person", 0.9, noisy((x - 40, 330, x + 40, 540), chance))] * sees_people
        seen = [(CAR[0], min(x - 40, CAR[2])), (max(x + 40, CAR[0]), CAR[2])]
        left, right = max(seen, key=lambda part: part[1] - part[0]) if at_s > 10 else CAR[::2]
        if right - left > 110:
            rows.append(("car", 0.8, noisy((left, CAR[1], right, CAR[3]), chance, 0.015)))
        play.show(rows)
    of_car = Counter(event.type for event in play.events if event.label == "car")
    assert of_car == {"object.appeared": 1, "zone.entered": 1, "zone.dwell": 1}


def test_a_parked_car_outlasts_a_lorry_and_a_long_silence_and_then_leaves():
    car, lorry = ("car", 0.9, CAR), ("truck", 0.9, (350, 250, 950, 560))
    play = Play().show([car], times=310).show([lorry], times=3000).show([car], times=2)
    play.frame += 5 * 3600
    play.show([car], times=2)
    assert [event.type for event in play.events if event.label == "car"] == ["object.appeared"]
    for x in range(0, 520, 30):
        play.show([("car", 0.9, (CAR[0] + x, CAR[1], CAR[2] + x, CAR[3]))])
    play.show([], times=17)
    assert [event.track for event in play.of("object.left") if event.label == "car"] == [1]


def test_after_a_gap_someone_in_the_same_place_is_someone_else():
    play = Play(MIDDLE | YARD).show([person(632)], times=20)
    play.frame += 5 * 3600
    assert play.show([person(650)], times=3).tracks[-1] == {0: 2}
    assert not play.of("line.crossed")


def test_one_who_gets_into_a_parked_car_has_left():
    car = "car", 0.9, CAR
    play = Play().show([car], times=50).show([car, person(600)], times=25).show([car], times=30)
    assert [event.label for event in play.of("object.left")] == ["person"]


@pytest.mark.parametrize(("first", "then"), [("car", "truck"), ("truck", "car")])
def test_a_line_for_one_class_counts_by_the_final_vote(first, then):
    play = Play({"lines": {"cars": {"points": [[0.25, 0], [0.25, 1]], "classes": "car"}}})
    play.run(
        [(first if x < 400 else then, 0.9, (x, 400, x + 150, 470))] for x in range(50, 1100, 50)
    )
    assert play.counts() == Counter([("right", "car")] * (then == "car"))


def test_a_van_seen_as_car_and_truck_is_one_object():
    play = Play(MIDDLE)
    for frame, x in enumerate(range(300, 1100, 50)):
        labels = [["car"], ["truck", "car"], ["truck"]][
            0 if x < 700 and frame % 2 else 1 + frame % 2
        ]
        play.show(
            [(label, 0.9 - 0.1 * n, (x, 400, x + 150, 470)) for n, label in enumerate(labels)]
        )
    assert numbers(play) == {1}
    assert all([*tracks.values()].count(1) == 1 for tracks in play.tracks[1:])
    assert play.counts() == {("right", "truck"): 1}


def test_a_change_of_size_keeps_the_tracks():
    play = Play().show([person(600)], times=3)
    play.size = 640, 360
    assert play.show([("person", 0.9, (290, 200, 310, 250))]).tracks[-1] == {0: 1}


def crowd(seed):
    chance = random.Random(seed)
    frames, _ = road(seed, seconds=12, flips=True, lengths_a_second=(1, 4), missed=0.2)
    for rows in frames:
        rows += [person(640, 700)] * (chance.random() < 0.9)
        rows += [
            ("car", 0.5, noisy((0, 0, 1280, 720), chance, 1)) for _ in range(chance.randrange(3))
        ]
    return [
        [row for row in rows if row[2][0] <= row[2][2] and row[2][1] <= row[2][3]]
        for rows in frames
    ]


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(1, 59))
def test_an_owner_that_takes_over_says_what_the_first_would_have(seed, cut):
    frames, rules = crowd(seed), MIDDLE | YARD | {"cooldown": 1}
    whole, broken = Play(rules).run(frames), Play(rules).run(frames[:cut])
    broken.watcher = Watcher("cam", "job", broken.watcher.remember(exactly=True))
    broken.run(frames[cut:])
    assert (broken.events, broken.tracks) == (whole.events, whole.tracks)
    assert broken.counts() == whole.counts()


@settings(max_examples=15)
@given(st.integers(0, 999))
def test_the_published_boxes_alone_give_the_same_tracks_again(seed):
    chance, first, again = random.Random(seed), Play(MIDDLE | YARD), Play(MIDDLE | YARD)
    for rows in crowd(seed):
        chance.shuffle(rows)
        sure = chance.randint(len(rows) // 2, len(rows))
        published = first.show(rows[:sure], rows[sure:]).tracks[-1]
        again.show(*([rows[n] for n in published if (n < sure) == part] for part in (True, False)))
    assert again.events == first.events


@settings(max_examples=10)
@given(st.integers(0, 999))
def test_looking_at_every_rule_in_every_frame_changes_nothing(seed):
    rules = YARD | {"lines": {"slant": [[0.2, 0.2], [0.8, 0.9]], "short": [[0.5, 0], [0.5, 0.5]]}}
    frames, plain = crowd(seed), Play(rules)
    for rows in frames:
        plain.rules = rules_of(rules)  # new rules have all looked at again
        plain.show(rows)
    assert Play(rules).run(frames).events == plain.events


@pytest.mark.parametrize("kind", ROADS)
def test_weighing_every_pair_gives_the_same_tracks(kind, monkeypatch):
    frames, _ = road(2, **ROADS[kind])
    quick = Play().run(frames)
    monkeypatch.setattr(tracker, "plain_pairs", lambda *_: {})
    assert Play().run(frames).tracks == quick.tracks


CHANGES = [{}, YARD, YARD | {"armed": False}, YARD | {"cooldown": 2}, {"track": False}, MIDDLE]


@settings(max_examples=25)
@given(st.integers(0, 999))
def test_pairs_are_whole_through_changes_of_rules_and_lost_owners(seed):
    chance, play, stored = random.Random(seed), Play(YARD), None
    for rows in crowd(seed):
        if chance.random() < 0.1:
            play.rules = rules_of(chance.choice(CHANGES))
        if chance.random() < 0.1:
            play.watcher = Watcher("cam", "job", stored)
        stored = play.show(rows).watcher.remember(exactly=False) or stored
    opened = {}
    for event in play.close().events:
        if event.type in ("object.appeared", "zone.entered"):
            assert opened.setdefault((event.track, event.rule), event) is event
        elif event.type in ("object.left", "zone.exited"):
            assert event.id == opened.pop((event.track, event.rule)).id + "-end"
    assert not opened
    assert len({event.id for event in play.events}) == len(play.events)
    assert max(Counter(one.track for one in play.of("object.appeared")).values(), default=1) == 1
