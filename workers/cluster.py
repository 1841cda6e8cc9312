"""Joining a Ray cluster, or starting one that talks to nothing but this machine."""

import logging
import os
import re
import secrets
import shlex
import signal
import site
import socket
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from tinywatch.model.errors import TinywatchError, UsageError
from tinywatch.model.reference import SLOW_MODEL_BYTES
from tinywatch.workers.ray_logs import SMALL_LOGS, swept
from tinywatch.workers.reaper import reaper

JOIN_TIMEOUT_S = 5
OBJECT_STORE_BYTES_PER_DETECTOR = 64 << 20  # twice the chunks that can be in flight

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_DISABLE_DOCKER_CPU_WARNING": "1",
}
EMBEDDED = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this is what binds to loopback
    "RAY_AUTH_MODE": "token",
}
LEAN_SYSTEM = {
    "enable_worker_prestart": False,  # one idle process for each core
    # A node's first try to reach its own store comes too soon, and the second a second later.
    "raylet_client_connect_timeout_milliseconds": 25,
    "raylet_client_num_connect_attempts": 400,
    # Bookkeeping for a dashboard that is not there.
    "enable_metrics_collection": False,
    "enable_timeline": False,
    "event_stats": False,
    "event_log_reporter_enabled": False,
    "task_events_report_interval_ms": 0,
    # Or the head would remember 100,000 of each, and every round of learning adds some.
    "maximum_gcs_destroyed_actor_cached_count": 200,
    "maximum_gcs_dead_worker_cached_count": 200,
}
EMBEDDED_SYSTEM = LEAN_SYSTEM | {
    # With one node there is no placing to inform, and our queues bound the memory.
    "raylet_report_resources_period_milliseconds": 1000,
    "memory_monitor_refresh_ms": 0,
}
UNNEEDED = "start_monitor", "start_log_monitor"  # the autoscaler's, and the forwarding of logs
ONLY_FOR_TRAINING = "start_api_server"  # without it, Ray Train hangs at its end


@dataclass(frozen=True)
class Room:
    """What is free for a job's actors."""

    cpus: int
    gpus: int
    selector: dict[str, str]
    """Ray's label selector for the nodes that were counted."""

    def wants_gpu(self, device: str) -> bool:
        if device == "cuda" and not self.gpus:
            raise UsageError("--device cuda needs a free GPU, and Ray finds none")
        return device != "cpu" and self.gpus > 0


@contextmanager
def ray_cluster(
    address: str | None, scratch: Path, store_bytes: int, *, trains: bool = True
) -> Iterator[None]:
    """Connects to Ray for the block. A connection that the program already has is used as it is."""
    with ExitStack() as stack:
        stack.enter_context(_environment(QUIET))
        import ray

        if not ray.is_initialized():
            on_terminate = signal.getsignal(signal.SIGTERM)
            # Ray would record our command line, with any camera's password, for all to read.
            stack.enter_context(
                patch("ray._private.utils.get_entrypoint_name", lambda: "tinywatch")
            )
            if address:
                stack.callback(ray.shutdown)
                _join(address)
            else:
                stack.enter_context(_embedded(scratch, store_bytes, trains))
            if callable(on_terminate) and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_terminate)  # Ray's own prints a native stack
        try:
            yield
        except ray.exceptions.RayError as error:
            raise explain(error) from None


def room(*, this_node_only: bool) -> Room:
    import ray

    free = ray.available_resources()
    cpus, gpus = free.get("CPU", 0), free.get("GPU", 0)
    if not this_node_only:
        return Room(max(1, int(cpus)), int(gpus), {})
    node_id = ray.get_runtime_context().get_node_id()
    here = next(node for node in ray.nodes() if node["NodeID"] == node_id)["Resources"]  # type: ignore[no-untyped-call]
    cpus, gpus = min(cpus, here.get("CPU", 0)), min(gpus, here.get("GPU", 0))
    return Room(max(1, usable_cpus(int(cpus))), int(gpus), {"ray.io/node-id": node_id})


