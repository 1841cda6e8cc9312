"""Whatever is written as settings gives a result or a clear refusal, and never shows a password."""

import copy
import json
import re
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tinywatch.model.errors import UsageError
from tinywatch.model.framing import WHOLE
from tinywatch.pipeline.fence import Fence
from tinywatch.pipeline.service.config import Config
from tinywatch.pipeline.service.sheet import read_sheet
from tinywatch.pipeline.service.spec import Spec, parse
from tinywatch.pipeline.sinks.body import make_body
from tinywatch.pipeline.sinks.facts import facts_of
from tinywatch.pipeline.sinks.spec import SinkSpec, parse_sink
from tinywatch.pipeline.sinks.trial import check_sink, sample_event
from tinywatch.pipeline.sources import Source, check_name, mend_name
from tinywatch.pipeline.watch.layout import Layout
from tinywatch.pipeline.watch.rulebook import Rulebook, to_yaml

SECRET = "s3cret"
CAMERA = f"rtsp://admin:{SECRET}@127.0.0.1:9/main?key={SECRET}"
RULES = {
    "classes": ["red"],
    "min_score": 0.3,
    "max_width": 0.9,
    "cooldown": "1.5 min",
    "schedule": ["mon-fri 22:00-06:00", "weekends"],
    "time_zone": "Europe/Berlin",
    "clip_before": 2,
    "zones": {"door": {"points": [[0, 0], [1, 0], [1, 1]], "dwell": "90s", "armed": True}},
    "lines": {"kerb": {"points": "0.5,0 0.5,1", "direction": "left", "names": {"left": "in"}}},
    "masks": {"tree": [[0, 0], [0.1, 0.5], [0.2, 0.3]]},
}
STREAM = RULES | {"source": CAMERA, "model": "toy", "fps": 2, "region": [0, 0, 0.5, 1]}
STREAM |= {"tiles": "2x1", "start": "%Y%m%d_%H%M%S"}
HOOK = {
    "url": f"http://me:{SECRET}@127.0.0.1:9/{{{{ stream }}}}?key={SECRET}",
    "types": ["zone.entered"],
    "rules": ["door"],
    "body": {"text": "{{ summary }}!", "n": ["{{ score * 2 }}", 1]},
    "headers": {"Title": "{{ time | local_time('UTC') }}"},
    "max_age": "1h",
}
BROKER = {
    "url": f"mqtt://me:{SECRET}@127.0.0.1:9",
    "types": "detections",
    "topic": "a/{{ stream }}",
    "body": '{"a": [{% for one in detections %}"{{ one.label }}", {{ one.box[0] }}{% endfor %}]}',
}
CONFIG = {
    "port": 8470,
    "media": ["."],
    "defaults": {"fps": 1},
    "streams": {"gate": STREAM, "yard": CAMERA},
    "sinks": {"hook": HOOK, "broker": BROKER},
}
SHEET = f'Name,URL,User,Password,fps\ngate,rtsp://h/1,me,pw,"0,5"\nyard,{CAMERA},,,2\n'

MARKS = [*"\0\t\n\r \"'#$%&*,-./:;<=>?@[\\]{|}~!é\u0301\u2028\ufeff٣", "9" * 5000]
WORDS = [
    "nan",
    ".inf",
    "1e999",
    "-1",
    "~nobody/",
    "${",
    "${HOME}",
    "<<: ",
    "&a ",
    "*a",
    "!!binary ",
]
WORDS += ["!<%c0%80> ", "? ", "---\n", "{{", "}}", "{% ", " %}", "\\ud800", "://", "24:00", "%s"]
PIECES = st.sampled_from(MARKS + WORDS)
TEXTS = st.lists(PIECES | st.sampled_from(["a", "1", "\udce9"]), max_size=4).map("".join)
VALUES = st.recursive(
    st.sampled_from([None, True, 0, -1, 10**400, 1e-320]) | st.floats() | TEXTS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXTS, inner, max_size=2),
    max_leaves=5,
)
OPERANDS = [
    "score",
    "label",
    "event",
    "box",
    "time",
    "count",
    "0",
    "'a'",
    "[]",
    "1e999",
    "9" * 5000,
]
OPERANDS += ["'\\ud800'", "range", "(1 / 3)", "none", "self"]
OPERATORS = ["+", "-", "*", "/", "%", "**", "~", " in ", ".", ","]
FILTERS = ["", "|tojson", "|int", "|list", "|first", "|items", "|safe", "|local_time('UTC')", "()"]
OPERAND = st.tuples(st.sampled_from(OPERANDS), st.sampled_from(FILTERS)).map("".join)
EXPRESSIONS = OPERAND | st.tuples(OPERAND, st.sampled_from(OPERATORS), OPERAND).map("".join)


