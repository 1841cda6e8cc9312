"""What tinywatch keeps in Redis, and the only ways in which it is written."""

import hashlib
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, NamedTuple, Self

import redis

from tinywatch.model.errors import TinywatchError, UsageError
from tinywatch.pipeline.events import DetectionsEvent, Event

FORMAT_VERSION = 1
EVENTS_KEY = "tinywatch:events"
EVENTS_KEPT_S = 7 * 24 * 3600
LIVE_EVENTS_KEPT = 10_000
SOCKET_TIMEOUT_S = 10


def detections_key(stream: str) -> str:
    return f"tinywatch:detections:{stream}"


def _state_key(stream: str) -> str:
    return f"tinywatch:stream:{stream}"


def _model_key(digest: str) -> str:
    return f"tinywatch:model:{digest}"


def model_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class StoreError(TinywatchError):
    """Redis is away, full, or refuses us."""


class Position(NamedTuple):
    """Where a stream goes on: its next `seq`, and the first frame not yet published."""

    seq: int = 0
    frame: int = 0

    @classmethod
    def after(cls, event: DetectionsEvent) -> Self:
        return cls(event.seq + 1, event.frame + 1)


@dataclass(frozen=True)
class Claim:
    """The right to publish a stream, until someone else claims it."""

    stream: str
    owner: str
    position: Position


@dataclass(frozen=True)
class Commit:
    claim: Claim
    number: int
    """Counts the claim's commits from 1, so that a repeated one is known."""
    events: Sequence[Event]
    position: Position
    live: bool


def connect(url: str) -> Any:
    try:
        client = redis.Redis.from_url(
            url, socket_timeout=SOCKET_TIMEOUT_S, socket_connect_timeout=SOCKET_TIMEOUT_S
        )
        client.connection_pool.make_connection()  # opens nothing, but meets the URL's options
    except (TypeError, ValueError):
        raise UsageError(
            "a Redis URL looks like redis://:password@host:6379/0, its password percent-encoded,"
            " with only options that redis-py knows"
        ) from None
    return client


@contextmanager
def redis_errors() -> Iterator[None]:
    try:
        yield
    except redis.AuthenticationError:
        raise StoreError("Redis refused the user name or password") from None
    except redis.OutOfMemoryError:
        raise StoreError("Redis is full") from None
    except redis.RedisError as error:
        raise StoreError(f"cannot use Redis: {error}") from None


class Store:
    """Every method raises StoreError, and may then be called again."""

    def __init__(self, url: str) -> None:
        self.redis = connect(url)
        script = files(__package__).joinpath("commit.lua").read_text()
        self._commit = self.redis.register_script(script)

    @redis_errors()
    def check(self) -> None:
        version = str(self.redis.info("server")["redis_version"])
        if int(version.split(".")[0]) < 7:
            raise StoreError(f"Redis {version} is too old: tinywatch needs 7.0 or later, or Valkey")

    @redis_errors()
    def put_model(self, content: bytes) -> str:
        """Stores a model under the hash of its content, which is returned."""
        digest = model_digest(content)
        self.redis.set(_model_key(digest), content, nx=True)
        return digest

    @redis_errors()
    def get_model(self, digest: str) -> bytes:
        content: bytes | None = self.redis.get(_model_key(digest))
        if content is None:
            raise StoreError("the model is no longer in Redis")
        return content

    @redis_errors()
    def claim(self, stream: str, job: str, written: Position) -> Claim | None:
        """Takes a new stream, or takes over one of the same job. None if the name is another's.

        The stream goes on from `written` or from what Redis holds, whichever is further.
        """
        state, owner = _state_key(stream), secrets.token_hex(16)

        def attempt(pipe: Any) -> Claim | None:
            holder, seq, frame = pipe.hmget(state, "job", "seq", "frame")
            if holder != job.encode() and pipe.exists(state, detections_key(stream)):
                return None
            position = max(written, Position(int(seq or 0), int(frame or 0)))
            fields = {"version": FORMAT_VERSION, "job": job, "owner": owner, "commits": 0}
            pipe.multi()
            pipe.hset(state, mapping=fields | position._asdict())
            return Claim(stream, owner, position)

        claim: Claim | None = self.redis.transaction(attempt, state, value_from_callable=True)
        return claim

    @redis_errors()
    def commit(self, commits: Sequence[Commit]) -> list[Claim]:
        """Publishes events with their streams' positions, once however often it is repeated.

        Returns the claims that no longer hold, for which nothing was written.
        """
        keys = [EVENTS_KEY]
        args: list[str | int] = [max(0, int((time.time() - EVENTS_KEPT_S) * 1000))]
        for commit in commits:
            keys += [_state_key(commit.claim.stream), detections_key(commit.claim.stream)]
            keep = LIVE_EVENTS_KEPT if commit.live else 0
            args += [commit.claim.owner, commit.number, *commit.position, keep, len(commit.events)]
            for event in commit.events:
                args += [
                    "d" if isinstance(event, DetectionsEvent) else "s",
                    event.model_dump_json(),
                ]
        return [commits[place].claim for place in self._commit(keys, args)]
