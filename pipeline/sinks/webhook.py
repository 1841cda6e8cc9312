"""Sending an event as an HTTP request."""

import asyncio
import base64
import hmac
import logging
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http.client import responses

import httpx2 as httpx

from tinywatch.model.errors import UsageError
from tinywatch.pipeline.service.spec import SettingError, at
from tinywatch.pipeline.sinks.body import make_body
from tinywatch.pipeline.sinks.facts import Facts
from tinywatch.pipeline.sinks.line import Outcome
from tinywatch.pipeline.sinks.sender import network_cause, tls_context
from tinywatch.pipeline.sinks.spec import SinkSpec, read_url
from tinywatch.pipeline.sinks.template import in_url, render

logging.getLogger(httpx.__name__).setLevel(logging.WARNING)  # it would log every URL

HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
LONGEST_RETRY_AFTER_S = 3600.0
DRAINING_S = 0.25
KEY_PREFIX = "whsec_"
# An expired login or a receiver that is being moved must cost no events.
AWAY = 401, 407, 408, 429, 503
MISPLACED = 403, 404, 405, 410  # as a rule for all events, but the URL can depend on the event


def signature(secret: str, event_id: str, timestamp: str, content: bytes) -> str:
    """By the Standard Webhooks scheme. Raises UsageError."""
    key = secret.encode()
    if secret.startswith(KEY_PREFIX):
        try:
            key = base64.b64decode(secret.removeprefix(KEY_PREFIX), validate=True)
        except ValueError:
            raise UsageError(f"after {KEY_PREFIX} it has to be base64") from None
    digest = hmac.digest(key, f"{event_id}.{timestamp}.".encode() + content, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


def judge(status: int, retry_after: str, now_s: float) -> Outcome:
    detail = f"HTTP {status} {responses.get(status, '')}".strip()
    if status < 300:
        return Outcome("delivered", detail)
    if status < 400:
        return Outcome("away", f"{detail}; redirects are not followed")
    if status < 500 and status not in (*AWAY, *MISPLACED):
        return Outcome("rejected", detail)
    wait_s = 0.0
    with suppress(ValueError, OverflowError):
        if re.fullmatch(r"[0-9.]+", retry_after):
            wait_s = float(retry_after)
        else:
            wait_s = parsedate_to_datetime(retry_after).timestamp() - now_s
    wait_s = min(max(0.0, wait_s), LONGEST_RETRY_AFTER_S)
    if status in AWAY:
        return Outcome("away", detail, wait_s)
    return Outcome("silent" if status == 504 else "failed", detail, wait_s)


class Webhook:
    """It runs on asyncio, as only a task can be given a deadline for all of its reads together."""

    def __init__(self, spec: SinkSpec) -> None:
        self._spec = spec
        self._address = read_url(spec.url)
        self._tls = tls_context(spec.ca_file) if spec.ca_file else None
        self._runner = asyncio.Runner()
        self._client: httpx.AsyncClient | None = None
        if spec.method == "GET" and (spec.body is not None or spec.format != "json"):
            raise SettingError("GET sends no body: put the values into the URL", ("method",))
        for name in spec.headers:
            if not HEADER_NAME.fullmatch(name):
                raise SettingError("a header's name is letters, digits and '-'", ("headers",))
            if name.lower() in ("content-length", "transfer-encoding") or (
                name.lower() == "content-type" and spec.format == "multipart"
            ):
                raise SettingError("tinywatch sets this one", ("headers", name))

    def compose(self, facts: Facts, picture: bytes | None) -> httpx.Request:
        spec, content, timestamp = self._spec, b"", str(int(time.time()))
        own = {"user-agent": "tinywatch", "webhook-id": facts["id"], "webhook-timestamp": timestamp}
        if spec.method != "GET":
            content, own["content-type"] = make_body(spec, facts, picture)
        if spec.secret:
            with at("secret"):
                own["webhook-signature"] = signature(spec.secret, facts["id"], timestamp, content)
        given = {}
        for name, source in spec.headers.items():
            with at("headers", name):
                given[name] = re.sub(r"[\0-\x1f\x7f]+", " ", render(source, facts)).strip()
            own.pop(name.lower(), None)
        headers = [(name.encode(), value.encode()) for name, value in (own | given).items()]
        with at("url"):
            url = self._address.origin + render(self._address.path, facts, in_url)
            try:
                return httpx.Request(spec.method, url, headers=headers, content=content)
            except (httpx.InvalidURL, ValueError):
                raise UsageError("it is too long, or has a character that no URL can") from None

    def send(self, facts: Facts, picture: bytes | None) -> Outcome:
        return self._runner.run(self._send(self.compose(facts, picture)))

    def tend(self) -> None:
        pass

    def close(self) -> None:
        if self._client:
            self._runner.run(self._client.aclose())
        self._runner.close()

    async def _send(self, request: httpx.Request) -> Outcome:
        timeout_s = self._spec.timeout
        self._client = self._client or httpx.AsyncClient(verify=self._tls or True)
        # It runs out before the whole request's does, and so tells that nobody is there.
        request.extensions["timeout"] = httpx.Timeout(None, connect=0.9 * timeout_s).as_dict()
        try:
            async with asyncio.timeout(timeout_s):
                response = await self._client.send(request, stream=True, auth=self._address.login)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            return Outcome("away", f"cannot connect: {network_cause(error)}")
        except TimeoutError:
            return Outcome("silent", f"no answer within {timeout_s:g} s")
        except (httpx.HTTPError, OSError) as error:
            return Outcome("failed", network_cause(error))
        with suppress(httpx.HTTPError, OSError):  # the status counts; this saves the connection
            async with asyncio.timeout(DRAINING_S):
                async for _ in response.aiter_raw():
                    await asyncio.sleep(0)
        await response.aclose()
        return judge(response.status_code, response.headers.get("retry-after", ""), time.time())
