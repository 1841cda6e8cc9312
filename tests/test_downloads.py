"""Fetching published weights, from a server on loopback that fails in each way."""

import hashlib
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants

from tinywatch.model.adapters import hub, vision_download
from tinywatch.model.errors import TinywatchError

CONTENT = b"weights"
DIGEST = hashlib.sha256(CONTENT).hexdigest()


@contextmanager
def serving(status=200, content=CONTENT, error_code=""):
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.send_header("X-Error-Code", error_code)
            self.send_header("X-Repo-Commit", DIGEST[:40])
            self.send_header("ETag", DIGEST)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture(autouse=True)
def _own_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)


def test_torchvisions_weights_are_kept_only_when_whole(tmp_path, monkeypatch):
    def fetch(address):
        return vision_download.fetch_weights(f"{address}/ssd-{DIGEST[:8]}.pth")

    failures = {"404": (404,), "IncompleteRead": (200, b"wei"), "another file": (200, b"Sign in")}
    for cause, reply in failures.items():
        with serving(*reply) as address, pytest.raises(TinywatchError, match=cause):
            fetch(address)
    with socket.create_server(("127.0.0.1", 0)) as silent, monkeypatch.context() as patch:
        patch.setattr(vision_download, "SILENCE_S", 0.05)
        with pytest.raises(TinywatchError, match="timed out"):
            fetch(f"http://127.0.0.1:{silent.getsockname()[1]}")
    assert not [*tmp_path.glob("hub/checkpoints/*")]
    with serving() as address:
        assert fetch(address).read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("status", "error_code", "cause"),
    [
        (404, "EntryNotFound", "it has none$"),
        (401, "RepoNotFound", "no such model"),
        (403, "GatedRepo", "needs HF_TOKEN"),
        (407, "", "out of reach"),
        (200, "", "Not a directory. HF_HOME"),
    ],
)
def test_the_hubs_failures_are_told_apart(status, error_code, cause, tmp_path, monkeypatch):
    if status == 200:
        (tmp_path / "hf").touch()
    with serving(status, error_code=error_code) as address:
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        with pytest.raises(TinywatchError, match=cause):
            hub.download("some/detector", hub.WEIGHTS)
