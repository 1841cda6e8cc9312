"""Sample events: to check a sink's templates when it is added, and for `sinks test`."""

import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tinywatch.model.errors import UsageError
from tinywatch.pipeline import events
from tinywatch.pipeline.events import Detection, DetectionsEvent, Event, ObjectEvent, StreamEvent
from tinywatch.pipeline.inbox import expand_types
from tinywatch.pipeline.service.spec import SettingError
from tinywatch.pipeline.sinks.book import named
from tinywatch.pipeline.sinks.facts import facts_of
from tinywatch.pipeline.sinks.line import Outcome
from tinywatch.pipeline.sinks.sender import make_sender
from tinywatch.pipeline.sinks.spec import SinkSpec
from tinywatch.pipeline.sources import PathLike

SIZE_PX = 640, 360
BOX_XYXY = 280.0, 100.0, 360.0, 300.0
PREFERRED = (events.ENTERED, events.CROSSED, *events.OBJECT_TYPES, *events.TYPES)


def sample_event(spec: SinkSpec, kind: str) -> Event:
    """One that the sink's filters would choose, with just the fields that its type has."""
    stream, rule, label = (
        (*given, usual)[0]
        for given, usual in [
            (spec.streams, "sample"),
            (spec.rules, "door"),
            (spec.classes, "person"),
        ]
    )
    found: dict[str, Any] = {"label": label, "score": 0.9, "box": BOX_XYXY, "track": 1}
    frame: dict[str, Any] = {"stream": stream, "time": datetime.now(UTC), "model": "sample@1"}
    if kind not in (events.DETECTIONS, *events.OBJECT_TYPES):
        return StreamEvent(type=kind, cause="this is a sample", **frame)
    frame |= {"width": SIZE_PX[0], "height": SIZE_PX[1], "seq": 0, "frame": 0, "pts_s": 0}
    if kind == events.DETECTIONS:
        return DetectionsEvent(detections=[Detection(**found)], **frame)
    if kind not in events.CLOSED_BY and kind != events.CROSSED:
        found["duration_s"] = 5
    if kind not in (events.APPEARED, events.LEFT):
        found |= {"rule": rule, "count": 1, "direction": "left" if kind == events.CROSSED else None}
    return ObjectEvent(type=kind, snapshot=f"{'0' * 32}.jpg", **found, **frame)


def sample_picture() -> bytes:
    from PIL import Image, ImageDraw

    picture, file = Image.new("RGB", SIZE_PX, "slategray"), io.BytesIO()
    pen = ImageDraw.Draw(picture)
    pen.rectangle(BOX_XYXY, outline="yellow", width=3)
    pen.text((20, 20), "A sample from tinywatch", "white", font_size=28)
    picture.save(file, "JPEG")
    return file.getvalue()


def check_sink(name: str, spec: SinkSpec) -> None:
    """Raises SettingError unless each type that it chooses could be sent. It sends nothing."""
    with closing(make_sender(name, spec)) as sender:
        failures = {}
        for kind in _types(spec):
            event = sample_event(spec, kind)
            has_picture = isinstance(event, ObjectEvent) and spec.wants_snapshots
            try:
                for picture in [None, *[b"JPEG"] * has_picture]:
                    sender.compose(facts_of(name, event, picture), picture)
            except SettingError as error:
                failures[kind] = error
    for kind, failure in failures.items():
        if len(failures) == len(spec.chosen_types):
            raise failure
        raise SettingError(f"for {kind}, which is among its types, {failure.cause}", failure.place)


def send_sample(name: str, spec: SinkSpec, kind: str | None = None) -> Outcome:
    """One try, from this process. Raises UsageError."""
    types = _types(spec)
    if kind and not (types := [one for one in types if one in expand_types([kind])]):
        raise UsageError(f"{name} takes only {', '.join(_types(spec))}")
    event = sample_event(spec, types[0])
    picture = sample_picture() if spec.wants_snapshots and isinstance(event, ObjectEvent) else None

    def send() -> Outcome:
        with closing(make_sender(name, spec)) as sender:
            return sender.send(facts_of(name, event, picture), picture)

    with ThreadPoolExecutor(1) as thread:  # the caller may run an event loop
        return thread.submit(send).result()


def try_from_file(config: PathLike, name: str, kind: str | None = None) -> Outcome:
    """As `Client.test_sink`, for a configuration file's sink. It needs no Redis."""
    from tinywatch.pipeline.service.config import Config  # which checks its sinks with this module

    return send_sample(name, named(Config.read(Path(config)).sinks, name), kind)


def _types(spec: SinkSpec) -> list[str]:
    return sorted(spec.chosen_types, key=PREFERRED.index)
