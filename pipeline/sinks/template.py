"""Templates, in which a value stays a value: it is escaped for the place where it is put."""

import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Sized
from datetime import datetime
from functools import lru_cache
from typing import Any, TypeAlias
from urllib.parse import quote

from jinja2 import (
    StrictUndefined,
    Template,
    TemplateSyntaxError,
    Undefined,
    meta,
    nodes,
    pass_context,
)
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tinywatch.model.errors import UsageError, printable
from tinywatch.model.names import nearest
from tinywatch.pipeline.sinks.facts import NAMES, Facts
from tinywatch.pipeline.watch.schedule import time_zone

Escape: TypeAlias = Callable[[Any, bool], str]
"""Takes a value, and whether it stands between quotes."""

MAX_OUTPUT_MB = 64
MAX_TURNS = 100_000  # of all its loops
ALL_BUT_QUOTES = re.compile(r'\\.|[^"\\]+', re.DOTALL)


def as_text(value: Any, quoted: bool = False) -> str:
    return "" if value is None else value if isinstance(value, str) else to_json(value)


def in_json(value: Any, quoted: bool) -> str:
    """Between quotes it is text, and elsewhere a whole JSON value."""
    if quoted:
        return to_json(as_text(value))[1:-1]
    return str(value) if isinstance(value, _Json) else to_json(value)


def in_url(value: Any, quoted: bool) -> str:
    text = quote(as_text(value), safe="")
    return text if text.strip(".") else text.replace(".", "%2E")


def in_topic(value: Any, quoted: bool) -> str:
    return "".join(c if c.isprintable() and c not in "/+#$" else "_" for c in as_text(value)) or "_"


def to_json(value: Any) -> str:
    return json.dumps(
        value, ensure_ascii=False, separators=(",", ":"), default=_refuse, allow_nan=False
    )


def render(source: str, facts: Facts, escape: Escape = as_text) -> str:
    """Raises UsageError."""
    template, run = _compile(source), _Run(escape)
    try:
        for piece in template.generate(facts, _run=run):
            run.write(piece)
    except Exception as error:  # a template can raise anything
        cause = printable(str(error)) or type(error).__name__
        raise UsageError(f"the template fails: {cause}") from None
    return run.output.decode()


def render_values(source: Any, facts: Facts) -> Any:
    """Each text within it is a template. One that is a single `{{ … }}` keeps its value's type."""
    if isinstance(source, dict):
        return {key: render_values(one, facts) for key, one in source.items()}
    if isinstance(source, list):
        return [render_values(one, facts) for one in source]
    if not isinstance(source, str):
        return source
    if source.startswith("{{") and source.find("}}") == len(source) - 2:
        return json.loads(render(source, facts, in_json))
    return render(source, facts)


class _Run:
    """One rendering, which a slip in the template must not make endless."""

    def __init__(self, escape: Escape) -> None:
        self.output = bytearray()
        self._escape = escape
        self._open = ""
        """The quote and the backslash that the output has left open."""
        self._turns = 0

    def write(self, piece: str) -> None:
        self.output += piece.encode()
        self._open = ALL_BUT_QUOTES.sub("", self._open + piece).replace('""', "")
        _check_size(len(self.output))

    def escaped(self, value: Any) -> str:
        return self._escape(value, self._open.startswith('"'))

    def counted(self, items: Iterable[Any]) -> list[Any]:
        turns = [*items]
        self._turns += len(turns)
        if self._turns > MAX_TURNS:
            raise OverflowError(f"its loops take more turns than the limit of {MAX_TURNS:,}")
        return turns


def _check_size(length: int) -> None:
    if length > MAX_OUTPUT_MB << 20:
        raise OverflowError(f"it gives more than the limit of {MAX_OUTPUT_MB} MB")


def _times(left: Any, right: Any) -> Any:
    for items, count in (left, right), (right, left):
        if isinstance(items, Sized) and isinstance(count, int):
            _check_size(len(items) * count)
    return left * right


def _power(base: Any, exponent: Any) -> Any:
    if abs(base) > 1 and exponent * math.log10(abs(base)) > sys.float_info.max_10_exp:
        raise OverflowError("a power is too large")
    return base**exponent


class _Json(str):
    """What `tojson` gives, which must not be encoded again."""


def _refuse(value: Any) -> Any:
    if isinstance(value, Undefined):
        str(value)  # raises, and names what is missing
    raise TypeError(f"it gives a {type(value).__name__}, which is not text, a number or a list")


def _local_time(moment: str | None, zone: str, form: str = "%Y-%m-%d %H:%M:%S") -> str | None:
    return moment and datetime.fromisoformat(moment).astimezone(time_zone(zone)).strftime(form)


@pass_context
def _finalize(context: Context, value: Any) -> Any:
    return context["_run"].escaped(value)


_JINJA = ImmutableSandboxedEnvironment(undefined=StrictUndefined, finalize=_finalize)
_JINJA.intercepted_binops = frozenset({"*", "**"})
_JINJA.binop_table.update({"*": _times, "**": _power})
_JINJA.filters["_counted"] = pass_context(lambda context, items: context["_run"].counted(items))
_JINJA.filters["tojson"] = lambda value: _Json(to_json(value))
_JINJA.filters["local_time"] = _local_time


@lru_cache(1024)
def _compile(source: str) -> Template:
    try:
        tree = _JINJA.parse(source)
        if unknown := meta.find_undeclared_variables(tree) - {*NAMES}:
            name = min(unknown)
            raise UsageError(f"there is no variable {name!r}; there is {nearest(name, NAMES)}")
        for loop in [*tree.find_all(nodes.For)]:
            loop.iter = nodes.Filter(loop.iter, "_counted", [], [], None, None, lineno=loop.lineno)
        tree.set_environment(_JINJA)
        return _JINJA.from_string(tree)
    except TemplateSyntaxError as error:
        where = f" in its line {error.lineno}" * ("\n" in source)
        raise UsageError(f"the template is wrong{where}: {error.message}") from None
    except (RecursionError, SyntaxError):
        raise UsageError("the template nests too deep") from None
    except ValueError:
        raise UsageError("the template has a number that is too long") from None
