"""Lengths of time and weekly schedules, as people write them."""

import re
from collections.abc import Iterable
from datetime import datetime
from functools import cache, lru_cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from tinywatch.model.errors import UsageError, show_path
from tinywatch.model.names import nearest

DAYS = "monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"
GROUPS = {"daily": "mon-sun", "weekdays": "mon-fri", "weekends": "sat-sun"}
MAX_DAYS = 3650
DAY_MINUTES = 24 * 60
WEEK_MINUTES = 7 * DAY_MINUTES
UNITS = {"": 1, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
UNITS |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}
HOURS = re.compile(r"([0-9]{1,2})[:.]([0-9]{2})-([0-9]{1,2})[:.]([0-9]{2})$")
EXAMPLE = "a schedule is days, hours or both, such as `mon-fri 22:00-06:00`"


def parse_duration_s(given: Any) -> float:
    """Seconds, from a number of them or from `90s`, `15m`, `1.5 h`. Raises UsageError."""
    number = r"[0-9]{1,9}(?:\.[0-9]*)?(?:e-[0-9]+)?"
    found = re.fullmatch(rf"({number}) ?([a-z]{{2,}}?(?=s?$)|[a-z]?)(s?)", str(given).lower())
    if not found or found[2] not in UNITS or (len(found[2]) == 1 and found[3]):
        raise UsageError("a length of time is written as 90s, 15m, 2h or 1d")
    if (seconds := float(found[1]) * UNITS[found[2]]) > MAX_DAYS * UNITS["d"]:
        raise UsageError(f"it is longer than the limit of {MAX_DAYS} days")
    return seconds


@cache
def _time_zones() -> dict[str, str]:
    return {one.casefold(): one for one in available_timezones()}


@lru_cache(64)
def time_zone(name: str) -> ZoneInfo:
    """Raises UsageError."""
    known = _time_zones()
    if name.casefold() not in known:
        like = nearest(name, ["Europe/Berlin", "America/New_York", *sorted(known.values())])
        raise UsageError(f"there is no time zone {show_path(name)!r}; there is {like}")
    return ZoneInfo(known[name.casefold()])


@lru_cache(1024)
def parse_period(text: str) -> tuple[tuple[int, int], ...]:
    """Each day's first minute in the week, and its length. Hours past midnight are that day's."""
    text = re.sub(r" ?([-,]) ?", r"\1", " ".join(re.sub("[\u2013\u2014]", "-", text).split()))
    text = text.lower()
    start, length = 0, DAY_MINUTES
    if hours := HOURS.search(text):
        from_h, from_min, to_h, to_min = map(int, hours.groups())
        start, stop = from_h * 60 + from_min, to_h * 60 + to_min
        if max(from_min, to_min) > 59 or start >= DAY_MINUTES or stop > DAY_MINUTES:
            raise UsageError("hours go from 00:00 to 24:00")
        length = (stop - start) % DAY_MINUTES or DAY_MINUTES
        text = text[: hours.start()].strip(" :,") or "daily"
    return tuple((day * DAY_MINUTES + start, length) for day in sorted(_days(text)))


def is_within(periods: Iterable[str], local: datetime) -> bool:
    minute = local.weekday() * DAY_MINUTES + local.hour * 60 + local.minute
    spans = (one for period in periods for one in parse_period(period))
    return any((minute - start) % WEEK_MINUTES < length for start, length in spans)


def _days(text: str) -> set[int]:
    days: set[int] = set()
    for part in re.split("[, ]", text):
        first, _, last = GROUPS.get(part, part).partition("-")
        start, stop = _day(first), _day(last or first)
        days.update((start + step) % 7 for step in range((stop - start) % 7 + 1))
    return days


def _day(name: str) -> int:
    for number, day in enumerate(DAYS):
        if len(name) >= 2 and day.startswith(name):
            return number
    raise UsageError(EXAMPLE)
