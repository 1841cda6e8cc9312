"""`tinywatch rules` and `evidence`: a stream's zones and lines, and the pictures of its events."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tinywatch.app.options import AsJson, Overwrite, Redis, commands
from tinywatch.app.output import say
from tinywatch.app.streams_cli import connect, report

rules = commands("Set, show, arm and disarm a stream's zones, lines and masks.")
pictures = commands("")

Rule = Annotated[str | None, Argument(help="A zone or line. Default: the whole stream.")]


@rules.command("set")
def set_rules(
    stream: str,
    file: Annotated[Path, Argument(help="YAML, with zones, lines, masks and other settings.")],
    redis: Redis = None,
) -> None:
    """Replace a stream's zones, lines and masks with a file's, while it runs."""
    from tinywatch.pipeline.watch.rulebook import Rulebook

    settings = Rulebook.read(file).settings_of(stream)
    with connect(redis) as client:
        client.update_stream(stream, **settings)
        report(client, "Updated", [stream])


@rules.command("show")
def show_rules(stream: str, as_json: AsJson = False, redis: Redis = None) -> None:
    """Show a stream's rules, with who is in each zone and what has crossed each line."""
    from tinywatch.app.tables import show_rules

    with connect(redis) as client:
        show_rules(client.stream(stream).rules, client.counts(stream), as_json=as_json)


@rules.command()
def arm(stream: str, rule: Rule = None, redis: Redis = None) -> None:
    """Let a stream, or one of its rules, give events again."""
    with connect(redis) as client:
        client.arm(stream, rule)
        say(f"Armed {rule or stream}")
        if rule and client.stream(stream).rules.armed is False:
            say(f"It stays silent until `tinywatch rules arm {stream}`")


@rules.command()
def disarm(stream: str, rule: Rule = None, redis: Redis = None) -> None:
    """Silence a stream, or one of its rules. Detections go on."""
    with connect(redis) as client:
        client.disarm(stream, rule)
    say(f"Disarmed {rule or stream}")


@pictures.command()
def evidence(
    name: Annotated[str, Argument(help="An event's `snapshot` or `clip`.")],
    out: Annotated[Path | None, Option(metavar="FILE", help="Default: NAME, here.")] = None,
    wait: Annotated[float, Option(metavar="SECONDS", help="For one that is being made.")] = 10,
    overwrite: Overwrite = False,
    redis: Redis = None,
) -> None:
    """Save an event's snapshot or clip, whichever node made it."""
    from tinywatch.model.userfile import write_whole
    from tinywatch.workers.options import check_new

    with connect(redis) as client:
        content = client.evidence(name, wait)
    check_new(out := out or Path(name), overwrite=overwrite)
    write_whole(out, content)
    say(f"Wrote {out}")
