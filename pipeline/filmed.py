"""When a recording began, from a time that a user gives or from the file's name."""

import re
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from typing import Any

from tinywatch.model.errors import TinywatchError, UsageError, printable

DIGITS = {"Y": "{4}", "y": "{2}", "j": "{3}", "f": "{1,6}", "s": "{10}"} | dict.fromkeys(
    "mdHMS", "{2}"
)
FIELD = re.compile(r"%(.?)|([^%]+)", re.DOTALL)


def check_start(given: Any) -> str:
    """A time in ISO 8601, or a pattern for file names. Raises UsageError."""
    text = given.isoformat() if isinstance(given, datetime) else str(given).strip()
    fields = [found[1] for found in FIELD.finditer(text) if found[1] is not None]
    named = set(fields)
    dated = named & {"Y", "y"} and ("j" in named or {"m", "d"} <= named) and "s" not in named
    if (dated or named == {"s"}) and named <= DIGITS.keys() and len(named) == len(fields):
        return text
    with suppress(ValueError):
        if 1970 < datetime.fromisoformat(text).year < 9000:
            return text
    raise UsageError(
        "a start is a time, such as 2027-01-02T10:15:00+01:00, or a pattern in the file's name,"
        " such as %Y%m%d_%H%M%S"
    )


def is_pattern(start: str) -> bool:
    return "%" in start


def began_at(start: str, path: str, zone: tzinfo | None) -> datetime:
    """A time without an offset is in `zone`, or else in this machine's. Raises TinywatchError."""
    moment = _in_name(start, path) if is_pattern(start) else datetime.fromisoformat(start)
    return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)


def _in_name(pattern: str, path: str) -> datetime:
    """The last place in the path that fits, so a pattern can take the day from a folder."""
    expression = FIELD.sub(
        lambda part: f"[0-9]{DIGITS[part[1]]}" if part[1] else re.escape(part[2]), pattern
    )
    for text in reversed(re.findall(f"(?<![0-9])(?=({expression}))", path)):
        with suppress(ValueError):
            if "%s" in pattern:
                return datetime.fromtimestamp(int(re.findall("[0-9]{10}", text)[0]), UTC)
            if 1970 < (moment := datetime.strptime(text, pattern)).year < 9000:  # noqa: DTZ007
                return moment
    raise TinywatchError(f"its name holds no time of the form {printable(pattern)}")