@st.composite
def mistyped(draw, text):
    """The password stays whole, and so does what marks it as one."""
    kept = [found.span() for found in re.finditer(rf"\w*[:=]?{SECRET}@?", text)]
    for at in sorted(draw(st.sets(st.integers(0, len(text)), min_size=1, max_size=3)))[::-1]:
        stop = at + draw(st.integers(0, 2))
        if not any(at < end and start < stop for start, end in kept):
            text = text[:at] + draw(PIECES | st.just("")) + text[stop:]
    return text


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@st.composite
def altered(draw, settings):
    settings = copy.deepcopy(settings)
    holder, key = draw(st.sampled_from([*places(settings)]))
    holder[key] = draw(VALUES | mistyped(holder[key]) if isinstance(holder[key], str) else VALUES)
    return settings


@contextmanager
def result_or_refusal():
    try:
        yield
    except UsageError as error:
        assert SECRET not in str(error)
        assert str(error).isprintable()


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "given"


def assert_usable(spec):
    """Redis gives back what was accepted, and a worker can apply it."""
    assert Spec.model_validate_json(spec.model_dump_json()) == spec
    Layout(spec.rules, WHOLE, 1.5).arm(datetime.now(UTC))


def test_the_samples_are_sound(file):
    file.write_text(yaml.safe_dump(CONFIG))
    assert [*Config.read(file).sinks] == ["broker", "hook"]
    file.write_text(SHEET)
    assert len(read_sheet(file).rows) == 2


@given(
    st.sampled_from([False, None]).flatmap(
        lambda style: mistyped(yaml.safe_dump(CONFIG, default_flow_style=style))
    )
    | altered(CONFIG).map(json.dumps)
)
def test_a_configuration(file, text):
    file.write_text(text)
    with result_or_refusal():
        Rulebook.read(file).settings_of("gate")
    with result_or_refusal():
        config = Config.read(file)
        for spec in config.streams.values():
            assert_usable(spec)
        Fence.around(config.service.media)


@given(altered(STREAM))
def test_a_streams_settings(file, values):
    with result_or_refusal():
        assert_usable(spec := parse(Spec, values))
        spec.check(["red"])
        file.write_text(to_yaml(spec.rules))
        assert Rulebook.read(file).defaults.rules == spec.rules


@given(mistyped(SHEET))
def test_a_sheet(file, text):
    file.write_text(text)
    with result_or_refusal():
        sheet = read_sheet(file)
        assert SECRET not in repr(sheet.ignored)
        for row in sheet.rows:
            check_name(row.name)
            assert SECRET not in repr(Source.parse(parse(Spec, row.values).source))


@given(mistyped(CAMERA) | mistyped(f"http://me:{SECRET}@[::1]:9/a") | TEXTS)
def test_a_source(text):
    with result_or_refusal():
        source = Source.parse(text)
        assert SECRET not in repr(source)
        assert Source.parse(source.location).location == source.location
        assert mend_name(source.name) == source.name


@given(altered(HOOK) | altered(BROKER))
def test_a_sink(values):
    with result_or_refusal():
        check_sink("out", spec := parse_sink(values))
        assert SinkSpec.model_validate_json(spec.model_dump_json()).digest == spec.digest


@given(EXPRESSIONS, st.sampled_from(["[{{ %s }}]", '"a{{ %s }}"', "{{ %s }}"]), st.booleans())
def test_a_template_gives_strict_json(expression, form, as_field):
    body = form % expression
    spec = parse_sink(HOOK | {"body": {"a": body} if as_field else body})
    with result_or_refusal():
        facts = facts_of("out", sample_event(spec, "zone.entered"), None)
        json.loads(make_body(spec, facts, None).content, parse_constant=pytest.fail)
