"""Templates, in which a value stays a value: it is escaped for the place where it is put."""

import json
import re
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from typing import Any, TypeAlias
from urllib.parse import quote

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, Undefined, meta, pass_context
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tinywatch.model.errors import UsageError, printable
from tinywatch.model.names import nearest
from tinywatch.pipeline.sinks.facts import NAMES, Facts
from tinywatch.pipeline.watch.schedule import time_zone

Escape: TypeAlias = Callable[[Any, list[str]], str]
"""Takes a value, and the output so far."""

ONE_EXPRESSION = re.compile(r"\{\{(?:(?!\}\}).)*\}\}", re.DOTALL)


def as_text(value: Any, before: object = None) -> str:
    return "" if value is None else value if isinstance(value, str) else to_json(value)


def in_json(value: Any, before: list[str]) -> str:
    """Between quotes it is text, and elsewhere a whole JSON value."""
    if re.sub(r"\\.", "", "".join(before)).count('"') % 2:
        return to_json(as_text(value))[1:-1]
    return str(value) if isinstance(value, _Json) else to_json(value)


def in_url(value: Any, before: object) -> str:
    text = quote(as_text(value), safe="")
    return text if text.strip(".") else text.replace(".", "%2E")


def in_topic(value: Any, before: object) -> str:
    return "".join(c if c.isprintable() and c not in "/+#$" else "_" for c in as_text(value)) or "_"


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_refuse)


def render(source: str, facts: Facts, escape: Escape = as_text) -> str:
    """Raises UsageError."""
    template, output = _compile(source), list[str]()
    try:
        for piece in template.generate(facts, _escape=lambda value: escape(value, output)):
            output.append(piece)  # one by one, as `escape` looks at it meanwhile
    except Exception as error:  # a template can raise anything
        raise UsageError(f"the template fails: {printable(str(error))}") from None
    return "".join(output)


def render_values(source: Any, facts: Facts) -> Any:
    """Each text within it is a template. One that is a single `{{ … }}` keeps its value's type."""
    if isinstance(source, dict):
        return {key: render_values(one, facts) for key, one in source.items()}
    if isinstance(source, list):
        return [render_values(one, facts) for one in source]
    if not isinstance(source, str):
        return source
    if ONE_EXPRESSION.fullmatch(source):
        return json.loads(render(source, facts, in_json))
    return render(source, facts)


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
    return context["_escape"](value)


_JINJA = ImmutableSandboxedEnvironment(undefined=StrictUndefined, finalize=_finalize)
_JINJA.filters["tojson"] = lambda value: _Json(to_json(value))
_JINJA.filters["local_time"] = _local_time


@lru_cache(1024)
def _compile(source: str) -> Template:
    try:
        tree = _JINJA.parse(source)
        if unknown := meta.find_undeclared_variables(tree) - {*NAMES}:
            name = min(unknown)
            raise UsageError(f"there is no variable {name!r}; there is {nearest(name, NAMES)}")
        return _JINJA.from_string(tree)
    except TemplateSyntaxError as error:
        where = f" in its line {error.lineno}" * ("\n" in source)
        raise UsageError(f"the template is wrong{where}: {error.message}") from None
    except (RecursionError, SyntaxError):
        raise UsageError("the template nests too deep") from None
