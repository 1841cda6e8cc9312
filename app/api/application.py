"""The routes and the dashboard's files, put together behind the guard."""

from importlib.metadata import version
from pathlib import Path

from fastapi import Depends, FastAPI
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from tinywatch.app.api import cluster, events, metrics, pictures, probes, streams
from tinywatch.app.api.backend import Backend
from tinywatch.app.api.errors import RESPONSES, answer_errors
from tinywatch.app.api.guard import STATIC, Guard
from tinywatch.app.api.tokens import Tokens

PREFIX = "/api/v1"
DASHBOARD = Path(__file__).parent.parent / "dashboard"


def build_app(backend: Backend, tokens: Tokens) -> FastAPI:
    app = FastAPI(
        title="tinywatch",
        version=version("tinywatch"),
        openapi_url=f"{PREFIX}/openapi.json",
        docs_url=None,  # both pages load their code from elsewhere
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        # Its records of failures would hold what was sent, and so cameras' passwords.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        separate_input_output_schemas=False,
    )
    app.state.backend = backend
    declared = [Depends(HTTPBearer(auto_error=False))]  # for OpenAPI; it is the guard that checks
    for prefix, part in (
        *((PREFIX, one) for one in (streams, events, pictures, cluster)),
        ("", metrics),
    ):
        app.include_router(part.router, prefix=prefix, dependencies=declared, responses=RESPONSES)
    app.include_router(probes.router)

    @app.get("/", include_in_schema=False)
    async def index() -> FileResponse:
        return FileResponse(DASHBOARD / "index.html")

    app.mount(STATIC, StaticFiles(directory=DASHBOARD))
    answer_errors(app)
    app.add_middleware(Guard, tokens=tokens)
    return app
