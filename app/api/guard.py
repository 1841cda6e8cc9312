"""What every request passes before it is routed or its body is read. A new route is shut too."""

import logging
import traceback
from pathlib import Path

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tinywatch.app.api.errors import refusal
from tinywatch.app.api.tokens import Tokens
from tinywatch.model.userfile import MAX_FILE_MB

log = logging.getLogger(__name__)

OPEN_PATHS = ("/", "/healthz", "/readyz")
STATIC = "/static"
READING = ("GET", "HEAD")
TOO_LARGE = f"the body is larger than the limit of {MAX_FILE_MB} MB"
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self';"
    " img-src 'self' blob:; media-src blob:; base-uri 'none'; form-action 'none';"
    " frame-ancestors 'none'"
)
HEADERS = [
    (b"content-security-policy", POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


def is_from_another_site(headers: Headers) -> bool:
    """Browsers say so themselves, but only to HTTPS and loopback. Programs send neither header."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")


class Guard:
    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app = app
        self._tokens = tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["path"] in OPEN_PATHS or scope["path"].startswith(f"{STATIC}/")
        received_bytes, has_begun = 0, False

        async def receive_within_limit() -> Message:
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > MAX_FILE_MB << 20:
                raise HTTPException(413, TOO_LARGE)
            return message

        async def send_with_headers(message: Message) -> None:
            nonlocal has_begun
            if message["type"] == "http.response.start":
                caching = b"cache-control", b"no-cache" if is_open else b"no-store"
                message["headers"], has_begun = [*message["headers"], *HEADERS, caching], True
            await send(message)

        app = (None if is_open else self._refusal(scope)) or self._app
        try:
            await app(scope, receive_within_limit, send_with_headers)
        except Exception as error:  # its text may hold a camera's URL, so only its place is told
            place = traceback.extract_tb(error.__traceback__)[-1]
            cause = f"{type(error).__name__} in {Path(place.filename).name}:{place.lineno}"
            log.error("A request failed by a fault in tinywatch: %s", cause)
            if not has_begun:
                await refusal(500, f"a fault in tinywatch: {cause}")(
                    scope, receive, send_with_headers
                )

    def _refusal(self, scope: Scope) -> ASGIApp | None:
        headers = Headers(scope=scope)
        role = self._tokens.role_of(headers.get("authorization", ""))
        if not role:
            advice = (
                "send `Authorization: Bearer TOKEN`, with the token that `tinywatch token` prints"
            )
            return refusal(401, advice, {"WWW-Authenticate": "Bearer"})
        if is_from_another_site(headers):
            return refusal(403, "another site's page cannot call this API")
        if role != "operator" and scope["method"] not in READING:
            return refusal(403, "this token can only read")
        if int(headers.get("content-length", 0)) > MAX_FILE_MB << 20:
            return refusal(413, TOO_LARGE)
        scope.setdefault("state", {})["role"] = role
        return None
