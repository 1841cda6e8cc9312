"""mediamtx, with a login for viewers, and publishers that feed it."""

import json
import socket
import threading
from contextlib import contextmanager, suppress

import av

from tests.command import wait_until
from tests.programs import mediamtx
from tests.rig.clip import Player
from tinywatch.pipeline.embedded_redis import free_port, tethered

PASSWORD = "s3cret#@word"
USERS = {"viewer": PASSWORD, "percent": "100#s3cret", "blank": ""}


class Server:
    def __init__(self, host, port, process):
        self.host = host
        self.port = port
        self.process = process

    def url(self, path, port=None, login=f"viewer:{PASSWORD}"):
        return f"rtsp://{login}@{self.host}:{port or self.port}/{path}"

    @contextmanager
    def publish(self, path, clip, *, started_s=None, checked=True):
        """Yields the Player, whose rate is `checked` when the block ends."""
        stop = threading.Event()
        url, options = f"rtsp://{self.host}:{self.port}/{path}", {"rtsp_transport": "tcp"}
        with clip.open() as source, av.open(url, "w", "rtsp", options) as target:
            stream = target.add_stream_from_template(source.streams.video[0])
            target.start_encoding()
            player = Player(clip, stop, started_s)

            def send():
                for packet in player.packets():
                    packet.stream = stream
                    target.mux(packet)

            thread = threading.Thread(target=send)
            thread.start()
            try:
                yield player
                if checked:
                    player.check_rate()
            finally:
                stop.set()
                thread.join()


@contextmanager
def rtsp_server(folder, port=None, host="127.0.0.1"):
    port = port or free_port()
    viewers = [
        {"user": user, "pass": password, "permissions": [{"action": "read"}]}
        for user, password in USERS.items()
    ]
    config = {
        "rtspAddress": f"{host}:{port}",
        "rtspTransports": ["tcp"],
        **dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False),
        "readTimeout": "60s",
        "authInternalUsers": [{"user": "any", "permissions": [{"action": "publish"}]}, *viewers],
        "paths": {"all_others": {}},
    }
    (folder / "mediamtx.yml").write_text(json.dumps(config))
    with tethered([mediamtx(), folder / "mediamtx.yml"], folder / "mediamtx.log") as process:
        wait_until(lambda: listens(port, host), 10)
        yield Server(host, port, process)


def listens(port, host="127.0.0.1"):
    with suppress(OSError), socket.create_connection((host, port)):
        return True
    return False
