"""Ways to damage a valid file. Each takes a `random.Random`."""

import json
import re

import numpy as np
import safetensors.numpy

SLIPS = [*"-,;\"'\n\t\r[]{}<>:&*!#%/\\.\0 é٣\u2028", "", "null", "..", "&a;", "\\ud800", "x" * 300]
NUMBERS = ["0", "-1", "0.5", "1e-320", "99999", "1e30", "1e308", "-1e308", "nan", "inf", "9" * 5000]
VALUES = [None, True, 0, -1, 1, 3, 0.5, 99_999, 10**12, 1e308, float("nan"), float("inf")]
VALUES += ["", "x", "7", "\ud800", [], [0], [[]], [1, 2], [-1, 0, 1e30, 1e308], {}, {"0": 0}]


def damaged_bytes(content, random, within=None):
    """A cut, or a few bytes changed, dropped or added, `within` so many of the first."""
    content = bytearray(content)
    for _ in range(random.randint(1, 3)):
        at = random.randint(0, min(within or len(content), len(content)))
        if random.random() < 0.1:
            return bytes(content[:at])
        new = random.choice([b"\0", b"\xff", b"\x7f\xff\xff\xff", random.randbytes(1)])
        content[at : at + random.choice([len(new)] * 6 + [0, 9])] = new
    return bytes(content)


def damaged_text(text, random):
    for _ in range(random.randint(1, 3)):
        pattern, news = random.choice(
            [(r"[\d.]+", NUMBERS), (r"\w+|.|$", SLIPS), (r".*\n|$", [*text.splitlines(True), ""])]
        )
        if found := [*re.finditer(pattern, text)]:
            start, stop = random.choice(found).span()
            text = text[:start] + random.choice(news) + text[stop:]
    return text


def damaged_value(value, random):
    """One part of a JSON document is dropped, or becomes something else."""
    if not (isinstance(value, dict | list) and value) or random.random() < 0.08:
        return random.choice(VALUES)
    value = value.copy()
    key = random.choice([*value] if isinstance(value, dict) else range(len(value)))
    if random.random() < 0.08:
        del value[key]
    else:
        value[key] = damaged_value(value[key], random)
    return value


def damage_file(path, random):
    content, way = path.read_bytes(), random.random()
    if way < 0.1 or path.suffix.lower() in (".jpg", ".png", ".safetensors"):
        path.write_bytes(damaged_bytes(content, random))
    elif way < 0.7 and path.suffix == ".json":
        path.write_text(json.dumps(damaged_value(json.loads(content), random)))
    else:
        path.write_bytes(damaged_text(content.decode(), random).encode())


def rewritten(content, random):
    """A sound safetensors file with no checksum, and with a wrong manifest or tensor."""
    entries = safetensors.numpy.load(content)
    entries.pop("checksum", None)
    name = random.choice(
        [name for name in sorted(entries) if "/" not in name or random.random() < 0.1]
    )
    if random.random() < 0.7:
        manifest = damaged_value(json.loads(entries["manifest"].tobytes()), random)
        entries["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    elif random.random() < 0.5:
        del entries[name]
    else:
        entries[name] = np.zeros(random.choice([(), (0,), (7,), (2, 2)]), entries[name].dtype)
    return safetensors.numpy.save(entries)
