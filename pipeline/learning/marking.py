"""Marking an object's event as false, by its snapshot. That outlasts a worker's own pictures."""

import numpy as np
from PIL import Image

from tinywatch.model.errors import UsageError
from tinywatch.model.framing import Framing
from tinywatch.model.layout import Size
from tinywatch.model.learning.lesson import Box, Lesson, View, decode_jpeg, view_size
from tinywatch.model.learning.veto import Veto
from tinywatch.pipeline.events import CLOSED_BY, ObjectEvent
from tinywatch.pipeline.evidence.link import fetch
from tinywatch.pipeline.learning.feedback import add_mark, mark_name, mark_of
from tinywatch.pipeline.learning.transit import LESSON_SIDE_PX, send_lesson
from tinywatch.pipeline.store import Store

SNAPSHOT_WAIT_S = 2.0


def mark_event(store: Store, event: ObjectEvent, framing: Framing | None) -> None:
    """`framing` is that of a stream that learns. Another keeps the mark for when it does."""
    if event.type in CLOSED_BY.values() or not (event.snapshot or "").endswith(".jpg"):
        raise UsageError("the event has no snapshot of its own to learn from: mark one that has")
    mark = mark_of(event.label, event.box, event)
    picture = decode_jpeg(fetch(store, str(event.snapshot), SNAPSHOT_WAIT_S))
    veto = Veto.of(Box(mark.label, mark.corners), picture)
    taken = mark.model_copy(update={"state": "taken", "patch": veto.patch})
    is_new = add_mark(store, event.stream, mark_name(event.id), taken)
    if is_new and framing and (within := veto.within(framing.region)):
        image = Image.fromarray(picture)
        size = view_size(Size(*image.size), framing, LESSON_SIDE_PX)
        (left, top, right, bottom), (width, height) = framing.region, image.size
        part = image.resize(size, box=(left * width, top * height, right * width, bottom * height))
        view = View.of(np.asarray(part), event.stream, mark.at_s, event.frame, framing=framing)
        send_lesson(store, Lesson(view, (within.box,), marked=True))
