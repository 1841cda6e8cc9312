"""Running the installed command as a user does."""

import json
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

TINYWATCH = Path(sys.executable).with_name("tinywatch")


def run(*args, prefix=(), **options):
    command = [*map(str, prefix), TINYWATCH, *map(str, args)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert "Traceback" not in result.stderr, result.stderr
    return result


@contextmanager
def started(*args, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [TINYWATCH, *map(str, args)]
    with subprocess.Popen(command, start_new_session=True, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def by_stream(text):
    streams = defaultdict(list)
    for line in text.splitlines():
        event = json.loads(line)
        streams[event["stream"]].append(event)
    return streams


def content(events):
    """What must be the same whenever, and under whatever name, a file is run."""
    return [(one["seq"], one["frame"], one["pts_s"], one["detections"]) for one in events]


def wait_until(condition, timeout_s=60):
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, "waited in vain"
        time.sleep(0.05)
    return value
