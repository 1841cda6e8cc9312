"""Zones, lines, masks and schedules: what they fire, and how they are written."""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.traffic import MIDDLE, MONDAY, Play, person, rules_of
from tinywatch.model.errors import TinywatchError, UsageError
from tinywatch.pipeline.filmed import began_at, check_start
from tinywatch.pipeline.reports.counts import interval_at
from tinywatch.pipeline.reports.formats import csv_bytes
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.watch.rulebook import Rulebook
from tinywatch.pipeline.watch.schedule import is_within, parse_duration_s, parse_period
from tinywatch.pipeline.watch.shapes import Outline, Segment

RIGHT_HALF = [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]
BERLIN = ZoneInfo("Europe/Berlin")
POINTS = st.tuples(st.integers(0, 20), st.integers(0, 20))


def zone(**settings):
    return {"zones": {"porch": {"points": RIGHT_HALF, **settings}}}


def walk(play, *stops, foot=500, **looks):
    for start, end in zip(stops, stops[1:], strict=False):  # noqa: RUF007
        for x in range(start, end, 20 if end > start else -20):
            play.show([person(x, foot, **looks)])
    return play


def said(play):
    return [event.type.partition(".")[2] for event in play.events]


@given(st.lists(POINTS, min_size=3, max_size=9, unique=True), POINTS)
def test_a_point_is_inside_where_the_outline_winds_round_it_an_odd_number_of_times(corners, cell):
    point = np.add(cell, (0.3141, 0.2718))
    rays = (np.array(corners) - point) @ [1, 1j]
    turns = round(np.angle(np.roll(rays, 1) / rays).sum() / 2 / np.pi)
    outline = Outline(corners)
    assert (outline.depth(*point) > 0) == bool(turns % 2)
    assert outline.depth(*point, 0) >= outline.depth(*point) - 1e-9
    along = np.linspace(corners, np.roll(corners, 1, axis=0), 500)
    assert abs(outline.depth(*point)) == pytest.approx(np.hypot(*(along - point).T).min(), abs=0.04)


@given(st.lists(POINTS, min_size=4, max_size=4, unique=True))
def test_a_move_passes_a_line_where_the_two_meet(points):
    first, second, start, end = np.add(points, [[0, 0], [0, 0], [0.31, 0.17], [0.23, 0.41]])
    line = Segment(tuple(first), tuple(second))
    if line.offset(*start) * line.offset(*end) < 0:
        along, _ = np.linalg.solve(np.array([second - first, start - end]).T, start - first)
        assert line.is_passed(start, end) == (0 <= along <= 1)


def test_a_visit_is_told_in_order_with_its_length_and_the_count():
    play = walk(Play(zone(dwell="1m")), 400, 800).show([person(800)], times=400)
    play.show([person(800), person(1100, 300)], times=5)
    walk(play, 800, 400).show([], times=20)
    first = [event for event in play.events if event.track == 1]
    assert [one.type.partition(".")[2] for one in first] == [
        *("appeared", "entered", "dwell", "exited", "left")
    ]
    assert first[2].duration_s == pytest.approx(60, abs=0.21)
    assert [event.count for event in play.of("zone.entered", "zone.exited")] == [1, 2, 1, 0]


def test_rules_go_by_where_the_object_stands():
    upper = {"zones": {"wall": [[0, 0], [1, 0], [1, 0.68], [0, 0.68]]}}
    assert said(walk(Play(upper), 100, 400)) == ["appeared"]
    assert said(walk(Play(zone()), 700, 900, foot=720)) == ["appeared", "entered"]


@pytest.mark.parametrize("fps", [2, 5, 30])
def test_one_that_jitters_on_an_edge_fires_once(fps):
    chance, play = random.Random(fps), walk(Play(zone() | MIDDLE, fps), 500, 640)
    for _ in range(600):
        play.show([person(640 + chance.uniform(-8, 8), 500 + chance.uniform(-5, 5))])
    assert sorted(said(walk(play, 640, 800))) == ["appeared", "crossed", "entered"]


def test_lines_tell_direction_running_counts_and_where_it_came_from():
    lines = {
        "west": {"points": "0.25,1 0.25,0", "names": {"Right": "in", "left": "out"}},
        "east": {"points": [[0.75, 0], [0.75, 1]], "direction": "left"},
        "short": [[0.5, 0], [0.5, 0.5]],
    }
    play = walk(Play({"lines": lines}), 100, 1100, 100, 500)
    assert [(e.rule, e.direction, e.from_rule, e.count) for e in play.of("line.crossed")] == [
        ("west", "in", None, 1),
        ("east", "left", "west", 1),
        ("west", "out", "east", 1),
        ("west", "in", None, 2),
    ]


