"""A sink as users ask for it, and the events that it chooses."""

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, JsonValue

from tinywatch.model.errors import UsageError
from tinywatch.pipeline import events
from tinywatch.pipeline.events import DetectionsEvent, Event, ObjectEvent
from tinywatch.pipeline.inbox import expand_types
from tinywatch.pipeline.service.spec import SettingError, Text, parse
from tinywatch.pipeline.sources import URL, check_name, is_no_login
from tinywatch.pipeline.subscription import ALL
from tinywatch.pipeline.watch.rules import Names, Seconds, checked, is_among

PORTS = {"http": 80, "https": 443, "mqtt": 1883, "mqtts": 8883}
HEALTH_TYPES = (events.ONLINE, events.OFFLINE, events.DEGRADED, events.FAILED)
ONLY_FOR = {
    "webhook": {"method", "headers", "secret", "snapshot_field"},
    "mqtt": {"topic", "snapshot_topic", "availability_topic", "retain", "mqtt_version"},
}


class Address(NamedTuple):
    scheme: str
    host: str
    port: int
    login: tuple[str, str] | None
    origin: str
    """The scheme, host and port, as they were written."""
    path: str
    """With the query. A template."""


def read_url(url: str) -> Address:
    """Raises UsageError, which repeats no part of it."""
    if not (whole := URL.fullmatch(url.strip())) or (scheme := whole[1].lower()) not in PORTS:
        raise UsageError("it starts with http://, https://, mqtt:// or mqtts://")
    with suppress(ValueError):
        if found := re.fullmatch(r"(?:([^/]*)@)?([\w.:\[\]-]+)([/?].*)?", whole[2], re.DOTALL):
            login, place, path = found.groups("")
            user, _, password = map(unquote, login.partition(":"))
            split, origin = urlsplit(f"//{place}"), f"{scheme}://{place}"
            if split.hostname and split.hostname.encode("idna") and not is_no_login(login):
                both = (user, password) if login else None
                return Address(
                    scheme, split.hostname, split.port or PORTS[scheme], both, origin, path
                )
    raise UsageError(
        f"write it as {scheme}://user:password@host:port, with %2F for a / in the password"
    )


def _types(patterns: tuple[str, ...]) -> tuple[str, ...]:
    expand_types(patterns)
    return patterns


class SinkSpec(
    BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False
):
    url: Text
    types: Annotated[Names, AfterValidator(checked(_types))] | None = None
    streams: Annotated[Names, AfterValidator(checked(lambda a: (*map(check_name, a),)))] = ()
    rules: Names = ()
    classes: Names = ()
    format: Annotated[
        Literal["json", "text", "form", "multipart", "picture"],
        BeforeValidator(lambda one: str(one).lower()),
    ] = "json"
    body: JsonValue = None
    max_age: Annotated[Seconds, Field(ge=1)] = 86400
    timeout: Annotated[Seconds, Field(gt=0, le=300)] = 10
    ca_file: Text | None = None
    method: Annotated[
        Literal["POST", "PUT", "PATCH", "GET"], BeforeValidator(lambda one: str(one).upper())
    ] = "POST"
    headers: dict[str, str] = {}
    secret: Text | None = None
    snapshot_field: Text = "snapshot"
    topic: Text = "tinywatch/{{ stream }}/{{ type }}"
    snapshot_topic: Text | None = None
    availability_topic: str = "tinywatch/sinks/{{ sink }}/status"
    retain: bool = False
    mqtt_version: Annotated[Literal["5", "3.1.1"], BeforeValidator(str)] = "5"

    def __repr_args__(self) -> list[tuple[str, Any]]:
        return []  # nearly any setting can hold a secret

    @property
    def kind(self) -> Literal["webhook", "mqtt"]:
        return "mqtt" if read_url(self.url).scheme.startswith("mqtt") else "webhook"

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()

    @property
    def wants_snapshots(self) -> bool:
        in_body = self.format in ("multipart", "picture") or "snapshot_base64" in str(self.body)
        return in_body or bool(self.snapshot_topic)

    @cached_property
    def chosen_types(self) -> set[str]:
        usual = events.OBJECT_TYPES + (() if self.rules or self.classes else HEALTH_TYPES)
        return expand_types(self.types or usual)

    def chooses(self, event: Event) -> bool:
        """`rules` and `classes` have no say on a type that has neither."""
        if event.type not in self.chosen_types:
            return False
        if self.streams and event.stream not in (*self.streams, ALL):
            return False
        if isinstance(event, ObjectEvent):
            return is_among(event.rule or "", self.rules) and is_among(event.label, self.classes)
        if isinstance(event, DetectionsEvent) and self.classes:
            return any(is_among(one.label, self.classes) for one in event.detections)
        return True


def parse_sink(values: Mapping[str, Any], folder: Path = Path()) -> SinkSpec:
    """None is a setting's default. Raises SettingError. Templates are left to `check_sink`."""
    spec = parse(SinkSpec, {key: one for key, one in values.items() if one is not None})
    try:
        other = "mqtt" if spec.kind == "webhook" else "webhook"
        spec.model_dump_json()
    except UsageError as error:
        raise SettingError(str(error), ("url",)) from None
    except ValueError:
        raise SettingError("its settings must be UTF-8 text") from None
    if misplaced := ONLY_FOR[other] & spec.model_fields_set:
        raise SettingError(f"it is a setting of {other} sinks alone", (min(misplaced),))
    ca_file = spec.ca_file and str((folder / os.path.expanduser(spec.ca_file)).absolute())  # noqa: PTH111
    return spec.model_copy(update={"ca_file": ca_file})
