"""tinywatch beside what users would pick instead, in a network namespace with only loopback.

python -m benchmarks.peers VIDEO MODEL
"""

import argparse
import gc
import os
import socket
import sys
import tempfile
from pathlib import Path

from benchmarks.peers import files, live
from benchmarks.peers.contenders import OURS, Field
from benchmarks.processes import ISOLATED, cpu_name

PARTS = {"files": files.compare, "cameras": live.compare, "capacity": live.capacities}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path, help="an MP4 file")
    parser.add_argument("model", type=Path, help="a TinySSD of one class")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=[*PARTS])
    parser.add_argument("--peers", nargs="*", help="only those whose titles begin so")
    parser.add_argument("--heights", type=int, nargs="*", default=[360, 1080])
    parser.add_argument("--streams", type=int, nargs="*", default=[1, 8, 64])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=15, help="of a round of cameras")
    parser.add_argument("--score-from", type=int, help="the first frame that is new to the model")
    options = parser.parse_args()
    if [name for _, name in socket.if_nameindex()] != ["lo"]:  # peers report their use
        os.execvp(ISOLATED[0], [*ISOLATED, sys.executable, "-m", __package__, *sys.argv[1:]])
    gc.disable()  # walking the recorded events would hold up the rig and the subscriber
    video = options.video.absolute()
    with tempfile.TemporaryDirectory() as folder:
        field = Field(options.model.absolute(), video, Path(folder))
        wanted = ("",) if options.peers is None else tuple(options.peers)
        options.titles = [OURS, *(title for title in field.peers if title.startswith(wanted))]
        print(f"{video.name}, with a model of {field.model.input_size}, on {cpu_name()}")
        if options.score_from is not None:
            files.score(field, video, options.score_from)
        for part in options.parts:
            PARTS[part](field, video, options)


if __name__ == "__main__":
    main()
