"""What FFmpeg may open for a source that came over HTTP, and what a reader of Redis may see."""

import re
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import redis

from tests.media import numbered, write_video
from tests.receivers import certificate
from tests.rig.clip import encode
from tests.rig.http import http_camera
from tests.servers import publish
from tests.test_processes import isolated  # noqa: F401
from tinywatch.pipeline import Client, StreamEvent
from tinywatch.pipeline.container import VideoError
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.video import Video


def opens(location, *, confined=True):
    with Video(Source.parse(location, confined=confined)) as video:
        return video.track.codec_context.name


def playlist(target):
    return f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n"


@contextmanager
def web_server(folder, redirects, tls=None):
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if self.path not in redirects:
                return super().do_GET()
            self.send_response(302)
            self.send_header("Location", redirects[self.path])
            return self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        if tls:
            (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(*tls)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def test_a_named_hosts_certificate_is_checked_before_it_gets_the_password(tmp_path, monkeypatch):
    write_video(tmp_path / "video.ts", numbered(20))
    with web_server(tmp_path, {}, tls := certificate(tmp_path)) as (address, asked):
        named = address.replace("127.0.0.1", "admin:s3cret@localhost")
        with pytest.raises(VideoError, match="certificate is not trusted"):
            opens(f"{named}/video.ts", confined=False)
        assert not asked
        assert opens(f"{address}/video.ts") == "h264"
        monkeypatch.setenv("SSL_CERT_FILE", str(tls[0]))
        assert opens(f"{named}/video.ts") == "h264"


def test_a_playlist_or_a_redirect_reaches_nothing_else(tmp_path):
    private = write_video(tmp_path / "private.ts", numbered(20))
    (local := tmp_path / "local.m3u8").write_text(playlist(private))
    (tmp_path / "remote.m3u8").write_text(playlist("private.ts"))
    (tmp_path / "file.m3u8").write_text(playlist(f"file:{private}"))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile private.ts\n")
    redirects = {"/moved": "/private.ts", "/to-file": f"file:{private}"}
    with web_server(tmp_path, redirects) as (url, asked):
        for name in "local.m3u8", "list.mp4":
            with pytest.raises(VideoError, match="playlist"):
                opens(tmp_path / name)
        for name in "remote.m3u8", "file.m3u8", "list.mp4", "moved", "to-file":
            with pytest.raises(VideoError, match="playlist" if "." in name else "redirect"):
                opens(f"{url}/{name}")
        assert "/private.ts" not in asked
        for location in local, f"{url}/remote.m3u8", f"{url}/moved":
            assert opens(location, confined=False) == "h264"
        assert opens(f"{url}/private.ts") == "h264"


def test_cameras_and_ordinary_files_still_open(rtsp, data, tmp_path):
    pictures = numbered(25)
    with rtsp.publish("fenced", encode(pictures, gop=5)):
        assert opens(rtsp.url("fenced")) == "h264"
    for codec in "mjpeg", "h264":
        with http_camera(encode(pictures, codec)) as camera:
            assert opens(camera.url) == codec
    files = [write_video(tmp_path / f"a.{end}", pictures) for end in ("mkv", "avi", "h264", "flv")]
    for path in *files, *(data / "awkward").iterdir():
        if path.suffix and "audio" not in path.name:
            assert opens(path) == opens(path, confined=False), path


NEIGHBOUR = """
import socket, subprocess
from unittest import mock
from tests.test_fence import *
subprocess.run("ip address add 169.254.7.7/32 dev lo".split(), check=True)
neighbour = socket.create_server(("169.254.7.7", 0))
neighbour.setblocking(False)
place = "169.254.7.7:%d" % neighbour.getsockname()[1]
answers = socket.getaddrinfo("127.0.0.1", None) + socket.getaddrinfo("169.254.7.7", None)
with web_server(".", {"/moved": f"http://{place}/"}) as (url, _):
    with pytest.raises(VideoError, match="redirect"):
        opens(f"{url}/moved")
    with pytest.raises(VideoError, match="link-local"):
        opens(f"rtsp://{place}/")
    with mock.patch("socket.getaddrinfo", return_value=answers):
        with pytest.raises(VideoError, match="link-local"):
            opens(url.replace("127.0.0.1", "localhost"))
with pytest.raises(BlockingIOError):
    neighbour.accept()
with pytest.raises(VideoError):
    Video(Source.parse(f"rtsp://{place}/"), 0.2)
neighbour.accept()
"""


def test_a_worker_connects_to_no_link_local_address_by_name_or_redirect(isolated):  # noqa: F811
    """The address is the test's own, on the loopback of a namespace with no way out."""
    root = Path(__file__).parent.parent
    subprocess.run([*isolated, sys.executable, "-c", NEIGHBOUR], check=True, cwd=root)


@pytest.mark.parametrize("any_redis", ["valkey", "redis-7.0"], indirect=True)
def test_the_manuals_redis_user_reads_events_and_no_address(any_redis, toy_file):
    page = (Path(__file__).parent.parent / "docs/security.md").read_text()
    (line,) = re.findall(r"^ACL SETUSER .*$", page, re.MULTILINE)
    own = any_redis.store.redis
    own.execute_command(*line.split())
    with Client(any_redis.url) as client:
        client.add_stream("gate", "rtsp://admin:s3cret@127.0.0.1:9/", model=toy_file)
        client.add_sink("hook", "http://127.0.0.1:9/s3cret")
    own.hset("tinywatch:orders:worker", "gate", "s3cret")
    publish(any_redis.store, "gate", 2, StreamEvent(type="stream.online", stream="gate"))

    url = re.sub("//.*@", "//reader:SECRET@", any_redis.url)
    with Client(url) as reader:
        for streams in (), ("gate",):
            inbox = reader.subscribe(*streams, types="*", start="beginning")
            assert [inbox.poll(5).type for _ in range(3)][1:] == ["detections", "stream.online"]
        assert len(reader.history().events) == 1
    limited, readable = redis.Redis.from_url(url), []
    for key in own.scan_iter():
        read = {b"hash": "HGETALL", b"string": "GET", b"set": "SMEMBERS"}.get(own.type(key))
        with suppress(redis.exceptions.NoPermissionError):
            readable.append(limited.execute_command(read, key) if read else limited.xrange(key))
    assert len(readable) == 3
    assert not re.search("s3cret|127.0.0.1", str(readable))
    for command in (
        ("EVAL", "return 1", 0),
        ("DEL", "tinywatch:events"),
        ("MONITOR",),
        ("SUBSCRIBE", "x"),
    ):
        with pytest.raises(redis.exceptions.NoPermissionError):
            limited.execute_command(*command)
