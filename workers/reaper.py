"""A small process that outlives the embedded Ray's owner, to kill what is left of Ray.

After a `kill -9` of the driver, Ray's agents spend a minute calling a head that is gone.
"""

import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

MARK = "TINYWATCH_RAY_RUN"


@contextmanager
def reaper() -> Iterator[dict[str, str]]:
    """Yields environment variables. Processes that start with them end with the block, or us."""
    run = secrets.token_hex(8)
    command = [sys.executable, "-P", __file__, run]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
    ):
        # Ray renames its processes, which without SPT_NOENV writes over their environment.
        yield {MARK: run, "SPT_NOENV": "1"}


def _reap(run: str) -> None:
    sys.stdin.read()
    import psutil

    for _ in range(2):  # the first round's victims may just have started another
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(MARK) == run:
                    process.kill()


if __name__ == "__main__":
    _reap(sys.argv[1])
