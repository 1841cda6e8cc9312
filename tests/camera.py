"""An RTSP camera on loopback: mediamtx, fed with a file at its own pace."""

import json
import socket
import threading
import time
from contextlib import contextmanager, suppress

import av

from tests.command import wait_until
from tests.programs import mediamtx
from tinywatch.pipeline.embedded_redis import tethered

PASSWORD = "s3cret#@word"


@contextmanager
def camera(video, port, folder):
    """Serves rtsp://viewer:PASSWORD@127.0.0.1:port/cam."""
    config = {
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        **dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False),
        "authInternalUsers": [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": "viewer", "pass": PASSWORD, "permissions": [{"action": "read"}]},
        ],
        "paths": {"cam": {}},
    }
    (folder / "mediamtx.yml").write_text(json.dumps(config))
    stop = threading.Event()
    with tethered([mediamtx(), folder / "mediamtx.yml"], folder / "mediamtx.log"):
        wait_until(lambda: listens(port), 10)
        publisher = threading.Thread(target=_publish, args=(video, port, stop))
        publisher.start()
        try:
            yield
        finally:
            stop.set()
            publisher.join()


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def _publish(video, port, stop):
    url, options = f"rtsp://127.0.0.1:{port}/cam", {"rtsp_transport": "tcp"}
    with av.open(str(video)) as source, av.open(url, "w", "rtsp", options) as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        started_s = time.monotonic()
        for packet in source.demux(video=0):
            if not packet.size:
                return
            if stop.wait(started_s + float(packet.dts * packet.time_base) - time.monotonic()):
                return
            packet.stream = stream
            target.mux(packet)
