"""What tinywatch keeps in Redis, and the only ways in which it is written."""

import hashlib
import json
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.resources import files
from itertools import chain
from typing import Any, Generic, NamedTuple, Self, TypeAlias, TypeVar
from urllib.parse import urlsplit

import redis
from pydantic import BaseModel, ValidationError
from redis.exceptions import MasterDownError

from tinywatch.model.errors import TinywatchError, UsageError
from tinywatch.pipeline import keys
from tinywatch.pipeline.events import (
    DETECTIONS,
    FAILED,
    FINISHED,
    DetectionsEvent,
    Event,
    to_millisecond,
)

FORMAT_VERSION = 1
EVENTS_KEPT_S = 7 * 24 * 3600
LIVE_EVENTS_KEPT = 10_000
SOCKET_TIMEOUT_S = 10
MAX_CONNECTIONS = 10_000  # Redis's own limit. redis-py's is 100, and each subscriber takes two
FORGETS, CURE = "a restart of it loses streams and events", "set `appendonly yes`"
KINDS = {DETECTIONS: "d", FINISHED: "e", FAILED: "e"}

Command: TypeAlias = Sequence[str | int]
Record = TypeVar("Record", bound=BaseModel)


def model_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class StoreError(TinywatchError):
    """Redis is away, full, or refuses us."""


class RedisAwayError(StoreError):
    """It cannot be reached, is still starting, or has trouble that may pass."""


class RedisDiskError(RedisAwayError):
    """It takes no writes for as long as it cannot store them."""


class Position(NamedTuple):
    """Where a stream goes on: its next `seq`, and the first frame not yet published."""

    seq: int = 0
    frame: int = 0

    @classmethod
    def after(cls, event: DetectionsEvent) -> Self:
        return cls(event.seq + 1, event.frame + 1)


class Remembered(NamedTuple):
    """What a stream's next owner needs in order to go on tracking, as JSON. Empty at first."""

    tally: str = ""
    """Its counts, and its next track's number."""
    scene: str = ""
    open: str = ""
    """The events that still lack the second of their pair."""

    @classmethod
    def of(cls, fields: Sequence[bytes | None]) -> Self:
        return cls(*((one or b"").decode() for one in fields))


GOING_ON = (*Position._fields, *Remembered._fields)
"""The fields of a stream's state from which a new owner goes on."""


def close_pairs(stream: str, cause: str) -> Command:
    """For `Store.guarded`: ends a stream's tracks, where no owner of it will."""
    return "CLOSE", keys.state(stream), keys.EVENTS, to_millisecond(datetime.now(UTC)), cause


@dataclass(frozen=True)
class Claim:
    """The right to publish a stream, until someone else claims it."""

    stream: str
    owner: str
    position: Position
    job: str = ""
    remembered: Remembered = field(default=Remembered(), repr=False)


@dataclass(frozen=True)
class Commit:
    claim: Claim
    number: int
    """Counts the claim's commits from 1, so that a repeated one is known."""
    events: Sequence[Event]
    position: Position
    live: bool
    remembered: Remembered | None = None
    """None where what Redis has is still good enough."""
    minutes: Sequence[BaseModel] = ()
    """What it adds to the counts over time."""


def read_record(kind: type[Record], text: bytes) -> Record:
    """Raises TinywatchError, without the record's values, for one of another format version."""
    with suppress(ValidationError):
        record = kind.model_validate_json(text)
        if getattr(record, "version", None) == FORMAT_VERSION:
            return record
    raise TinywatchError("Redis holds state that a later tinywatch wrote, or that is damaged")


class HashReader(Generic[Record]):
    """Reads a script's reply to HGETALL. A record that has not changed is the same object again."""

    def __init__(self, kind: type[Record]) -> None:
        self._kind = kind
        self._known: dict[bytes, Record] = {}

    def __call__(self, flat: list[bytes]) -> dict[str, Record]:
        names, texts, known = flat[::2], flat[1::2], self._known
        self._known = {text: known.get(text) or read_record(self._kind, text) for text in texts}
        return {name.decode(): self._known[text] for name, text in zip(names, texts, strict=True)}


def connect(url: str, timeout_s: float = SOCKET_TIMEOUT_S) -> Any:
    try:
        client = redis.Redis.from_url(
            url,
            socket_timeout=timeout_s,
            socket_connect_timeout=timeout_s,
            max_connections=MAX_CONNECTIONS,
        )
        client.connection_pool.make_connection()  # opens nothing, but meets the URL's options
    except (TypeError, ValueError):
        raise UsageError(
            "a Redis URL looks like redis://:password@host:6379/0, its password percent-encoded,"
            " with only options that redis-py knows"
        ) from None
    return client


def is_local(url: str) -> bool:
    host = urlsplit(url).hostname
    return host in (None, "localhost", "::1") or str(host).startswith("127.")


def load_script(client: Any, name: str) -> Any:
    return client.register_script(files(__package__).joinpath(name).read_text())


@contextmanager
def redis_errors() -> Iterator[None]:
    try:
        yield
    except redis.AuthenticationError:
        raise StoreError("Redis refused the user name or password") from None
    except redis.OutOfMemoryError:
        raise StoreError("Redis is full") from None
    except (redis.ConnectionError, redis.TimeoutError) as error:
        raise RedisAwayError(f"cannot reach Redis: {error}") from None
    except redis.RedisError as error:
        if cause := str(error).partition("MISCONF ")[2]:
            raise RedisDiskError(f"cannot use Redis, for its disk: {cause}") from None
        passing = isinstance(error, redis.ReadOnlyError | MasterDownError) or "BUSY " in str(error)
        raise (RedisAwayError if passing else StoreError)(f"cannot use Redis: {error}") from None


