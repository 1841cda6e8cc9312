"""`head` and `join`: a Ray node that talks to its cluster alone, and starts again when it ends."""

import logging
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import psutil

from tinywatch.model.errors import TinywatchError, UsageError, last_line
from tinywatch.pipeline.embedded_redis import tethered
from tinywatch.pipeline.scratch import scratch_folder
from tinywatch.workers.cluster import (
    LEAN_SYSTEM,
    QUIET,
    in_short,
    private_home,
    reach,
    split_address,
)
from tinywatch.workers.ray_logs import SMALL_LOGS, swept
from tinywatch.workers.reaper import reaper

log = logging.getLogger(__name__)

PORT = 6380  # Ray's own default is Redis's too
POLL_S = 0.5
STARTED = "Ray runtime started"
SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "PYTHONUNBUFFERED": "1",
    **SMALL_LOGS,
    # Ray then gives up a silent node in 20 s, and not in over a minute. Streams move long before.
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_timeout_ms": "3000",
    # Without a head, what runs keeps running. A node leaves as soon as it finds a new one.
    "RAY_gcs_rpc_server_reconnect_timeout_s": str(24 * 3600),
    "RAY_raylet_liveness_self_check_interval_ms": "2000",
    **{f"RAY_{name}": str(int(value)) for name, value in LEAN_SYSTEM.items()},
}


def head(
    address: str,
    *,
    cpus: int | None = None,
    gpus: int | None = None,
    stop: threading.Event | None = None,
) -> None:
    """Runs a cluster's head on this machine's `address`, HOST or HOST:PORT, until it is stopped."""
    host, port = split_address(address, PORT)
    try:
        with socket.create_server((host, port)) as probe:
            ip = _for_others(probe.getsockname()[0])
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise UsageError(f"cannot listen on {host}:{port}: {cause}") from None
    options = ["--head", f"--node-ip-address={ip}", f"--port={port}", "--include-dashboard=false"]
    _keep_running(options, None, cpus, gpus, stop)


def join(
    address: str,
    *,
    cpus: int | None = None,
    gpus: int | None = None,
    stop: threading.Event | None = None,
) -> None:
    """Runs a node of the cluster whose head is at `address`. It waits while that is away."""
    host, port = split_address(address, PORT)
    _keep_running([f"--address={host}:{port}"], (host, port), cpus, gpus, stop)


def _keep_running(
    options: list[str],
    head: tuple[str, int] | None,
    cpus: int | None,
    gpus: int | None,
    stop: threading.Event | None,
) -> None:
    token, stop = _token(), stop or threading.Event()
    options += [
        f"--num-{what}={n}" for what, n in (("cpus", cpus), ("gpus", gpus)) if n is not None
    ]
    has_run, told = False, None
    while not stop.is_set():
        try:
            own = [f"--node-ip-address={_for_others(reach(*head))}"] if head else []
        except OSError as error:
            trouble = f"Waiting for the head: {error.strerror or error}"
        else:
            started, last_words = _run([*options, *own], token, stop)
            if stop.is_set():
                return
            if not (has_run := has_run or started):
                raise TinywatchError(f"Ray does not start: {in_short(last_words)}")
            trouble, told = "Ray has ended, and is started again", None
        if trouble != told:
            log.warning("%s", told := trouble)
        stop.wait(POLL_S)


def _for_others(ip: str) -> str:
    if ip_address(ip).is_loopback or ip_address(ip).is_unspecified:
        raise UsageError(
            f"other machines cannot reach {ip}: give the head's address on their network."
            " On one machine, `tinywatch serve` needs no cluster"
        )
    return ip


def _token() -> dict[str, str]:
    """Where Ray will find it, though its HOME is not the user's."""
    if os.environ.get("RAY_AUTH_TOKEN", "").strip():
        return {}
    path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()
    with suppress(OSError):
        if path.read_bytes().strip():
            return {"RAY_AUTH_TOKEN_PATH": str(path.absolute())}
    raise UsageError(
        "a cluster needs a secret, the same on every node: set RAY_AUTH_TOKEN to the output of"
        f" `openssl rand -hex 32`, or put that in {path}"
    )


def _run(options: list[str], token: dict[str, str], stop: threading.Event) -> tuple[bool, str]:
    """Returns whether Ray got going, and the last that it said."""
    with scratch_folder() as scratch, reaper() as mark, swept(scratch / "r"):
        output, started = scratch / "ray.log", False
        environment = os.environ | QUIET | SETTINGS | private_home(scratch) | token | mark
        command = [sys.executable, "-P", "-m", "ray.scripts.scripts", "start", "--block"]
        with tethered(
            [*command, f"--temp-dir={scratch / 'r'}", *options], output, environment
        ) as ray:
            raylet = None
            while not stop.wait(POLL_S) and ray.poll() is None:
                if not started and (started := STARTED in output.read_text(errors="replace")):
                    raylet = _raylet_of(ray)
                    log.info("The node is up")
                # `ray start` stays when its raylet leaves in good order, as after a lost head.
                if started and not (raylet and is_alive(raylet)):
                    break
        return started, last_line(output.read_text(errors="replace"))


def _raylet_of(ray: subprocess.Popen[bytes]) -> psutil.Process | None:
    with suppress(psutil.Error):
        return next(
            (one for one in psutil.Process(ray.pid).children() if one.name() == "raylet"), None
        )
    return None


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False
