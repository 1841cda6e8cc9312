"""The thread that numbers a worker's answered frames and commits them to Redis."""

import time
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from tinywatch.model.errors import TinywatchError
from tinywatch.pipeline.annotate import Annotator
from tinywatch.pipeline.events import FAILED, DetectionsEvent, Event
from tinywatch.pipeline.queues import Queues, Ready
from tinywatch.pipeline.store import Claim, Commit, Position, Store, StoreError
from tinywatch.pipeline.stream import Shot, Stream

RETRY_S = 0.25


@dataclass
class _Ledger:
    position: Position
    annotator: Annotator | None
    commits: int = 0


class Publisher:
    def __init__(self, store: Store, queues: Queues) -> None:
        self._store = store
        self._queues = queues
        self._ledgers: WeakKeyDictionary[Stream, _Ledger] = WeakKeyDictionary()
        self.trouble: str | None = None
        """Why Redis takes no events, for as long as it does not."""

    def run(self) -> None:
        while True:
            self._publish(self._queues.take_ready())

    def _publish(self, batch: list[Ready]) -> None:
        prepared = [self._prepare(ready) for ready in batch]
        lost = self._commit([commit for commit, _ in prepared])
        now_s = time.time()
        for (stream, items, _), (_, last) in zip(batch, prepared, strict=True):
            if shots := [item for item in items if isinstance(item, Shot)]:
                stream.counts.published += len(shots)
                if not shots[0].audit:
                    stream.counts.lag_s = now_s - shots[0].time.timestamp()
            if last or stream.claim in lost:
                self._forget(stream)

    def _prepare(self, ready: Ready) -> tuple[Commit, bool]:
        """The stream's commit, and whether it is its last."""
        stream, last = ready.stream, ready.last
        if stream not in self._ledgers:
            annotator = Annotator(stream.settings.annotate) if stream.settings.annotate else None
            self._ledgers[stream] = _Ledger(stream.claim.position, annotator)
        ledger = self._ledgers[stream]
        events: list[Event] = []
        originals = []
        for item in ready.items:
            if isinstance(item, Shot):
                events.append(event := to_event(stream, item, ledger.position.seq))
                ledger.position = Position.after(event)
                if item.original:
                    originals.append((item.original, event))
            else:
                events.append(item)
        if ledger.annotator:
            try:
                for frame, event in originals:
                    ledger.annotator.add(frame, event)
                if last:  # before the event that says so, for whoever then opens the video
                    ledger.annotator.close()
            except TinywatchError as error:
                failure = stream.change(FAILED, str(error))
                events, last = [*(events[:-1] if last else events), failure], True
        ledger.commits += 1
        return Commit(stream.claim, ledger.commits, events, ledger.position, stream.live), last

    def _commit(self, commits: list[Commit]) -> list[Claim]:
        """Waits for Redis as long as it takes. Meanwhile the queues fill, and hold the readers."""
        while True:
            try:
                lost = self._store.commit(commits)
            except StoreError as error:
                self.trouble = str(error)
                time.sleep(RETRY_S)
            else:
                self.trouble = None
                return lost

    def _forget(self, stream: Stream) -> None:
        if annotator := self._ledgers.pop(stream).annotator:
            with suppress(TinywatchError):
                annotator.close()
        self._queues.remove(stream)


def to_event(stream: Stream, shot: Shot, seq: int) -> DetectionsEvent:
    found, model = shot.found, shot.settings.model
    assert found is not None
    boxes = (found.boxes_xyxy * np.array([*shot.size, *shot.size])).round(1).tolist()
    columns = found.class_ids.tolist(), found.scores.tolist(), boxes
    return DetectionsEvent.model_validate(
        {
            "stream": stream.claim.stream,
            "seq": seq,
            "frame": shot.frame,
            "pts_s": round(shot.pts_s, 6),
            "time": shot.time,
            "recorded_at": shot.recorded_at,
            "width": shot.size.width,
            "height": shot.size.height,
            "model": model.name,
            "detections": [
                {"label": model.classes[class_id], "score": round(score, 4), "box": box}
                for class_id, score, box in zip(*columns, strict=True)
            ],
            "cut": found.cut,
            "audit": shot.audit,
        }
    )
