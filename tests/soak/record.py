"""All that the service publishes, copied from Redis as it comes. It imports none of tinywatch."""

import json
import math
import threading
import time
import zlib
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import redis

from tests.soak.background import Background

EVENTS = "tinywatch:events"
BATCH = 2000


class Seen(NamedTuple):
    """A `detections` event."""

    entry: bytes
    seq: int
    frame: int
    pts_s: float
    boxes: int
    """A checksum of them, with their labels, scores and tracks."""
    time: str


class Change(NamedTuple):
    entry: bytes
    type: str
    id: str
    stream: str
    cause: str | None
    what: tuple
    """Of an object's event: what has to be the same in every run of a file."""


@dataclass
class Tenure:
    """One owner's time with a stream. Its counts start at 0, and end with it."""

    not_before: int
    surely_from: int
    """Its first `seq` lies between these two."""
    published: int = 0
    dropped: int = 0
    lost_from: float = math.inf

    @property
    def covered(self):
        """The events that are surely its own, and older than its latest counts."""
        return slice(self.surely_from, min(self.not_before + self.published, self.lost_from))


class Record(Background):
    """What Redis loses in a power cut is struck out here too."""

    def __init__(self, url):
        self.detections = defaultdict(list)
        self.changes = []
        self.states = {}
        """Each stream's latest change of state."""
        self.tenures = defaultdict(dict)
        self.struck_out = 0
        self.may_lose = False
        """Whether Redis's next start follows a crash."""
        self.troubles = set()
        self.rounds = 0
        self.lock = threading.RLock()
        self.redis = redis.Redis.from_url(url, socket_timeout=10)
        self._run_id = None
        self._owned = {}

    def state(self, stream):
        return self.states[stream].type if stream in self.states else None

    def _run(self):
        while not self._stop.wait(0.15):
            try:
                while self._copy():
                    pass
                self.rounds += 1
            except redis.RedisError:
                time.sleep(0.1)

    def _copy(self):
        """Returns whether there is more."""
        names = sorted(name.decode() for name in self.redis.smembers("tinywatch:streams"))
        kept = {f"tinywatch:detections:{name}": self.detections[name] for name in names}
        kept[EVENTS] = self.changes
        pipe = self.redis.pipeline(transaction=False)
        pipe.info("server")
        pipe.xread({key: one[-1].entry if one else "0" for key, one in kept.items()}, BATCH)
        pipe.get("tinywatch:events-trimmed")
        for name in names:
            pipe.hmget(f"tinywatch:stream:{name}", "owner", "seq", "worker")
        info, batches, trimmed, *owners = pipe.execute()
        with self.lock:
            if info["run_id"] != self._run_id:
                self._strike_out(kept)
                self._run_id, self.may_lose = info["run_id"], False
                return True
            if trimmed and self.changes and _order(trimmed) > _order(self.changes[-1].entry):
                self.troubles.add("changes were trimmed before the checker had read them")
            for key, entries in batches:
                for entry, fields in entries:
                    self._keep(entry, json.loads(fields[b"json"]), kept[key.decode()])
        self._note_counts(dict(zip(names, owners, strict=True)))
        return any(len(entries) == BATCH for _, entries in batches)

    def _keep(self, entry, event, kept):
        if event["type"] == "detections":
            boxes = zlib.crc32(repr((event["detections"], event["faint"])).encode())
            kept.append(
                Seen(entry, event["seq"], event["frame"], event["pts_s"], boxes, event["time"])
            )
            return
        what = tuple(map(event.get, ("frame", "track", "rule", "count", "direction")))
        kept.append(Change(entry, *map(event.get, ("type", "id", "stream", "cause")), what))
        if event["type"].startswith("stream."):
            self.states[event["stream"]] = kept[-1]

    def _strike_out(self, kept):
        for key, entries in kept.items():
            newest = entries and self.redis.xrevrange(key, entries[-1].entry, count=1)
            while entries and (not newest or _order(entries[-1].entry) > _order(newest[0][0])):
                entries.pop()
                self.struck_out += 1
                if not self.may_lose:
                    self.troubles.add(f"Redis lost the end of {key}, though it had not crashed")
        self.states = {one.stream: one for one in self.changes if one.type.startswith("stream.")}
        for name, (owner, seq) in self._owned.items():
            if seq > (length := len(self.detections[name])):
                self._owned[name] = owner, length
            for tenure in self.tenures[name].values():
                if tenure.covered.stop > length:
                    tenure.lost_from = length

    def _note_counts(self, owners):
        workers = {worker.decode() for _, _, worker in owners.values() if worker}
        texts = self.redis.mget([f"tinywatch:activities:{one}" for one in workers or ["none"]])
        for name, (owner, seq, _) in owners.items():
            if owner:
                _, before = self._owned.get(name, (None, 0))
                self.tenures[name].setdefault(owner.decode(), Tenure(before, int(seq)))
                self._owned[name] = owner, int(seq)
        for report in map(json.loads, filter(None, texts)):
            for name, owner in report["owners"].items():
                if tenure := self.tenures[name].get(owner):
                    activity = report["streams"][name]
                    tenure.published, tenure.dropped = activity["published"], activity["dropped"]


def _order(entry):
    return tuple(map(int, entry.split(b"-")))