def slow_detectors(free: Room) -> int:
    """How many processes with a slow model the cores and the memory have room for."""
    import psutil
    import ray

    memory = psutil.virtual_memory().available
    memory = memory if free.selector else ray.available_resources().get("memory", memory)
    return max(1, min(free.cpus, int(memory // SLOW_MODEL_BYTES) - 1))


def usable_cpus(cpus: int) -> int:
    """Ray counts this machine's cores, even those that we may not run on."""
    return min(cpus, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cpus


def object_store_bytes(detectors: int) -> int:
    return OBJECT_STORE_BYTES_PER_DETECTOR * max(2, detectors)


def private_home(scratch: Path) -> dict[str, str]:
    """The environment that gives Ray's processes this folder as their home."""
    # Unless this file is in its HOME, Ray asks the clouds' metadata addresses where it runs.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    aws = {"AWS_SHARED_CREDENTIALS_FILE": "credentials", "AWS_CONFIG_FILE": "config"}
    return {
        **{key: os.environ.get(key) or os.path.expanduser(f"~/.aws/{aws[key]}") for key in aws},  # noqa: PTH111
        "HOME": str(scratch),
        "XDG_CACHE_HOME": cache,
        "PYTHONUSERBASE": site.getuserbase(),
        "TMPDIR": str(scratch),
    }


def split_address(address: str, default_port: int | None = None) -> tuple[str, int]:
    with suppress(ValueError):
        head = urlsplit(f"//{address}")
        port = head.port or default_port
        if head.hostname and port and head.netloc == address and "@" not in address:
            head.hostname.encode("idna")
            return head.hostname, port
    raise UsageError(f"a Ray head's address is {'HOST or ' * bool(default_port)}HOST:PORT")


def reach(host: str, port: int) -> str:
    """The address that this machine has towards the head. Raises OSError if that is not there."""
    with socket.create_connection((host, port), JOIN_TIMEOUT_S) as connection:
        return str(connection.getsockname()[0])


def in_short(message: str) -> str:
    """Ray's own advice for a wrong token is to switch authentication off."""
    if "InvalidAuthToken" in message:
        return "the head refuses this token: RAY_AUTH_TOKEN must be the same on every node"
    return " ".join(message.split())


def explain(error: BaseException) -> TinywatchError:
    """One line for a failure inside Ray, whose own messages are whole tracebacks."""
    cause = getattr(error, "cause", None) or error
    if isinstance(cause, TinywatchError):
        return TinywatchError(cause.args[0])
    lines = str(cause).strip().splitlines() or [""]
    if ours := re.match(r"tinywatch\.[\w.]+Error: (.*)", lines[-1]):  # from an actor's constructor
        return TinywatchError(ours[1])
    return TinywatchError(f"Ray reports {type(cause).__name__}: {lines[-1].strip()}")


@contextmanager
def _embedded(scratch: Path, store_bytes: int, trains: bool) -> Iterator[None]:
    import ray
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    tokens = AuthenticationTokenLoader.instance()
    # Ray keeps the token and the loopback setting from when they were first read, which may have
    # been before us, so they are set in Ray's own state as well.
    with reaper() as mark, _environment(EMBEDDED | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}):
        clusters_enabled, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
        tokens.reset_cache()
        try:
            folder = scratch / "r"  # not scratch itself: Ray opens it to everyone
            with _environment(private_home(scratch) | SMALL_LOGS | mark), _without_helpers(trains):
                _start(folder, store_bytes)
            with swept(folder):
                yield
        finally:
            ray.shutdown(wait_for_processes=True)
            ray_constants.ENABLE_RAY_CLUSTER = clusters_enabled
            tokens.reset_cache()


def _start(folder: Path, store_bytes: int) -> None:
    import ray

    # Ray Train's workers start through a shell, to which Ray hands Python's path as it is.
    python = shlex.quote(sys.executable)
    try:
        ray.init(
            "local",
            include_dashboard=False,
            object_store_memory=store_bytes,
            log_to_driver=False,
            logging_level=logging.CRITICAL,
            runtime_env=None if python == sys.executable else {"py_executable": python},
            _temp_dir=str(folder),
            _system_config=dict(EMBEDDED_SYSTEM),  # Ray adds this run's paths to it
        )
    except Exception as error:  # a start that times out raises just that
        raise TinywatchError(f"Ray does not start: {in_short(str(error))[:300]}") from None


def _without_helpers(trains: bool) -> Any:
    """Ray has no option to leave these out, and each takes 50 MB and half a second of CPU."""
    from ray._private.node import Node

    names = UNNEEDED if trains else (*UNNEEDED, ONLY_FOR_TRAINING)
    nothing: dict[str, Any] = dict.fromkeys(names, lambda *_, **__: None)
    return patch.multiple(Node, create=True, **nothing)


def _join(address: str) -> None:
    import ray

    if "://" in address:
        raise UsageError("--ray takes the head's HOST:PORT, or auto, on a node of the cluster")
    head = None if address == "auto" else split_address(address)
    try:
        # Ray itself would try for minutes, and learn our address from a route to the internet.
        ours = head and reach(*head)
        own = {"_node_ip_address": ours} if ours and not ip_address(ours).is_loopback else {}
        ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL, **own)  # type: ignore[arg-type]
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise TinywatchError(f"cannot join Ray at {address}: {in_short(str(error))}") from None


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