class Store:
    """Every method raises StoreError, and may then be called again."""

    def __init__(self, url: str, timeout_s: float = SOCKET_TIMEOUT_S) -> None:
        self.redis = connect(url, timeout_s)
        self.database: int = self.redis.get_connection_kwargs().get("db") or 0
        self._commit = load_script(self.redis, "commit.lua")
        self._guarded = load_script(self.redis, "guarded.lua")

    @redis_errors()
    def check(self) -> str:
        """The server's name and version. Raises StoreError for one that would not do."""
        info = self.redis.info("server") | self.redis.info("memory")
        version = str(info["redis_version"])
        if int(version.split(".")[0]) < 7:
            raise StoreError(f"Redis {version} is too old: tinywatch needs 7.0 or later, or Valkey")
        if (mode := info.get("redis_mode") or info.get("server_mode")) in ("cluster", "sentinel"):
            raise StoreError(f"this Redis is in {mode} mode: tinywatch needs a single server")
        if info.get("maxmemory") and info.get("maxmemory_policy", "").startswith("allkeys"):
            raise StoreError(
                "this Redis deletes keys when it is full: set `maxmemory-policy noeviction`"
            )
        return (
            f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {version}"
        )

    @redis_errors()
    def persists(self) -> bool:
        return bool(self.redis.info("persistence").get("aof_enabled"))

    @redis_errors()
    def renew_journal(self, *, was_full: bool) -> None:
        """Has Redis rewrite its append-only file after each of its starts, and after a full disk.

        When that file was cut inside a commit, Redis leaves the first half in it. At the start
        after, it would apply that half, and the events that were replayed would be there twice.
        A full disk leaves a hole in it, and then Redis would not start at all.
        """
        info = self.redis.info("persistence")
        if info.get("aof_enabled") and (was_full or info.get("aof_rewrites") == 0):
            with suppress(redis.ResponseError):  # at it already, or a hosted one that forbids it
                self.redis.bgrewriteaof()

    @redis_errors()
    def guarded(self, conditions: Sequence[Command], commands: Sequence[Command]) -> Any:
        """The commands' replies, or None if a condition fails. See `guarded.lua`."""
        both = ([[*map(str, command)] for command in part] for part in (conditions, commands))
        return self._guarded(args=[json.dumps(part) for part in both])

    @redis_errors()
    def put_model(self, content: bytes) -> str:
        """Stores a model under the hash of its content, which is returned."""
        digest = model_digest(content)
        self.redis.set(keys.model(digest), content, nx=True)
        return digest

    @redis_errors()
    def get_model(self, digest: str) -> bytes:
        content: bytes | None = self.redis.get(keys.model(digest))
        if content is None:
            raise StoreError("the model is no longer in Redis")
        return content

    @redis_errors()
    def claim(
        self, stream: str, job: str, written: Position, remembered: Remembered | None = None
    ) -> Claim | None:
        """Takes a new stream, or takes over one of the same job. None if the name is another's.

        It goes on from `written` and `remembered` or from what Redis holds, whichever is further.
        """
        state, owner = keys.state(stream), secrets.token_hex(16)

        def attempt(pipe: Any) -> Claim | None:
            holder, seq, frame, *rest = pipe.hmget(state, "job", *GOING_ON)
            if holder != job.encode() and pipe.exists(state, keys.detections(stream)):
                return None
            position, memory = Position(int(seq or 0), int(frame or 0)), Remembered.of(rest)
            if written > position:
                position, memory = written, remembered or Remembered()
            fields = {"version": FORMAT_VERSION, "job": job, "owner": owner, "commits": 0}
            pipe.multi()
            pipe.hset(state, mapping=fields | position._asdict() | _filled(memory))
            pipe.hdel(state, "ended")
            pipe.sadd(keys.STREAMS, stream)
            return Claim(stream, owner, position, job, memory)

        claim: Claim | None = self.redis.transaction(attempt, state, value_from_callable=True)
        return claim

    @redis_errors()
    def commit(self, commits: Sequence[Commit]) -> list[Claim]:
        """Publishes events with their streams' positions, once however often it is repeated.

        Returns the claims that no longer hold, for which nothing was written.
        """
        used = [keys.EVENTS, keys.EVENTS_TRIMMED]
        args: list[str | int] = [int(EVENTS_KEPT_S * 1000)]
        for commit in commits:
            used += [key(commit.claim.stream) for key in (keys.state, keys.detections, keys.counts)]
            keep = LIVE_EVENTS_KEPT if commit.live else 0
            items = [(KINDS.get(one.type, "s"), one.model_dump_json()) for one in commit.events]
            items += [("c", one.model_dump_json()) for one in commit.minutes]
            items += _filled(commit.remembered).items() if commit.remembered else ()
            args += [commit.claim.owner, commit.number, *commit.position, keep, len(items)]
            args += chain.from_iterable(items)
        return [commits[place].claim for place in self._commit(used, args)]


def _filled(remembered: Remembered) -> dict[str, str]:
    return {name: text for name, text in remembered._asdict().items() if text}
