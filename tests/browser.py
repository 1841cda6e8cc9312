"""Chromium, kept to loopback, playing videos to their end."""

import http.server
import json
import os
import queue
import shutil
import tempfile
import threading
from pathlib import Path

import pytest

from tinywatch.pipeline.embedded_redis import tethered

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PAGE = """<body><script>
const play = async name => {
  const video = document.body.appendChild(document.createElement("video"));
  video.src = URL.createObjectURL(await (await fetch(name)).blob());
  video.muted = true;
  video.playbackRate = 4;
  await new Promise(done => { video.onended = video.onerror = done; video.play().catch(done); });
  const {videoWidth: width, videoHeight: height, currentTime: seconds} = video;
  const frames = video.getVideoPlaybackQuality().totalVideoFrames;
  return {width, height, seconds, frames, error: video.error && video.error.message};
};
Promise.all(NAMES.map(play)).then(all => fetch("/", {method: "POST", body: JSON.stringify(all)}));
</script>"""


def played(*videos):
    """For the bytes of each MP4: width, height, seconds, frames and error."""
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    files = {f"/{number}.mp4": video for number, video in enumerate(videos)}
    page, results = PAGE.replace("NAMES", json.dumps([*files])).encode(), queue.Queue()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "video/mp4" if self.path in files else "text/html")
            self.end_headers()
            self.wfile.write(files.get(self.path, page))

        def do_POST(self):
            results.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

        def log_message(self, *_):
            pass

    with (
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = [*FLAGS, f"--user-data-dir={folder}", *["--no-sandbox"] * (os.geteuid() == 0)]
        try:
            with tethered(
                [program, *flags, f"http://127.0.0.1:{server.server_port}/"], Path(folder, "log")
            ):
                return results.get(timeout=120)
        finally:
            server.shutdown()
