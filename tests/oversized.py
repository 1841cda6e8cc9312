"""Settings that are huge in one way each. `python -m tests.oversized FOLDER` reads them all."""

import json
import os
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from tinywatch.model.errors import UsageError
from tinywatch.pipeline.fence import Fence
from tinywatch.pipeline.service.config import Config
from tinywatch.pipeline.service.sheet import read_sheet
from tinywatch.pipeline.sources import Source, check_name

MANY = 1_000_000
MARKS = "a" + "\u0301" * MANY + "\u0323" * MANY  # normalising sorts these, one swap at a time


def configuration(text):
    Path("c.yaml").write_text(text)
    return Config.read(Path("c.yaml"), {"A": "a", "LONG": "a" * 100_000})


def sheet(text):
    Path("s.csv").write_text(text)
    return read_sheet(Path("s.csv"))


def stream(**settings):
    return configuration(json.dumps({"streams": {"a": {"source": "rtsp://h"} | settings}}))


def sink(url="http://h", **settings):
    settings |= {"url": url, "types": "object.left"}
    return configuration(json.dumps({"sinks": {"a": settings}}))


def template(text):
    return sink(format="text", body=text)


def lines(form, count):
    return "".join(form.format(number, number + 1) + "\n" for number in range(count))


CASES = [
    (
        configuration,
        "x-0: &a0 a\n" + lines("x-{1}: &a{1} [*a{0}" + ",*a{0}" * 99 + "]", 9),
        "alias",
    ),
    (configuration, f"x-a: &a {'a' * MANY}\nx-b: [{'*a,' * (MANY // 10)}]", "alias"),
    (configuration, f"x-a: &a\n ? {'a' * MANY}\n : a\nx-b: [{'*a,' * (MANY // 10)}]", "alias"),
    (configuration, "x-a: " + "${LONG}" * (MANY // 10), "variables"),
    (configuration, "x-a: " + "${A}" * (MANY // 4), None),
    (configuration, "x-a:\n <<:\n" + lines(" - {{k{0}: 1}}", 60_000), None),
    (configuration, "a: " + "[" * MANY, "nest"),
    (configuration, "sinks:\n" + lines("  s{0}: mqtts://h", 10_000), "limit of 100"),
    (Source.parse, "rtsp://h/" + " " * MANY + "a", "limit of 4096"),
    (Source.parse, "rtsp://" + "?" * MANY + "@h", "limit of 4096"),
    (Source.parse, MARKS, "limit of 4096"),
    (Fence((Path("/"),)).admit, "a/" * MANY, "limit of 4096"),
    (check_name, MARKS, "1 to 64"),
    (lambda text: stream(schedule=text), "mon;" * (MANY // 2) + "tue", "limit of 100"),
    (lambda text: stream(zones={"a": text}), "0,1 " * (MANY // 10), "limit of 256"),
    (lambda text: stream(cooldown=text), "1." + "0" * MANY + "!", "90s"),
    (sink, "http://h/" + " " * MANY + "a", "too long"),
    (sink, "http://" + "?" * MANY + "@h", None),
    (sink, "http://" + "@a?" * (MANY // 4) + "\na", "no URL can"),
    (lambda text: sink(body=text), "[" * MANY, "JSON"),
    (lambda text: sink(body=text), "9" * MANY, "JSON"),
    (lambda text: sink(body=text), "[{% for a in range(50000) %}{{ label }},{% endfor %}1]", None),
    (template, "{{ 9 ** (9 ** 9) }}", "too large"),
    (template, "{{ label * 10000000000 }}", "limit of 64 MB"),
    (template, "{% for a in range(99999) %}{{ label * 99999 }}{% endfor %}", "limit of 64 MB"),
    (template, "{% for a in range(99999) %}" * 2 + "{% endfor %}" * 2, "turns"),
    (template, "{{ " + "(" * 10_000, "nests"),
    (sheet, "name,source\n" + "a" * MANY, "line 2"),
    (sheet, "name,source" + "," * MANY + "\n" + lines("a{0},b", 10_000), None),
]


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    for read, text, refusal in CASES:
        print(ascii(text[:60]), file=sys.stderr, flush=True)
        with pytest.raises(UsageError, match=refusal) if refusal else nullcontext():
            read(text)
    print("all were read or refused")
