"""Threads, descriptors and memory of the service, through rounds of adding and of reconnecting.

python -m benchmarks.leaks VIDEO MODEL
"""

import argparse
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.footage import pictures_at
from tests.churn import add_and_remove, holdings, reconnect
from tests.rig.clip import encode
from tests.rig.proxy import faulty_proxy
from tests.rig.rtsp import rtsp_server
from tests.service import Service
from tinywatch.pipeline.store import Store

ROUNDS, LOOK_EVERY = 500, 100
CAMERAS = 10


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("model", type=Path)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(rtsp_server(folder))
        stack.enter_context(
            server.publish("cam", encode(pictures_at(360, options.video, 50), gop=2))
        )
        way = stack.enter_context(faulty_proxy(server.port))
        service = stack.enter_context(Service(folder, "--device", "cpu"))
        client = stack.enter_context(service.client())
        model, url = client.add_model(options.model).name, server.url("cam", way.port)

        redis = Store(service.url).redis

        def look(title):
            time.sleep(2)
            now = holdings(service, redis)
            print(
                f"{title:24}{now.threads:5} threads{now.descriptors:5} descriptors"
                f"{now.pss_mb:8.1f} MB{now.redis_keys:4} keys",
                flush=True,
            )

        add_and_remove(client, url, model, ["warm-up"] * 20)
        look("after warming up")
        for done in range(0, ROUNDS, LOOK_EVERY):
            add_and_remove(client, url, model, [f"cam-{done + n}" for n in range(LOOK_EVERY)])
            look(f"{done + LOOK_EVERY} added and removed")
        names = [f"flaky-{number}" for number in range(CAMERAS)]
        for name in names:
            client.add_stream(name, url, model=model)
        look(f"with {CAMERAS} cameras")
        for done in range(0, ROUNDS, LOOK_EVERY):
            reconnect(client, names, way, LOOK_EVERY // CAMERAS)
            look(f"{done + LOOK_EVERY} reconnects")


if __name__ == "__main__":
    main()
