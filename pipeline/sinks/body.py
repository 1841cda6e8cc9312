"""The body of a request or of an MQTT message, in each format."""

from typing import NamedTuple
from urllib.parse import urlencode

from httpx2 import Request
from pydantic_core import from_json

from tinywatch.model.errors import UsageError
from tinywatch.pipeline.service.spec import at
from tinywatch.pipeline.sinks.facts import Facts
from tinywatch.pipeline.sinks.spec import SinkSpec
from tinywatch.pipeline.sinks.template import as_text, in_json, render, render_values, to_json


class Body(NamedTuple):
    content: bytes
    content_type: str


def make_body(spec: SinkSpec, facts: Facts, picture: bytes | None) -> Body:
    """Raises SettingError."""
    with at("body"):
        if spec.format == "json":
            return Body(_json(spec, facts).encode(), "application/json")
        if spec.format == "form":
            fields = _fields(spec, facts, facts["event"])
            return Body(urlencode(fields).encode(), "application/x-www-form-urlencoded")
        if spec.format == "multipart":
            return _multipart(spec, facts, picture)
        if not isinstance(spec.body, str | None):
            raise UsageError(f"with the format {spec.format}, it is one text, not fields")
        text = render("{{ summary }}" if spec.body is None else spec.body, facts)
        if spec.format == "picture" and picture:
            return Body(picture, "image/jpeg")
        return Body(text.encode(), "text/plain; charset=utf-8")


def _json(spec: SinkSpec, facts: Facts) -> str:
    if not isinstance(spec.body, str):
        return to_json(facts["event"] if spec.body is None else render_values(spec.body, facts))
    text = render(spec.body, facts, in_json)
    try:
        from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise UsageError(
            f"it does not give JSON ({error}); for plain text, set the format to text"
        ) from None
    return text


def _fields(spec: SinkSpec, facts: Facts, usual: Facts) -> dict[str, str]:
    if not isinstance(spec.body, dict | None):
        raise UsageError(f"with the format {spec.format}, it is fields, not one text")
    fields = render_values(spec.body, facts) if spec.body else usual
    return {name: as_text(value) for name, value in fields.items()}


def _multipart(spec: SinkSpec, facts: Facts, picture: bytes | None) -> Body:
    fields = _fields(spec, facts, {"event": facts["event"]})
    # As files without a name, or with no picture the library would send a plain form.
    parts: list[tuple[str, tuple[str | None, bytes, str | None]]] = [
        (name, (None, text.encode(), None)) for name, text in fields.items()
    ]
    if picture:
        parts.append((spec.snapshot_field, ("snapshot.jpg", picture, "image/jpeg")))
    request = Request("POST", "", files=parts)
    return Body(request.read(), request.headers["content-type"])
