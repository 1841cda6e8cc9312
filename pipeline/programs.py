"""Finding a program on PATH, or fetching conda-forge's build of it once."""

import asyncio
import fcntl
import logging
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from platformdirs import user_data_path

from tinywatch.model.errors import TinywatchError

log = logging.getLogger(__name__)

VERSIONS = {"valkey-server": "9.1.0"}


def home() -> Path:
    return Path(os.environ.get("TINYWATCH_HOME") or user_data_path("tinywatch")).absolute()


def find_program(package: str, *commands: str) -> Path:
    """The first of `commands` on PATH; else the first, from `package`, in the tinywatch home."""
    for command in commands:
        if found := shutil.which(command):
            return Path(found)
    try:
        return fetch_program(package, commands[0])
    except TinywatchError as error:
        raise TinywatchError(f"{error}; put {commands[-1]} on PATH") from None


def fetch_program(package: str, command: str) -> Path:
    """`package` is one of VERSIONS, or names its own, as in `redis-server=7.0.12`."""
    package = package if "=" in package else f"{package}={VERSIONS[package]}"
    prefix = home() / "programs" / package
    complete = prefix / "complete"
    try:
        if not complete.exists():
            prefix.mkdir(parents=True, exist_ok=True)
            with (prefix / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not complete.exists():
                    log.info("Fetching %s from conda-forge, once, into %s", package, prefix)
                    with ThreadPoolExecutor(1) as thread:  # the caller may run an event loop
                        thread.submit(asyncio.run, _install(package, prefix)).result()
                    complete.touch()
    except Exception as error:  # rattler's errors have no common base
        cause = str(error).partition("\n")[0]
        raise TinywatchError(f"cannot fetch {package} from conda-forge ({cause})") from None
    return prefix / "bin" / command


async def _install(package: str, prefix: Path) -> None:
    import rattler

    cache = prefix.parent / "cache"
    records = await rattler.solve(
        ["conda-forge"],
        [package],
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)
    shutil.rmtree(cache / "index", ignore_errors=True)
