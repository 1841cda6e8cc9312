"""What a sink sends, and when. Nothing here connects to anything."""

import json
import pickle
import re
from contextlib import closing
from urllib.parse import parse_qs, unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.test_sinks import MANUAL, entered
from tinywatch.model.errors import UsageError
from tinywatch.pipeline.service.config import Config
from tinywatch.pipeline.sinks import line
from tinywatch.pipeline.sinks.edits import merge_sink
from tinywatch.pipeline.sinks.facts import facts_of
from tinywatch.pipeline.sinks.line import Line, Outcome
from tinywatch.pipeline.sinks.sender import make_sender
from tinywatch.pipeline.sinks.spec import parse_sink
from tinywatch.pipeline.sinks.webhook import judge, signature

URL = "http://127.0.0.1"


def simulate(times_s, answer, max_age_s=10_000):
    """Event n comes at `times_s[n]`. Returns when each was delivered, and those given up."""
    queue, coming = Line(max_age_s), [*enumerate(times_s)]
    now_s, delivered, given_up = 0.0, {}, []
    while coming or queue.waiting or queue.aside:
        while coming and coming[0][1] <= now_s and queue.has_room:
            queue.add(*coming.pop(0))
        given_up += queue.give_up(now_s)
        held, due_s = queue.next()
        if due_s <= now_s:
            queue.report(held, outcome := Outcome(answer(held.item, now_s), ""), now_s)
            delivered |= {held.item: now_s} if outcome.ok else {}
        elif held or coming:
            now_s = max(now_s, min([due_s, *(at_s for _, at_s in coming[: queue.has_room])]))
    return delivered, given_up


TIMES = st.lists(st.integers(0, 300), min_size=1, max_size=20).map(sorted)


@settings(max_examples=50)
@given(TIMES, st.integers(0, 200), st.integers(0, 400), st.sampled_from(["away", *line.DOUBTS]))
def test_after_an_outage_events_come_in_order(times_s, from_s, length_s, result):
    delivered, _ = simulate(
        times_s, lambda _, now_s: result if from_s <= now_s < from_s + length_s else "delivered"
    )
    assert [*delivered] == [*range(len(times_s))]
    assert max(delivered.values()) <= max(*times_s, from_s + length_s) + line.LONGEST_WAIT_S


@settings(max_examples=50)
@given(TIMES, st.sets(st.integers(0, 19)))
def test_poisoned_events_hold_up_the_others_for_seconds(times_s, poisoned):
    delivered, given_up = simulate(
        times_s, lambda number, _: "failed" if number in poisoned else "delivered", 1000
    )
    assert [*delivered] == [n for n in range(len(times_s)) if n not in poisoned]
    assert sorted(given_up) == [n for n in range(len(times_s)) if n in poisoned]
    assert all(at_s - times_s[n] <= 2 * len(poisoned) for n, at_s in delivered.items())


def test_an_event_that_hangs_the_receiver_is_overtaken_and_few_are_set_aside():
    delivered, _ = simulate([0, 0], lambda number, _: "delivered" if number else "silent")
    assert delivered[1] < 20
    delivered, given_up = simulate([0] * 500, lambda n, _: "delivered" if n % 2 else "failed", 500)
    assert len(delivered) == len(given_up) == 250


def test_answers_are_judged():
    assert judge(204, "", 0).result == "delivered"
    assert {judge(one, "", 0).result for one in (400, 413, 415, 422)} == {"rejected"}
    assert {judge(one, "", 0).result for one in (301, 401, 408, 429, 503)} == {"away"}
    assert {judge(one, "", 0).result for one in (403, 404, 500)} == {"failed"}
    headers = "7", "Thu, 01 Jan 1970 00:01:00 GMT", "soon", "-3", "9" * 400
    assert [judge(503, one, 10).retry_after_s for one in headers] == [7, 50, 0, 0, 3600]


def composed(event, picture=None, url=URL, **settings):
    with closing(make_sender("sink", parse_sink({"url": url, **settings}))) as sender:
        return sender.compose(facts_of("sink", event, picture), picture)


@settings(max_examples=60)
@given(st.text('a"\\/{}%&=#+.$? \r\n\0é🚗', min_size=1))
def test_a_label_stays_text(label):
    event = entered(7, label=label, rule=None)
    wanted = {"text": f'"{label}" at ', "label": label, "n": 7, "rule": None}
    for body in (
        r'{"text": "\"{{ label }}\" at {{ rule }}", "label": {{ label }},'
        ' "n": {{ track | tojson }}, "rule": {{ rule }}}',
        {"text": '"{{ label }}" at {{ rule }}', "label": "{{ label }}"}
        | {"n": "{{ track }}", "rule": "{{ rule }}"},
    ):
        assert json.loads(composed(event, body=body).content) == wanted
    request = composed(
        event,
        url=f"{URL}/a/{{{{ label }}}}/b?q={{{{ label }}}}",
        format="form",
        body={"what": "{{ label }}"},
        headers={"Title": "{{ label }}"},
    )
    path, query = request.url.raw_path.decode().split("?")
    assert [*map(unquote, path.split("/"))] == ["", "a", label, "b"]
    assert parse_qs(query)["q"] == parse_qs(request.content.decode())["what"] == [label]
    assert not re.search("[\r\n\0]", request.headers["Title"])
    (message,) = composed(event, url="mqtt://127.0.0.1", topic="{{ label }}/x")
    assert re.fullmatch("[^/+#$\0\r\n]+/x", message.topic)


