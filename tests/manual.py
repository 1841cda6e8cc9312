"""The manual, read as pages, sections, fenced blocks and code spans."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
PATHS = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES = {path.stem: path.read_text() for path in PATHS}
FENCE = r"^ *```(\w*)\n(.*?)^ *```$"
FLAGS = re.DOTALL | re.MULTILINE


class Block(NamedTuple):
    language: str
    text: str


def anchor(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def prose(text):
    return re.sub(FENCE, "", text, flags=FLAGS)


def sections(page):
    """The text under each heading, without its blocks, by anchor."""
    _, *parts = re.split(r"^#+ (.*)$", prose(PAGES[page]), flags=re.MULTILINE)
    return dict(zip(map(anchor, parts[::2]), parts[1::2], strict=True))


def spans(text):
    return [" ".join(one.split()) for one in re.findall(r"`([^`]+)`", prose(text))]


def first_column(text):
    """The spans in the first cell of each row of its tables."""
    return spans(" ".join(re.findall(r"^\| (.*?) \|", text, re.MULTILINE)))


def _blocks():
    """By names such as `api#the-http-api sh`. A second of its kind there ends in ` 2`."""
    seen = Counter()
    for page, text in PAGES.items():
        for found in re.finditer(rf"^#+ ([^\n]*)$|{FENCE}", text, FLAGS):
            if found[1]:
                place = f"{page}#{anchor(found[1])}"
            else:
                seen[name := f"{place} {found[2] or 'text'}"] += 1
                yield name + f" {seen[name]}" * (seen[name] > 1), Block(found[2], found[3])


BLOCKS = dict(_blocks())


def blocks(*languages):
    return {name: one.text for name, one in BLOCKS.items() if one.language in languages}
