"""What has to hold of a `Record`. Each check yields a line for each breach."""

from collections import Counter, defaultdict
from itertools import pairwise

OPENED_BY = {"object.left": "object.appeared", "zone.exited": "zone.entered"}
SLOT_S, FRAMES_A_SLOT = 0.2, 5


def check_numbers(record):
    for name, events in record.detections.items():
        wrong = (place for place, one in enumerate(events) if one.seq != place)
        if (place := next(wrong, None)) is not None:
            yield f"{name}: seq {events[place].seq} stands where {place} belongs"
    yield from record.troubles


def check_files(record, names, frames):
    """The first of them ran undisturbed."""
    told = defaultdict(list)
    for one in record.changes:
        if one.type not in ("stream.online", "stream.offline", "stream.removed"):
            told[one.stream].append((one.type, one.cause, one.what))
    for name in names:
        events, undisturbed = record.detections[name], record.detections[names[0]]
        if [one.frame for one in events] != [*range(frames)]:
            yield f"{name}: its {len(events)} events are not its {frames} frames, once and in order"
        elif [one[1:-1] for one in events] != [one[1:-1] for one in undisturbed]:
            yield f"{name}: its boxes or tracks differ from an undisturbed run's"
        elif told[name] != told[names[0]]:
            yield f"{name}: its objects' events or its end differ from an undisturbed run's"


def check_pairs(record):
    """For when every stream has ended."""
    for id_, count in Counter(one.id for one in record.changes).items():
        if count > 1:
            yield f"the event {id_} was published {count} times"
    open_ = {}
    for one in record.changes:
        if one.type in OPENED_BY.values():
            open_[one.id] = one
        elif one.type in OPENED_BY:
            first = open_.pop(one.id.removesuffix("-end"), None)
            if not first or (first.type, first.stream) != (OPENED_BY[one.type], one.stream):
                yield f"{one.stream}: {one.type} {one.id} closes nothing"
    for one in open_.values():
        yield f"{one.stream}: {one.type} {one.id} is never closed"


def holes(events):
    """Frames of one connection that reached the worker, were due at 5 of 25, and have no event."""
    return sum(
        max(0, min(_slot(b) - _slot(a), (b.frame - a.frame) // FRAMES_A_SLOT) - 1)
        for a, b in pairwise(events)
    )


def _slot(event):
    return int((event.pts_s + 0.002) / SLOT_S)


def drops(record, names):
    """For each owner of each of these cameras: the events judged, their holes, and its count."""
    for name in names:
        for tenure in record.tenures[name].values():
            events = record.detections[name][tenure.covered]
            yield name, len(events), holes(events), tenure.dropped


def check_drops(record, names):
    for name in names:
        judged = sum(one[1] for one in drops(record, [name]))
        if not judged > len(record.detections[name]) / 3:
            yield f"{name}: the counts of drops cover only {judged} of its events"
    for name, _, missing, counted in drops(record, names):
        if missing > counted:
            yield f"{name}: {missing} frames are missing under one owner, which counted {counted}"
