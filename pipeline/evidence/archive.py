"""The folder in which `serve` keeps snapshots and clips, within caps of age and size."""

import logging
import os
import shutil
import threading
import time
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path

from tinywatch.model.errors import TinywatchError
from tinywatch.pipeline.evidence import link
from tinywatch.pipeline.evidence.link import EvidenceError, Reply, Request
from tinywatch.pipeline.service.wanted import Limits, read_limits
from tinywatch.pipeline.store import Store, redis_errors

log = logging.getLogger(__name__)

LAYOUT = "1"  # the format version
RESERVE_BYTES = 512 << 20  # Redis may share the disk, and takes no events once that is full
UNFINISHED_FOR_S = 60.0
TIDY_EVERY_S = 10.0
POLL_S = 0.5
MISSING = "it is not kept: not made yet, past the caps of age and size, or there was no room"


def check_room(folder: Path, size_bytes: int) -> None:
    """Raises EvidenceError unless the disk would keep its reserve."""
    if shutil.disk_usage(folder).free < size_bytes + RESERVE_BYTES:
        raise EvidenceError(f"the disk has under {RESERVE_BYTES >> 20} MB free")


class Archive:
    """For one thread. Time is the wall clock's."""

    def __init__(self, folder: Path) -> None:
        self.limits = Limits()
        self._folder = folder / LAYOUT
        self._unfinished: dict[str, float] = {}
        found = []
        for path in self._folder.glob("*/*"):
            with suppress(OSError):
                if path.suffix == ".part":
                    path.unlink()
                elif link.NAME.fullmatch(path.name):
                    found.append(((about := path.stat()).st_mtime, about.st_size, path.name))
        self._kept = OrderedDict((name, (at_s, size)) for at_s, size, name in sorted(found))
        self._bytes = sum(size for _, size in self._kept.values())

    def put(self, name: str, offset: int, total: int, piece: bytes, now_s: float) -> None:
        """Takes a file's pieces in order. Raises EvidenceError, and then keeps none of it."""
        path, part = self._path(name), self._path(name).with_suffix(".part")
        try:
            if not offset:
                if total > self.limits.evidence_mb << 20:
                    raise EvidenceError("it is larger than evidence_mb")
                self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
                path.parent.mkdir(parents=True, exist_ok=True)
                self._shrink((self.limits.evidence_mb << 20) - total)
                check_room(path.parent, total)
                self._unfinished[name] = now_s
            elif name not in self._unfinished or part.stat().st_size != offset:
                raise EvidenceError("a piece of it was lost")
            with part.open("ab" if offset else "wb") as file:
                file.write(piece)
            if offset + len(piece) >= total:
                self._forget(name)
                os.utime(part, (now_s, now_s))
                part.replace(path)
                del self._unfinished[name]
                self._kept[name] = now_s, total
                self._bytes += total
        except OSError as error:
            raise EvidenceError(f"cannot write in {self._folder}: {error.strerror}") from None

    def get(self, name: str, offset: int) -> tuple[int, bytes]:
        """Its size, and the piece from `offset` on. Raises EvidenceError."""
        with suppress(OSError), self._path(name).open("rb") as file:
            file.seek(offset)
            if piece := file.read(link.PIECE_BYTES):
                return os.fstat(file.fileno()).st_size, piece
        raise EvidenceError(MISSING)

    def tidy(self, now_s: float) -> None:
        self._shrink(self.limits.evidence_mb << 20, now_s - self.limits.evidence_days * 86400)
        for name, began_s in [*self._unfinished.items()]:
            if now_s - began_s > UNFINISHED_FOR_S:
                del self._unfinished[name]
                with suppress(OSError):
                    self._path(name).with_suffix(".part").unlink()

    def _shrink(self, most_bytes: int, oldest_s: float = 0.0) -> None:
        while self._kept:
            name, (at_s, _) = next(iter(self._kept.items()))
            if self._bytes <= most_bytes and at_s >= oldest_s:
                return
            self._forget(name)

    def _forget(self, name: str) -> None:
        if name in self._kept:
            self._bytes -= self._kept.pop(name)[1]
            with suppress(OSError):
                self._path(name).unlink()

    def _path(self, name: str) -> Path:
        if not link.NAME.fullmatch(name):
            raise EvidenceError(MISSING)
        return self._folder / name[:2] / name


def keep_archive(store: Store, folder: Path, stop: threading.Event) -> None:
    """Answers workers and clients until `stop` is set, through restarts of Redis."""
    archive = Archive(folder)
    while not stop.is_set():
        try:
            _answer_calls(store, archive, stop)
        except TinywatchError:  # the controller tells of Redis
            stop.wait(POLL_S)


@redis_errors()
def _answer_calls(store: Store, archive: Archive, stop: threading.Event) -> None:
    tidy_at_s, told = time.monotonic() + TIDY_EVERY_S, None
    with store.redis.pubsub(ignore_subscribe_messages=True) as calls:
        calls.subscribe(link.channel(store))
        while not stop.is_set():
            if time.monotonic() >= tidy_at_s:
                tidy_at_s, archive.limits = time.monotonic() + TIDY_EVERY_S, read_limits(store)
                archive.tidy(time.time())
                calls.ping()  # or a connection that has silently died would be waited on for ever
            message = calls.get_message(timeout=POLL_S)
            if not message or message["type"] != "message":
                continue
            request, piece = link.unpack(Request, message["data"])
            if request.verb == "put" and not request.offset:
                archive.limits = read_limits(store)
            reply, piece = _carry_out(archive, request, piece)
            store.redis.publish(request.reply_to, link.pack(reply, piece))
            if request.verb == "put" and reply.refusal != told:
                told = reply.refusal
                log.warning(f"Evidence is not kept: {told}" if told else "Evidence is kept again")


def _carry_out(archive: Archive, request: Request, piece: bytes) -> tuple[Reply, bytes]:
    try:
        if request.verb == "put":
            archive.put(request.name, request.offset, request.total, piece, time.time())
            return Reply(number=request.number), b""
        total, piece = archive.get(request.name, request.offset)
    except EvidenceError as error:
        return Reply(number=request.number, refusal=str(error)), b""
    return Reply(number=request.number, total=total), piece
