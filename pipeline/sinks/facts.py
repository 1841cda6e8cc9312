"""What a template knows of an event."""

import base64
import hashlib
from collections import Counter
from typing import Any, TypeAlias

from tinywatch.pipeline import events
from tinywatch.pipeline.events import DetectionsEvent, Event, ObjectEvent

Facts: TypeAlias = dict[str, Any]

FIELDS = (*ObjectEvent.model_fields, *DetectionsEvent.model_fields)
NAMES = (*FIELDS, "event", "summary", "sink", "has_snapshot", "snapshot_base64")
VERBS = {
    events.APPEARED: "appeared",
    events.LEFT: "left",
    events.ENTERED: "entered",
    events.EXITED: "exited",
    events.DWELL: "stays in",
    events.CROSSED: "crossed",
}


def facts_of(sink: str, event: Event, picture: bytes | None) -> Facts:
    """A field of another type of event is None, so that one template can serve them all."""
    fields = event.model_dump(mode="json")
    return {
        **dict.fromkeys(FIELDS),
        **fields,
        "id": _id(event),
        "event": fields,
        "summary": f"{event.stream}: {_summary(event)}",
        "sink": sink,
        "has_snapshot": picture is not None,
        "snapshot_base64": picture and base64.b64encode(picture).decode(),
    }


def _id(event: Event) -> str:
    """The same at every try. `seq` starts anew when a stream is removed and added."""
    if not isinstance(event, DetectionsEvent):
        return event.id
    text = event.model_dump_json(include={"stream", "seq", "time"})
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _summary(event: Event) -> str:
    if isinstance(event, DetectionsEvent):
        counts = Counter(one.label for one in event.detections)
        return ", ".join(f"{count} {label}" for label, count in counts.items()) or "nothing"
    if isinstance(event, ObjectEvent):
        way = event.direction and f"going {event.direction}"
        words = event.label, VERBS.get(event.type, event.type), event.rule, way
        return " ".join(filter(None, words))
    what = event.type.removeprefix("stream.").replace(".", " ")
    return f"{what} ({event.cause})" if event.cause else what
