"""`doctor`: tries each thing that tinywatch needs, and says what to do about a failure."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Literal

from tinywatch.model.engine import prepare_device
from tinywatch.model.errors import TinywatchError
from tinywatch.pipeline.client import Client
from tinywatch.pipeline.container import NotVideoError, RefusedError
from tinywatch.pipeline.embedded_redis import embedded_redis
from tinywatch.pipeline.probe import probe
from tinywatch.pipeline.programs import home
from tinywatch.pipeline.scratch import scratch_folder
from tinywatch.pipeline.sources import PathLike, Source
from tinywatch.pipeline.store import CURE, FORGETS, Store
from tinywatch.workers.cluster import object_store_bytes, ray_cluster, room
from tinywatch.workers.options import check_device

SLOW_KEYFRAMES_S = 4.5
LARGE_PICTURE_PX = 1280 * 720
TASK_TIMEOUT_S = 30


@dataclass(frozen=True)
class Check:
    subject: str
    result: Literal["ok", "warning", "failed"]
    finding: str
    advice: str | None = None


def doctor(
    source: PathLike | None = None,
    *,
    redis: str | None = None,
    ray: str | None = None,
    device: str = "auto",
) -> list[Check]:
    """Changes nothing, and makes one connection to `source`."""
    check_device(device)
    parsed = None if source is None else Source.parse(source)
    redis_advice = (
        "Check the URL, and that the server runs" if redis else "Put redis-server 7 on PATH"
    )
    ray_advice = "Check the address and RAY_AUTH_TOKEN" if ray else "Free memory, /tmp and /dev/shm"
    return [
        _home(),
        _attempt("Redis", lambda: _redis(redis), redis_advice),
        _service(redis),
        _attempt("Ray", lambda: _ray(ray), ray_advice),
        _gpu(device),
        *([_source(parsed)] if parsed else []),
    ]


def _attempt(subject: str, check: Callable[[], Check], advice: str) -> Check:
    try:
        return check()
    except (TinywatchError, OSError) as error:
        return Check(subject, "failed", str(error), advice)


def _home() -> Check:
    nearest = next(folder for folder in (home(), *home().parents) if os.path.lexists(folder))
    if nearest.is_dir() and os.access(nearest, os.W_OK):
        return Check("Home", "ok", str(home()))
    return Check("Home", "failed", f"cannot write in {home()}", "Set TINYWATCH_HOME to another")


def _redis(url: str | None) -> Check:
    with ExitStack() as stack:
        store = Store(
            url or stack.enter_context(embedded_redis(stack.enter_context(scratch_folder())))
        )
        stack.callback(store.redis.close)
        name = store.check()
        store.guarded([], [])  # an account without scripts is of no use
        if url and not store.persists():
            return Check("Redis", "warning", f"{name}: {FORGETS}", CURE)
        return Check("Redis", "ok", name if url else f"{name}, embedded")


def _service(url: str | None) -> Check:
    with suppress(TinywatchError), Client(url) as client:
        if (status := client.status()).running:
            unwell = [
                one for one in status.streams if one.state in ("degraded", "offline", "failed")
            ]
            finding = f"running, with {len(status.streams)} streams"
            if status.waiting:
                finding += f"; waiting: {'; '.join(status.waiting)}"
                return Check(
                    "Service",
                    "warning",
                    finding,
                    "Add or mend nodes, or ask for less with `tinywatch scale`",
                )
            if not unwell:
                return Check("Service", "ok", finding)
            finding += f", of which {len(unwell)} degraded, offline or failed"
            return Check("Service", "warning", finding, "`tinywatch status` gives the causes")
    return Check("Service", "warning", "not running", "Start it with `tinywatch serve`")


def _ray(address: str | None) -> Check:
    with (
        scratch_folder() as scratch,
        ray_cluster(address, scratch, object_store_bytes(1), trains=False),
    ):
        import ray

        task = ray.remote(lambda: prepare_device("cpu")).options(num_cpus=0)
        ray.get(task.remote(), timeout=TASK_TIMEOUT_S)
        free = room(this_node_only=False)
        finding = (
            f"{ray.__version__} runs tinywatch, with {free.cpus} CPUs and {free.gpus} GPUs free"
        )
        return Check("Ray", "ok", finding)


def _gpu(device: str) -> Check:
    if device == "cpu":
        return Check("GPU", "ok", "not wanted")
    try:
        return Check("GPU", "ok", prepare_device("cuda"))
    except TinywatchError as error:
        advice = "If there is one, check `nvidia-smi`, and install PyTorch for that driver's CUDA"
        if device == "cuda":
            return Check("GPU", "failed", str(error), advice)
        return Check("GPU", "warning", f"{error}, so the CPU is used", advice)


def _source(source: Source) -> Check:
    try:
        sample = probe(source)
    except TinywatchError as error:
        return Check("Source", "failed", f"{source.shown}: {error}", _cure(source, error))
    finding = f"{source.shown}: {sample.codec}, {sample.size.width}×{sample.size.height}"
    if sample.fps is None:
        return Check("Source", "ok", finding)
    finding += f", {sample.fps:.0f} frames a second"
    every_s = sample.keyframe_every_s
    finding += f", a keyframe every {every_s:.1f} s" if every_s else ", and rare keyframes"
    if not every_s or every_s > SLOW_KEYFRAMES_S:
        advice = "Set the camera to a keyframe every 1 or 2 s: each fault costs a wait for the next"
        return Check("Source", "warning", finding, advice)
    if sample.size.width * sample.size.height > LARGE_PICTURE_PX:
        return Check("Source", "warning", finding, "Its sub-stream would cost less to decode")
    return Check("Source", "ok", finding)


def _cure(source: Source, error: TinywatchError) -> str:
    if not source.is_url:
        return "Check the path, and that a player can open the file"
    if isinstance(error, RefusedError):
        return "Check them in the camera's own page; after a few tries it may lock this address out"
    if isinstance(error, NotVideoError) or "Server returned" in str(error):
        return "The camera answers, so check the URL's path against its maker's form"
    if "no pictures" in str(error):
        return "Check that this stream is switched on in the camera, and has a free connection"
    return "Check the address and port, that RTSP is switched on, and that no firewall is between"
