"""Keeping the logs of a Ray that we started small.

Left alone, each file grows to 3 GB with its backups, and those of ended processes stay for good.
"""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

SMALL_LOGS = {
    "RAY_ROTATION_MAX_BYTES": str(64 << 10),
    "RAY_ROTATION_BACKUP_COUNT": "1",
    # Four more files for each round of learning, with no pid in their names.
    "RAY_TRAIN_ENABLE_CONTROLLER_STRUCTURED_LOGGING": "0",
    "RAY_TRAIN_ENABLE_WORKER_STRUCTURED_LOGGING": "0",
}
ENDED_KEPT = 8  # processes, whose last words may explain a crash
SWEEP_EVERY_S = 30.0
PID = re.compile(r"[-_]([0-9]+)(\.[0-9]+)?\.(log|out|err)")


@contextmanager
def swept(ray_folder: Path) -> Iterator[None]:
    """Sweeps now and then, within the block."""
    over = threading.Event()

    def run() -> None:
        while not over.wait(SWEEP_EVERY_S):
            with suppress(OSError):
                sweep(ray_folder / "session_latest" / "logs")

    threading.Thread(target=run, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def sweep(logs: Path) -> None:
    """Deletes the logs of ended processes, but for the latest. Their names end with their pid."""
    ended: dict[int, list[Path]] = {}
    for path in sorted(logs.rglob("*.*"), key=lambda path: -path.stat().st_mtime):
        if (found := PID.search(path.name)) and not psutil.pid_exists(int(found[1])):
            ended.setdefault(int(found[1]), []).append(path)
    for paths in [*ended.values()][ENDED_KEPT:]:
        for path in paths:
            path.unlink()
