"""One stream's side of publishing: its frames are numbered, tracked and made into events."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from tinywatch.model.decoding import Detections
from tinywatch.model.errors import TinywatchError
from tinywatch.model.framing import WHOLE, Region
from tinywatch.model.layout import Size
from tinywatch.pipeline.annotate import Annotator
from tinywatch.pipeline.events import (
    ENDED,
    FAILED,
    OFFLINE,
    STOPPED,
    DetectionsEvent,
    Event,
    StreamEvent,
)
from tinywatch.pipeline.evidence.clerk import Clerk
from tinywatch.pipeline.store import Commit, Position
from tinywatch.pipeline.stream import Glimpse, Shot, Stream
from tinywatch.pipeline.watch.herald import Look
from tinywatch.pipeline.watch.minutes import Minute, minute_of
from tinywatch.pipeline.watch.watcher import Outcome, Row, Watcher

AWAITED_FOR_S = 10.0  # a camera that is back by then keeps its tracks
CAMERA_LOST = "its camera is offline"


class Ledger:
    """It holds no reference to its stream, so that it goes when that does."""

    def __init__(self, stream: Stream, clerk: Clerk) -> None:
        annotate, claim = stream.settings.annotate, stream.claim
        self._position = claim.position
        self._annotator = Annotator(annotate) if annotate else None
        self._clerk = clerk
        self._commits = 0
        self._minutes: list[Minute] = []
        self._seen_s = time.monotonic()
        self._watcher: Watcher | None = None
        with suppress(TinywatchError):  # `prepare` fails the stream
            self._watcher = Watcher(claim.stream, claim.job, claim.remembered)

    def is_abandoned(self, stream: Stream) -> bool:
        """Whether it has tracks of a camera that has been away too long."""
        away = stream.live and stream.state == OFFLINE and not stream.ended.is_set()
        overdue = away and time.monotonic() - self._seen_s > AWAITED_FOR_S
        return overdue and self._watcher is not None and self._watcher.has_tracks

    def prepare(
        self, stream: Stream, items: list[Shot | StreamEvent], *, last: bool
    ) -> tuple[Commit, bool]:
        """The stream's commit, and whether it is its last."""
        events: list[Event] = []
        self._minutes = []
        end = items[-1] if last and isinstance(items[-1], StreamEvent) else None
        try:
            if not self._watcher:
                raise TinywatchError("its tracks were stored by a later tinywatch, or are damaged")
            for item in items[:-1] if end else items:
                if isinstance(item, Shot):
                    self._enter(stream, item, self._watcher, events)
                else:
                    events.append(item)
            if last and self._annotator:  # before the event that says so, for whoever opens it
                self._annotator.close()
        except TinywatchError as error:
            end, last = stream.change(FAILED, str(error)), True
        remembered = None
        if watcher := self._watcher:
            if end and (stream.live or end.type != OFFLINE):  # a file goes on where it stopped
                events += watcher.close(STOPPED if end.type == OFFLINE else ENDED)
            elif self.is_abandoned(stream):
                events += watcher.close(CAMERA_LOST)
            remembered = watcher.remember(exactly=not stream.live or last or not items)
        self._commits += 1
        events += [end] if end else []
        commit = Commit(
            stream.claim,
            self._commits,
            events,
            self._position,
            stream.live,
            remembered,
            self._minutes,
        )
        return commit, last

    def close(self) -> None:
        if self._annotator:
            with suppress(TinywatchError):
                self._annotator.close()

    def _enter(self, stream: Stream, shot: Shot, watcher: Watcher, events: list[Event]) -> None:
        if shot.like:
            shot.found = shot.like.found
        found, settings = shot.found, shot.settings
        assert found is not None
        rows = rows_of(found, settings.model.classes, shot.size, settings.framing.region)
        times = round(shot.pts_s, 6), shot.time, shot.recorded_at
        look, sure = (
            Look(self._position.seq, shot.frame, *times, *shot.size),
            len(rows) - found.faint,
        )
        if shot.audit:  # its frame lies back
            outcome = Outcome(dict.fromkeys(watcher.unmasked(look, rows[:sure])), [], [], {})
        else:
            self._seen_s = time.monotonic()
            evidence = partial(self._clerk.order, stream, shot) if settings.evidence else None
            region = settings.framing.region
            outcome = watcher.see(look, rows, found.faint, settings.rules, region, evidence)
            if settings.supervised and (outcome.events or outcome.crossings):
                filmed = shot.time if stream.live else shot.recorded_at
                minute = minute_of(filmed.timestamp() if filmed else shot.pts_s, outcome)
                self._minutes += [minute] if minute else []
        boxes: tuple[list[object], list[object]] = [], []
        for place, track in outcome.tracks.items():
            label, score, box = rows[place]
            boxes[place >= sure].append(
                {"label": label, "score": score, "box": box, "track": track}
            )
        about = {"stream": stream.claim.stream, "model": settings.model.name, "audit": shot.audit}
        about |= {"detections": boxes[0], "faint": boxes[1], "cut": found.cut}
        event = DetectionsEvent.model_validate(
            look._asdict() | about | {"carried": bool(shot.like)}
        )
        events += event, *outcome.events
        self._position = Position.after(event)
        if stream.watched and shot.original and not shot.audit:
            stream.answered = Glimpse(shot.original, event)
        if self._annotator and shot.original:
            self._annotator.add(shot.original, event, settings)


def rows_of(found: Detections, classes: Sequence[str], size: Size, region: Region) -> list[Row]:
    """The boxes that were found in the region, in pixels of the whole picture."""
    boxes, (width, height) = found.boxes_xyxy.astype(float), size
    if region != WHOLE:
        left, top, right, bottom = region
        boxes = boxes * ((right - left, bottom - top) * 2) + (left, top) * 2
    pixels = (boxes * (width, height, width, height)).round(1).tolist()
    columns = found.class_ids.tolist(), found.scores.tolist(), pixels
    return [(classes[n], round(score, 4), box) for n, score, box in zip(*columns, strict=True)]
