"""The HTTP server without a controller, so that no stream that is added is ever opened."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

import httpx2 as httpx

OPERATOR, VIEWER = "operator-token", "viewer-token"


def caller(address, token):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=f"{address}api/v1", headers=headers, timeout=60, trust_env=False)


@contextmanager
def api_alone(redis_url, folder):
    from tinywatch.app.api.application import build_app
    from tinywatch.app.api.backend import Backend
    from tinywatch.app.api.server import address_of, listen, running
    from tinywatch.app.api.tokens import Tokens
    from tinywatch.pipeline import Client
    from tinywatch.pipeline.evidence.archive import keep_archive
    from tinywatch.pipeline.fence import Fence
    from tinywatch.pipeline.store import Store
    from tinywatch.workers.service import Vitals, _beside

    (media := folder / "media").mkdir()
    backend = Backend(Vitals(redis_url), Fence.around([media]))
    app = build_app(backend, Tokens(OPERATOR, VIEWER))
    with (
        listen("127.0.0.1", 0) as listener,
        running(app, listener),
        _beside(keep_archive, Store(redis_url), folder / "evidence") as archive,
        caller(address := address_of(listener), OPERATOR) as http,
        Client(redis_url) as client,
    ):
        backend.vitals.threads = [archive]
        about = {"address": address, "media": media, "store": backend.store}
        yield SimpleNamespace(app=app, backend=backend, http=http, client=client, **about)


def messages(response):
    """Each Server-Sent Event's id so far, and its data."""
    assert response.status_code == 200, response.read()
    last_id = None
    for line in response.iter_lines():
        if line.startswith("id: "):
            last_id = line[4:]
        if line.startswith("data: "):
            yield last_id, json.loads(line[6:])
