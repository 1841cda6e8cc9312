"""Making the events of objects: their ids, cool-downs, and the pairs that are still open."""

from collections.abc import Callable
from datetime import UTC, datetime
from hashlib import blake2b
from typing import Any, NamedTuple, Self, TypeAlias

from pydantic import TypeAdapter

from tinywatch.pipeline.events import CLOSED_BY, DetectionsEvent, ObjectEvent
from tinywatch.pipeline.watch.layout import Laid
from tinywatch.pipeline.watch.track import Track

Evidence: TypeAlias = Callable[[str, bool, bool], tuple[str | None, str | None]]
"""Takes an event's id and whether it wants a snapshot and a clip, and returns their names."""

OPEN = TypeAdapter(list[ObjectEvent])


class Look(NamedTuple):
    """What a frame's event says of the frame."""

    seq: int
    frame: int
    pts_s: float
    time: datetime
    recorded_at: datetime | None
    width: int
    height: int

    @classmethod
    def of(cls, event: DetectionsEvent) -> Self:
        return cls(*(getattr(event, name) for name in cls._fields))

    def since(self, earlier: "Look | None") -> float:
        """Seconds. A camera's own clock starts again with each connection."""
        if not earlier:
            return 0.0
        if self.pts_s > earlier.pts_s:
            return self.pts_s - earlier.pts_s
        return max(0.0, (self.time - earlier.time).total_seconds())


class Herald:
    _look: Look

    def __init__(self, stream: str, job: str, opened: str, fired_s: dict[str, float]) -> None:
        """`opened` is what `remember` returned. `fired_s` is changed in place."""
        self._stream, self._job, self._fired_s = stream, job, fired_s
        self._open: dict[tuple[int, str | None], tuple[ObjectEvent, str]] = {}
        for event in OPEN.validate_json(opened or "[]"):
            self._open[event.track, event.rule] = event, event.model_dump_json()
        self._now_s = 0.0
        self._evidence: Evidence | None = None
        self.events: list[ObjectEvent] = []
        """Since `begin`."""

    def begin(
        self, look: Look, now_s: float, evidence: Evidence | None, *, now: bool = False
    ) -> None:
        """The events that follow are of this frame, and of its time unless they happen `now`."""
        self._look = look._replace(time=datetime.now(UTC)) if now else look
        self._now_s, self._evidence, self.events = now_s, evidence, []

    def tell(
        self,
        kind: str,
        rule: Laid[Any, Any],
        track: Track,
        score: float,
        since_s: float | None = None,
        **about: Any,
    ) -> None:
        """Makes the event, unless its rule is cooling down from the last of that type."""
        what = f"{kind} {rule.name}"
        if rule.cooldown_s:
            if self._now_s < self._fired_s.get(what, -rule.cooldown_s) + rule.cooldown_s:
                return
            self._fired_s[what] = self._now_s
        # The same in every run of a job, so that a receiver can tell a repeat.
        facts = f"{self._job} {self._stream} {what} {track.number} {self._look.seq}"
        event_id = blake2b(facts.encode(), digest_size=16).hexdigest()
        if self._evidence:
            about["snapshot"], about["clip"] = self._evidence(event_id, rule.snapshot, rule.clip)
        event = ObjectEvent(
            type=kind,
            id=event_id,
            stream=self._stream,
            rule=rule.name or None,
            score=score,
            **self._facts(track, since_s),
            **about,
        )
        self.events.append(event)
        if kind in CLOSED_BY:
            self._open[event.track, event.rule] = event, event.model_dump_json()

    def close(
        self, track: Track, rule: str | None, since_s: float, cause: str | None, count: int | None
    ) -> None:
        """Makes the second of a pair, if there was a first."""
        if opened := self._open.pop((track.number, rule), None):
            facts = self._facts(track, since_s)
            self.events.append(opened[0].closing(cause=cause, count=count, **facts))

    def remember(self) -> str:
        return f"[{','.join(text for _, text in self._open.values())}]"

    def _facts(self, track: Track, since_s: float | None) -> dict[str, Any]:
        seq, frame, pts_s, time, recorded_at, width, height = self._look
        left, top, right, bottom = track.box
        tenths = 10 * height
        return {
            "seq": seq,
            "frame": frame,
            "pts_s": pts_s,
            "time": time,
            "recorded_at": recorded_at,
            "width": width,
            "height": height,
            "track": track.number,
            "label": track.label,
            "box": (
                round(left * tenths) / 10,
                round(top * tenths) / 10,
                round(right * tenths) / 10,
                round(bottom * tenths) / 10,
            ),
            "duration_s": None if since_s is None else round(track.seen_s - since_s, 3),
        }
