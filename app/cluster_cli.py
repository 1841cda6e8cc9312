"""Nodes and detectors: starting a cluster, scaling it and draining it."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tinywatch.app.options import LogFormat, Redis, commands
from tinywatch.app.output import in_foreground, say
from tinywatch.app.streams_cli import NOT_RUNNING, connect

if TYPE_CHECKING:
    from tinywatch.pipeline import Client
    from tinywatch.pipeline.service.status import Status

cluster = commands("")

ANSWER_S = 3.0
POLL_S = 0.1

Cpus = Annotated[
    int | None, Option(min=0, envvar="TINYWATCH_CPUS", help="The cores to offer. Default: all.")
]
Gpus = Annotated[
    int | None, Option(min=0, envvar="TINYWATCH_GPUS", help="The GPUs to offer. Default: all.")
]


@cluster.command()
def scale(
    count: Annotated[
        str | None, Argument(metavar="N|auto", help="auto: one for each GPU, or else core.")
    ] = None,
    least: Annotated[int | None, Option("--min", help="Follow the load, from so many.")] = None,
    most: Annotated[int | None, Option("--max", help="Follow the load, up to so many.")] = None,
    gpu_share: Annotated[float | None, Option(help="Of a GPU, for each detector.")] = None,
    redis: Redis = None,
) -> None:
    """Set the number of detectors. With no arguments, show it."""
    given: Any = count and (int(count) if count.isdecimal() and len(count) < 9 else count.lower())
    with connect(redis) as client:
        wanted = client.scale(given, min=least, max=most, gpu_share=gpu_share)
        print(f"Scale: {wanted}", flush=True)
        _tell_outcome(client, lambda status: status.scale == wanted, ANSWER_S)


@cluster.command()
def drain(
    node: Annotated[str, Argument(help="Its address, as `tinywatch status` shows it.")],
    undo: Annotated[bool, Option("--undo", help="Let it take work again.")] = False,
    redis: Redis = None,
) -> None:
    """Move all work off a node, and wait until it is empty."""

    def is_done(status: "Status") -> bool:
        return all((one.state == "drained") != undo for one in status.nodes if one.name == node)

    with connect(redis) as client:
        client.drain(node, undo=undo)
        if _tell_outcome(client, is_done, float("inf")):
            say(f"{node} takes work again" if undo else f"{node} is empty")


@cluster.command()
def head(
    address: Annotated[str, Argument(metavar="HOST[:PORT]", help="This machine. Port: 6380.")],
    cpus: Cpus = None,
    gpus: Gpus = None,
    log_format: LogFormat = "text",
) -> None:
    """Run the first node of a cluster, until Ctrl-C."""
    from tinywatch.workers import head

    with in_foreground(log_format):
        head(address, cpus=cpus, gpus=gpus)


@cluster.command()
def join(
    address: Annotated[str, Argument(metavar="HOST[:PORT]", help="The head. Port: 6380.")],
    cpus: Cpus = None,
    gpus: Gpus = None,
    log_format: LogFormat = "text",
) -> None:
    """Run another node of a cluster, until Ctrl-C."""
    from tinywatch.workers import join

    with in_foreground(log_format):
        join(address, cpus=cpus, gpus=gpus)


def _tell_outcome(client: "Client", is_done: Callable[["Status"], bool], timeout_s: float) -> bool:
    """Says what has to wait, and returns whether the service has done it."""
    deadline_s, told = time.monotonic() + timeout_s, set[str]()
    while (status := client.status(streams=False)).running:
        done = is_done(status)
        if done != (timeout_s > ANSWER_S):  # while a drain lasts, and once a scale is taken in
            for reason in set(status.waiting) - told:
                say(f"Waiting: {reason}")
            told.update(status.waiting)
        if done or time.monotonic() > deadline_s:
            return done
        time.sleep(POLL_S)
    say(NOT_RUNNING)
    return False