@pytest.mark.parametrize("ends", [[[0, 0.5], [1, 0.4]], [[1, 0.4], [0, 0.5]]])
def test_a_direction_is_the_screens_whichever_way_the_line_is_drawn(ends):
    play = Play({"lines": {"door": ends}}).run([person(600, y)] for y in range(200, 600, 20))
    assert [event.direction for event in play.of("line.crossed")] == ["down"]


def test_a_line_that_is_moved_past_someone_is_not_crossed():
    play = Play(MIDDLE).show([person(500)], times=5)
    play.rules = rules_of({"lines": {"middle": [[0.2, 0], [0.2, 1]]}})
    assert said(play.show([person(500)], times=5)) == ["appeared"]
    assert said(walk(play, 500, 100)) == ["appeared", "crossed"]


@pytest.mark.parametrize(
    ("passes", "fails"),
    [
        ({"classes": "Person"}, {"classes": ["car"]}),
        ({"min_score": 0.9}, {"min_score": 0.95}),
        ({"min_height": 0.13}, {"min_height": 0.15}),
        ({"max_width": 0.04}, {"max_width": 0.03}),
    ],
)
def test_a_rule_filters_by_class_score_and_size(passes, fails):
    for conditions, count in (passes, 2), (fails, 0):
        line = {"lines": {"kerb": {"points": MIDDLE["lines"]["middle"], **conditions}}}
        play = walk(Play(zone(**conditions) | line), 400, 800)
        assert len(play.of("zone.entered", "line.crossed")) == count


def test_masks_and_a_streams_sizes_take_detections_out():
    play = Play({"masks": {"road": RIGHT_HALF}, "min_height": 0.1})
    play.show([person(900), ("person", 0.9, (0, 0, 20, 40)), person(100)], times=3)
    assert play.tracks[-1] == {2: 1}


def test_a_cool_down_swallows_whole_pairs_and_no_count():
    line = {"lines": {"kerb": {"points": MIDDLE["lines"]["middle"], "cooldown": "20s"}}}
    play = walk(Play(zone(cooldown=20) | line), *[500, 800] * 6, 500)
    assert [round(event.pts_s / 6) for event in play.of("zone.entered")] == [0, 4]
    assert len(play.of("zone.exited")) == len(play.of("line.crossed")) == 2
    assert play.counts() == {("right", "person"): 6, ("left", "person"): 6}


def test_a_schedule_goes_by_its_time_zone_and_tells_of_who_is_there_when_it_starts():
    night = zone(schedule="mon 22:00-06:00") | {"time_zone": "europe/berlin"}
    play = Play(night, began=MONDAY + timedelta(hours=21, seconds=-10)).show(
        [person(900)], times=99
    )
    assert [event.time for event in play.of("zone.entered")] == [MONDAY + timedelta(hours=21)]


def test_a_disarmed_stream_fires_and_counts_nothing_but_closes_its_pairs():
    play = walk(Play(zone() | MIDDLE), 700, 800)
    play.rules = rules_of(zone() | MIDDLE | {"armed": False})
    assert said(walk(play, 800, 400, 800).close()) == ["appeared", "entered", "exited", "left"]
    assert not play.counts()


@given(st.integers(0, 6), st.integers(0, 6), st.integers(0, 1439), st.integers(1, 1440), st.data())
def test_a_period_holds_the_minutes_from_its_start_on_each_of_its_days(
    day, more, start, length, data
):
    def clock(minute):
        return f"{minute // 60 % 24}:{minute % 60:02}"

    days = [MONDAY + timedelta(days=day + n) for n in range(more + 1)]
    text = f"{days[0]:%A} - {days[-1]:%a}  {clock(start)}\u2013{clock(start + length)}"
    moment = MONDAY + timedelta(minutes=data.draw(st.integers(0, 7 * 1440)))
    since = [(moment - one - timedelta(minutes=start)) % timedelta(days=7) for one in days]
    assert is_within([text], moment) == (min(since) < timedelta(minutes=length))


@given(st.text("0123456789:.-, monfrisath%Ydeé²", max_size=20))
def test_the_parsers_take_text_or_refuse_it(text):
    for parse in parse_period, parse_duration_s, check_start:
        try:
            assert parse(text) is not None
        except UsageError as error:
            assert "\n" not in str(error)