def test_the_picture_as_the_body_falls_back_to_text():
    event = entered(1, time="2027-07-01T10:00:00Z")
    options = {"format": "picture", "body": "{{ time | local_time('Europe/Berlin', '%H:%M') }}"}
    sent = [composed(event, picture, **options) for picture in (b"JPEG", None)]
    assert [(one.content, one.headers["content-type"]) for one in sent] == [
        (b"JPEG", "image/jpeg"),
        (b"12:00", "text/plain; charset=utf-8"),
    ]


def test_the_signature_is_that_of_standard_webhooks():
    """The expected value is from the `standardwebhooks` package."""
    assert (
        signature("whsec_dGlueXdhdGNoIHRlc3Qga2V5", "abc", "1800000000", b"{}")
        == "v1,FSoXSOPSiTyTCIjM0h1XrM9AvLHESqbrulH3A3U0IfQ="
    )
    request = composed(entered(1), b"JPEG", format="multipart", secret="tinywatch test key")
    signed = request.headers["webhook-id"], request.headers["webhook-timestamp"], request.content
    assert request.headers["webhook-signature"] == signature(
        "whsec_dGlueXdhdGNoIHRlc3Qga2V5", *signed
    )


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("url: ftp://s3cret", "line 3: sinks.a.url: it starts with http"),
        ("url: http://me:s3/cret@host", "%2F"),
        ("url: http://host?token=a@s3cret", "write it as"),
        ("url: http://{{ stream }}/s3cret", "write it as"),
        ("url: http://host:99999/s3cret", "write it as"),
        ("url: mqtt://host/s3cret", "the topic is a setting"),
        ("url: mqtt://host|topic: a/#", "line 4: sinks.a.topic: a topic is one line"),
        ("url: mqtt://host|secret: s3cret", "webhook sinks alone"),
        ("url: mqtt://host|availability_topic: '{{ stream }}'", "'stream' is undefined"),
        ("types: zone.enterd", "there is zone.entered"),
        ("body: '{{ lable }}'", "no variable 'lable'; there is label"),
        ("body: '{{ event.lable }}'", "no attribute 'lable'"),
        ("body: '{{ label '", "the template is wrong"),
        ("body: '{{ label is loud }}'", "No test named 'loud'"),
        ("body: {{ label }}", "put quotes around a template"),
        ("body: '{{ label }} s3cret'", "set the format to text"),
        ("body: '{{ score * 100 }}'", "for stream.online, which is among its types"),
        ("body: '{{ stream.__class__ }}'", "unsafe"),
        ("format: form|body: s3cret", "it is fields"),
        ("headers: {Bearer s3cret: x}", "a header's name"),
        ("secret: whsec_s3cret!", "base64"),
        ("max_age: soon", "90s, 15m"),
        ("ca_file: none.pem", "No such file"),
        ("time_out: 3", "there is timeout"),
    ],
)
def test_a_wrong_sink_is_refused_in_one_line_without_secrets(lines, cause, tmp_path):
    lines = lines if lines.startswith("url") else f"url: {URL}/s3cret|{lines}"
    (tmp_path / "c.yaml").write_text("\n    ".join(["sinks:\n  a:", *lines.split("|")]))
    with pytest.raises(UsageError, match=re.escape(cause)) as caught:
        Config.read(tmp_path / "c.yaml")
    assert not re.search("(?<!se)cret|\n", str(caught.value))


def test_the_file_keeps_a_receivers_own_names_and_numbers(tmp_path):
    (tmp_path / "c.yaml").write_text(
        f"x-both: &both {{URL: '{URL}', Max-Age: 2h}}\nsinks:\n  My-Hook:\n    <<: [*both]\n"
        "    headers: {X-Api-Key: 007}\n"
        "    body: {chatId: -12, url: '5', Loud: True, streams: [{Zip: 007, n: 1.5}]}\n"
    )
    config = pickle.loads(pickle.dumps(Config.read(tmp_path / "c.yaml")))  # as `serve` passes it on
    spec = config.sinks["My-Hook"]
    assert (spec.max_age, spec.headers) == (7200, {"X-Api-Key": "007"})
    nested = [{"Zip": "007", "n": 1.5}]
    assert spec.body == {"chatId": -12, "url": "5", "Loud": True, "streams": nested}
    assert URL not in repr(spec)


def test_the_manuals_sinks_are_accepted(tmp_path):
    variables = dict.fromkeys(re.findall(r"\$\{(\w+)\}", MANUAL), "x")
    for text in re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL):
        (tmp_path / "c.yaml").write_text(text)
        assert Config.read(tmp_path / "c.yaml", variables).sinks


SPECS = st.sampled_from([None, *(parse_sink({"url": f"{URL}/{n}"}) for n in range(3))])


@given(SPECS, SPECS, SPECS)
def test_the_later_change_wins_and_the_loser_is_named(before, filed, current):
    merged, note = merge_sink(before and before.digest, filed, current)
    if filed == before or (not filed and current != before):
        assert merged == current
    else:
        assert merged == filed
    assert note or not (filed and merged != filed)
    assert note or merged == current or current == before
    assert merge_sink(filed and filed.digest, filed, merged)[0] == merged
