"""The way to the archives that `serve` keeps: calls over Redis's Pub/Sub, a piece at a time.

Pub/Sub takes none of Redis's memory or disk, so evidence can never crowd out events.
"""

import re
import secrets
import time
from itertools import count
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel
from redis import RedisError

from tinywatch.model.errors import TinywatchError, UsageError
from tinywatch.pipeline import keys
from tinywatch.pipeline.store import FORMAT_VERSION, Store, read_record, redis_errors

PIECE_BYTES = 512 << 10
ANSWER_S = 5.0
RETRY_S = 0.25
NAME = re.compile(r"[0-9a-f]{32}\.(jpg|mp4)")

Head = TypeVar("Head", bound=BaseModel)


class EvidenceError(TinywatchError):
    """A snapshot or clip cannot be kept, or is not to be had."""


class NoArchiveError(EvidenceError):
    """No `serve` runs, or none answers."""


class Request(BaseModel, frozen=True):
    version: int = FORMAT_VERSION
    reply_to: str
    number: int
    verb: Literal["put", "get"]
    name: str
    offset: int
    total: int


class Reply(BaseModel, frozen=True):
    version: int = FORMAT_VERSION
    number: int
    total: int = 0
    refusal: str | None = None


def pack(head: BaseModel, piece: bytes = b"") -> bytes:
    return head.model_dump_json().encode() + b"\n" + piece


def unpack(kind: type[Head], message: bytes) -> tuple[Head, bytes]:
    head, _, piece = message.partition(b"\n")
    return read_record(kind, head), piece


def channel(store: Store) -> str:
    return keys.evidence(store.database)


class Link:
    """For one thread. Its calls raise EvidenceError or StoreError."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._channel = channel(store)
        self._reply_to = f"{self._channel}:{secrets.token_hex(8)}"
        self._replies: Any = store.redis.pubsub()
        self._numbers = count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._replies.close()

    def put(self, name: str, content: bytes) -> None:
        for offset in range(0, len(content), PIECE_BYTES):
            self._call("put", name, offset, len(content), content[offset : offset + PIECE_BYTES])

    def get(self, name: str) -> bytes:
        content, total = bytearray(), 1
        while len(content) < total:
            total, piece = self._call("get", name, len(content))
            content += piece
        return bytes(content)

    @redis_errors()
    def _call(
        self,
        verb: Literal["put", "get"],
        name: str,
        offset: int,
        total: int = 0,
        piece: bytes = b"",
    ) -> tuple[int, bytes]:
        """Every archive hears it, and the first that does not refuse is believed."""
        asked = {"verb": verb, "name": name, "offset": offset, "total": total}
        request = Request(reply_to=self._reply_to, number=next(self._numbers), **asked)  # type: ignore[arg-type]
        try:
            return self._exchange(request, piece)
        except (NoArchiveError, RedisError):
            self._replies.close()  # the next call listens anew
            raise

    def _exchange(self, request: Request, piece: bytes) -> tuple[int, bytes]:
        replies, deadline_s = self._replies, time.monotonic() + ANSWER_S
        if not replies.subscribed:
            replies.subscribe(self._reply_to)
            replies.get_message(timeout=ANSWER_S)  # Redis confirms that we listen
        awaited = self._store.redis.publish(self._channel, pack(request, piece))
        error: EvidenceError = NoArchiveError("no `tinywatch serve` answers")
        while awaited and (left_s := deadline_s - time.monotonic()) > 0:
            message = replies.get_message(timeout=left_s)
            if message and message["type"] == "message":
                reply, content = unpack(Reply, message["data"])
                if reply.number != request.number:  # another archive's, to an earlier call
                    continue
                if not reply.refusal:
                    return reply.total, content
                awaited, error = awaited - 1, EvidenceError(reply.refusal)
        raise error


def fetch(store: Store, name: str, wait_s: float = 0.0) -> bytes:
    """An event's snapshot or clip. It is made after its event, so a caller may have to wait.

    Raises EvidenceError if it is not there by then, and StoreError.
    """
    if not NAME.fullmatch(name):
        raise UsageError("evidence is named by an event's `snapshot` or `clip`")
    deadline_s = time.monotonic() + wait_s
    with Link(store) as link:
        while True:
            try:
                return link.get(name)
            except EvidenceError:
                if time.monotonic() >= deadline_s:
                    raise
            time.sleep(RETRY_S)