def test_lengths_of_time():
    texts = 90, "90s", "1.5m", "1.5 Minutes", "90 secs", "0.025h"
    assert {parse_duration_s(text) for text in texts} == {90}
    with pytest.raises(UsageError):
        parse_duration_s("500ms")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("zones:\n  a: [[10, 10], [200, 10], [200, 90]]", "line 2: zones.a.points: .* not pixels"),
        ("zones:\n  a: [[0, 0], [1, 1], [0.5, 0.5]]", "not in one line"),
        (f"zones:\n  a: {[[0, 0], [1, 0], [1, 1]] * 86}", "limit of 256"),
        ("zones:\n  - [[0, 0], [1, 0], [1, 1]]", "no dash"),
        ("zones:\n  a:\n    points: 0,0 1,0 1,1\n    dwel: 3", "line 4: .* there is dwell"),
        ("zones:\n  a b: 0,0 1,0 1,1", "a rule's name"),
        ("lines:\n  a: {points: [[0, 0], [0, 1]], direction: up}", "going left or right"),
        ("lines:\n  a: [[0, 0], [0, 0]]", "two different points"),
        ("zones: {a: '0,0 1,0 1,1'}\nlines: {a: '0,0 1,0'}", "both called a"),
        ("lines:\n  a: {points: '0,0 1,0', classes: cat}", "a: the model has no class 'cat'"),
        ("classes: car\nlines:\n  a: {points: '0,0 1,0', classes: person}", "leave out person"),
        ("schedule: 22:00-06:00", "needs a time zone"),
        ("schedule: at night", "mon-fri 22:00-06:00"),
        ("time_zone: Europe/Berln", "there is Europe/Berlin"),
        ("cooldown: soon", "90s"),
        ("cooldown: 36500d", "limit of 3650 days"),
        ("main_source: rtsp://camera.example", "on the command line"),
        ("clip_after: 2m", "60"),
        ("track: no\nlines: {a: '0,0 1,0'}", "need tracking"),
        ("streams: {}\nlines: {a: '0,0 1,0'}", "belongs under"),
    ],
)
def test_a_wrong_rule_is_refused_with_its_cause(text, cause, tmp_path):
    (tmp_path / "rules.yaml").write_text(text)
    with pytest.raises(UsageError, match=cause):
        Rulebook.read(tmp_path / "rules.yaml").defaults.check(["person", "car"])


def test_a_file_gets_the_rules_of_its_stream_and_needs_no_password(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "defaults: {cooldown: 5}\nstreams:\n"
        "  gate: {source: 'rtsp://a:${NOT_SET}@cam.example', zones: {Front-Door: '0,0 1,0 1,1'}}\n"
        "  zones: {source: old/yard.mp4, Min Height: 0.1}\n"
    )
    book = Rulebook.read(tmp_path / "c.yaml")
    gate = book.options_for(Source.parse("gate.mp4"), None)
    assert ([*gate.zones], gate.cooldown) == (["Front-Door"], 5)
    assert book.options_for(Source.parse(tmp_path / "old/yard.mp4"), None).min_height == 0.1
    assert book.options_for(Source.parse("monday.mp4"), "gate") == gate
    with pytest.raises(UsageError, match="--stream"):
        book.options_for(Source.parse("monday.mp4"), None)


def test_a_start_is_a_time_or_comes_from_the_path():
    expected = datetime(2027, 1, 2, 9, 15, tzinfo=UTC)
    for start, path in [
        ("2027-01-02 10:15", "a.mp4"),
        ("2027-01-02T09:15Z", "a.mp4"),
        ("%Y%m%d_%H%M%S", "/20260101_000000/ch01_20270102_101500.mp4"),
        ("%Y-%m-%d/%H/%M.%S", "/nvr/2027-01-02/10/15.00.mp4"),
        ("%s", f"gate-{expected.timestamp():.0f}.mp4"),
    ]:
        assert began_at(check_start(start), path, BERLIN) == expected
    with pytest.raises(TinywatchError, match="holds no time"):
        began_at("%Y%m%d", "20271399.mp4", None)


def test_intervals_follow_the_local_clock_when_it_is_put_back():
    night = datetime(2027, 10, 31, tzinfo=UTC)
    moments = [night + timedelta(minutes=minutes) for minutes in (-70, 10, 70, 130)]
    assert [interval_at(one, 3600, BERLIN).shown[11:] for one in moments] == [
        *("00:00:00+02:00", "02:00:00+02:00", "02:00:00+01:00", "03:00:00+01:00")
    ]
    assert {interval_at(one, 86400, BERLIN).shown for one in moments} == {
        "2027-10-31T00:00:00+02:00"
    }


def test_names_stay_text_in_a_spreadsheet():
    assert (
        csv_bytes([["=1+1", "-gate", -1, 'a,"b"', None, ""]]) == b'\'=1+1,\'-gate,-1,"a,""b""",,\n'
    )
