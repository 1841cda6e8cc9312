"""`tinywatch sinks`: where the service passes events on to."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tinywatch.app.options import CLASSES, AsJson, Redis, commands
from tinywatch.app.output import say
from tinywatch.app.streams_cli import NOT_RUNNING, connect
from tinywatch.model.errors import TinywatchError, UsageError
from tinywatch.model.userfile import read_text

sinks = commands("Pass events on to webhooks and MQTT brokers.")

Text = str | None
Texts = list[str] | None


def _option(metavar: str, about: str, *names: str, envvar: str | None = None) -> Any:
    return Option(*names, metavar=metavar, help=about, envvar=envvar)


def _pairs(given: Texts, separator: str, usage: str) -> dict[str, str] | None:
    pairs = [one.partition(separator) for one in given or ()]
    if not all(found for _, found, _ in pairs):
        raise UsageError(usage)
    if len({key.strip() for key, _, _ in pairs}) < len(pairs):
        raise UsageError(f"{usage}, once for each name")
    return {key.strip(): value for key, _, value in pairs} or None


@sinks.command()
def add(
    name: str,
    url: Annotated[str, Argument(help="http(s):// for a webhook, mqtt(s):// for a broker.")],
    types: Annotated[Texts, _option("A,B", "Such as 'zone.*'.", "--types", "--type")] = None,
    streams: Annotated[Text, _option("A,B", "Only these streams.")] = None,
    rules: Annotated[Text, _option("A,B", "Only these zones and lines.")] = None,
    classes: Annotated[Text, CLASSES] = None,
    format: Annotated[Text, _option("F", "json, text, form, multipart or picture.")] = None,
    body: Annotated[Text, _option("TEMPLATE", "Default: the event.")] = None,
    body_file: Annotated[Path | None, _option("FILE", "Read --body from here.")] = None,
    field: Annotated[Texts, _option("NAME=TEMPLATE", "The body, a field at a time.")] = None,
    header: Annotated[Texts, _option("'NAME: TEMPLATE'", "Webhooks. May be repeated.")] = None,
    method: Annotated[Text, _option("M", "Webhooks: POST, PUT, PATCH or GET.")] = None,
    snapshot_field: Annotated[Text, _option("NAME", "The picture's, in multipart.")] = None,
    secret: Annotated[
        Text, _option("S", "Sign webhooks with it.", envvar="TINYWATCH_SINK_SECRET")
    ] = None,
    topic: Annotated[Text, _option("TEMPLATE", "MQTT: for events.")] = None,
    snapshot_topic: Annotated[Text, _option("TEMPLATE", "MQTT: for pictures.")] = None,
    availability_topic: Annotated[Text, _option("TOPIC", "MQTT: online or offline.")] = None,
    retain: Annotated[bool, Option("--retain", help="MQTT: retain events.")] = False,
    mqtt_version: Annotated[Text, _option("5|3.1.1", "Default: 5.")] = None,
    max_age: Annotated[Text, _option("TIME", "Give up on an older event. Default: 1d.")] = None,
    timeout: Annotated[Text, _option("TIME", "For each try. Default: 10s.")] = None,
    ca_file: Annotated[Text, _option("FILE", "Trust these certificates.")] = None,
    replace: Annotated[
        bool, Option("--replace", help="Replace a sink's settings, and keep its backlog.")
    ] = False,
    redis: Redis = None,
) -> None:
    """Pass events on, from now."""
    if sum(one is not None for one in (body, body_file, field or None)) > 1:
        raise UsageError("give one of --body, --body-file and --field")
    fields = _pairs(field, "=", "--field is written NAME=TEMPLATE")
    settings: dict[str, Any] = {
        "types": ",".join(types) if types else None,
        "streams": streams,
        "rules": rules,
        "classes": classes,
        "format": format,
        "body": read_text(body_file) if body_file else fields or body,
        "headers": _pairs(header, ":", "--header is written 'NAME: VALUE'"),
        "method": method,
        "snapshot_field": snapshot_field,
        "secret": secret,
        "topic": topic,
        "snapshot_topic": snapshot_topic,
        "availability_topic": availability_topic,
        "retain": retain or None,
        "mqtt_version": mqtt_version,
        "max_age": max_age,
        "timeout": timeout,
        "ca_file": ca_file,
    }
    with connect(redis) as client:
        client.add_sink(name, url, replace=replace, **settings)
        say(f"Stored {name}; `tinywatch sinks test {name}` sends it a sample")
        if not client.status(streams=False).running:
            say(NOT_RUNNING)


@sinks.command("list")
def list_sinks(as_json: AsJson = False, redis: Redis = None) -> None:
    """Show each sink's state, its counts and its last error."""
    from tinywatch.app.tables import show, table

    with connect(redis) as client:
        found = client.sinks()
    header = "NAME", "KIND", "STATE", "DELIVERED", "REJECTED", "EXPIRED", "LAST ERROR"
    rows = [
        (
            *(one.name, one.kind, one.state, one.delivered, one.rejected, one.expired),
            one.last_error_at and f"{one.last_error_at.astimezone():%m-%d %H:%M} {one.last_error}",
        )
        for one in found
    ]
    show(found, as_json, table(header, rows, "No sinks"))


@sinks.command()
def remove(name: str, redis: Redis = None) -> None:
    """Delete a sink, with its backlog."""
    with connect(redis) as client:
        client.remove_sink(name)
    say(f"Removed {name}")


@sinks.command()
def test(
    name: str,
    config: Annotated[Path | None, _option("FILE", "The sink in this file; no service.")] = None,
    kind: Annotated[Text, _option("T", "Default: one of the sink's.", "--type")] = None,
    redis: Redis = None,
) -> None:
    """Send a sample event, with a sample picture, once."""
    if config:
        from tinywatch.pipeline.sinks.trial import try_from_file

        outcome = try_from_file(config, name, kind)
    else:
        with connect(redis) as client:
            outcome = client.test_sink(name, kind)
    if not outcome.ok:
        raise TinywatchError(f"{name}: {outcome.detail}")
    print(f"{name}: delivered ({outcome.detail})")
