"""Running the service, and looking at it."""

import gc
import sys
from contextlib import redirect_stdout, suppress
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tinywatch.app.options import (
    DEVICE,
    AsJson,
    Device,
    LogFormat,
    Ray,
    Redis,
    commands,
    split_names,
)
from tinywatch.app.output import in_foreground, say
from tinywatch.app.streams_cli import connect

service = commands("")


@service.command()
def serve(
    config: Annotated[
        Path | None, Option(metavar="FILE", envvar="TINYWATCH_CONFIG", help="Streams, in YAML.")
    ] = None,
    file_wins: Annotated[
        bool, Option("--file-wins", help="Undo later changes to the file's streams.")
    ] = False,
    redis: Redis = None,
    ray: Ray = None,
    device: Annotated[str | None, DEVICE] = None,
    wait: Annotated[bool, Option("--wait", help="Wait for a Redis or Ray that is away.")] = False,
    host: Annotated[
        str | None, Option(envvar="TINYWATCH_HOST", help="To listen on. Default: 127.0.0.1.")
    ] = None,
    port: Annotated[
        int | None,
        Option(
            min=0, max=65_535, envvar="TINYWATCH_PORT", help="Default: 8470, or else a free one."
        ),
    ] = None,
    media: Annotated[
        list[Path] | None,
        Option(metavar="FOLDER", envvar="TINYWATCH_MEDIA", help="Let the API read videos in it."),
    ] = None,
    log_format: LogFormat = "text",
) -> None:
    """Run the service, its HTTP API and its dashboard in the foreground, until Ctrl-C."""
    from tinywatch.app import serve

    def announce(address: str) -> None:
        gc.freeze()  # or each full collection walks all that is imported, while requests wait
        page, _, secret = address.partition("#")
        if secret and not sys.stdout.isatty():  # others may read a log
            address = f"{page} (`tinywatch token` prints its token)"
        print(f"Dashboard: {address}", flush=True)

    with in_foreground(log_format):
        serve(
            config,
            file_wins=file_wins,
            redis=redis,
            ray=ray,
            device=device,
            wait=wait,
            host=host,
            port=port,
            media=media or (),
            on_listening=announce,
        )


@service.command()
def token(
    read_only: Annotated[bool, Option("--read-only", help="That for viewers.")] = False,
    renew: Annotated[bool, Option("--renew", help="Make another, for the next start.")] = False,
) -> None:
    """Print the token of the HTTP API and the dashboard."""
    from tinywatch.app.api.tokens import read_token

    print(read_token(read_only=read_only, renew=renew))
    if renew:
        say("The old one works until `tinywatch serve` is started again")


@service.command()
def events(
    names: Annotated[list[str] | None, Argument(help="Default: all streams.")] = None,
    types: Annotated[
        list[str] | None,
        Option("--type", metavar="T", help="Such as detections or 'stream.*'. Default: all."),
    ] = None,
    group: Annotated[
        str | None, Option(metavar="G", help="Share with its members; go on where it stopped.")
    ] = None,
    from_start: Annotated[
        bool, Option("--from-start", help="Begin with the oldest event kept.")
    ] = False,
    count: Annotated[int | None, Option(metavar="N", min=1, help="Stop after so many.")] = None,
    redis: Redis = None,
) -> None:
    """Subscribe, and print one JSON event a line."""
    from tinywatch.pipeline.events import json_lines

    wanted = split_names(",".join(types or ["*"]))
    with connect(redis) as client, suppress(KeyboardInterrupt):
        inbox = client.subscribe(
            *names or (), types=wanted, group=group, start="beginning" if from_start else "now"
        )
        for name, similar in inbox.unknown_streams().items():
            say(f"Waiting for a stream {name}; so far there is {similar}")
        for event in islice(inbox, count):
            sys.stdout.buffer.write(json_lines([event]))
            sys.stdout.buffer.flush()
        inbox.acknowledge()


@service.command()
def status(
    summary: Annotated[bool, Option("--summary", help="Leave out the streams.")] = False,
    as_json: AsJson = False,
    redis: Redis = None,
) -> None:
    """Show the detectors and nodes, and each stream's state, rates, lag and drops."""
    from tinywatch.app.tables import show_status

    with connect(redis) as client:
        found = client.status(streams=not summary)
    show_status(found, summary=summary, as_json=as_json)
    raise typer.Exit(0 if found.running else 1)


@service.command()
def doctor(
    source: Annotated[str | None, Argument(help="A camera or file to try.")] = None,
    redis: Redis = None,
    ray: Ray = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Check Redis, Ray, the GPU and a camera, and say what to do about each failure."""
    from tinywatch.app.tables import show_checks
    from tinywatch.workers import doctor

    with redirect_stdout(sys.stderr):
        checks = doctor(source, redis=redis, ray=ray, device=device)
    show_checks(checks, as_json=as_json)
    raise typer.Exit(int(any(check.result == "failed" for check in checks)))


@service.command()
def redis_url() -> None:
    """Print the URL of the service's Redis, with its password, for other programs."""
    with connect(None) as client:
        print(client.url)


@service.command()
def forget_group(group: str, redis: Redis = None) -> None:
    """Delete a consumer group's positions."""
    with connect(redis) as client:
        client.forget_group(group)
