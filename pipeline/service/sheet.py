"""A spreadsheet of cameras, saved as CSV."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from urllib.parse import quote

from tinywatch.model.errors import UsageError, show_path
from tinywatch.model.userfile import MAX_TITLE_ROWS, SEPARATORS, csv_rows, read_text
from tinywatch.pipeline.service.spec import SOURCES, setting_name

# A sheet's `region`, `zone` or `start` is a place on a map or a date, and no setting of ours.
COLUMNS = (
    *("name", "user", "password", "model", "classes", "min_score", "iou", "across_classes"),
    *("fps", "lazy", "trim", "learn", "teacher", "learn_minutes", "tiles", *SOURCES),
)
SYNONYMS = {
    "pwd": "password",
    "pass": "password",
    "login": "user",
    "username": "user",
    "user_name": "user",
    "rtsp_url": "source",
    "camera_name": "name",
}
NUMBERS = ("fps", "min_score", "iou", "learn_minutes")


@dataclass(frozen=True)
class Row:
    line: int
    name: str
    values: dict[str, str] = field(repr=False)


@dataclass(frozen=True)
class Sheet:
    rows: list[Row]
    ignored: list[str]
    """Columns that are not settings."""


def read_sheet(path: Path) -> Sheet:
    """Raises UsageError with the line, and never with a cell, which may hold a password."""
    text = read_text(path)
    try:
        header, rows = _find_header(text)
        ignored = _check_header(header)
        sheet = Sheet([*_read_rows(header, rows)], ignored)
    except UsageError as error:
        raise UsageError(f"{show_path(path)}: {error}") from None
    if not sheet.rows:
        raise UsageError(f"{show_path(path)}: there is no stream under its header")
    return sheet


def _find_header(text: str) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    for separator in SEPARATORS:
        for line, cells in islice(csv_rows(text, separator, strict=False), MAX_TITLE_ROWS):
            header = [SYNONYMS.get(name, name) for name in map(setting_name, cells)]
            if "name" in header and "source" in header:
                rows = csv_rows(text, separator, strict=True)
                return header, (row for row in rows if row[0] > line)
    raise UsageError("it needs a header row with the columns name and source")


def _check_header(header: list[str]) -> list[str]:
    ignored = [show_path(name) for name in header if name and name not in COLUMNS]
    unused = [name for name in COLUMNS if name not in header]
    for name in ignored:
        shuffled = [one for one in unused if sorted(one) == sorted(name)]
        if meant := shuffled or get_close_matches(name, unused, 1, 0.8):
            raise UsageError(
                f"the column {name} is no setting: call it {meant[0]}, or less like it"
            )
    for name in COLUMNS:
        if header.count(name) > 1:
            raise UsageError(f"there are two columns {name}")
    return ignored


def _read_rows(header: list[str], rows: Iterator[tuple[int, list[str]]]) -> Iterator[Row]:
    lines: dict[str, int] = {}
    for line, cells in rows:
        values = {
            key: cell for key, cell in zip(header, cells, strict=False) if key in COLUMNS and cell
        }
        if not values or cells[0].startswith("#"):
            continue
        if any(cells[len(header) :]):
            raise UsageError(
                f"line {line} has more cells than the header: put quotes around a list"
            )
        if not (name := values.pop("name", "")) or "source" not in values:
            raise UsageError(f"line {line} needs a name and a source")
        if (first := lines.setdefault(name, line)) != line:
            raise UsageError(f"lines {first} and {line} have the same name")
        for key in NUMBERS:
            if re.fullmatch(r"\d+,\d+", values.get(key, "")):
                values[key] = values[key].replace(",", ".")
        _add_login(values, line)
        yield Row(line, name, values)


def _add_login(values: dict[str, str], line: int) -> None:
    user, password = values.pop("user", ""), values.pop("password", "")
    for key in SOURCES:
        scheme, is_url, rest = values.get(key, "").partition("://")
        if is_url and (user or password):
            if "@" in rest or not user:
                raise UsageError(
                    f"line {line}: give the user and password in their columns, or in the URL"
                )
            values[key] = f"{scheme}://{quote(user, safe='')}:{quote(password, safe='')}@{rest}"
