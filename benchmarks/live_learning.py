"""Eight cameras with a student and the general teacher, whose scene changes for a dark room.

    python -m benchmarks.live_learning DATA [STUDENT]

STUDENT is what `learn` made of the PETS scene; without it, that is run first. A photograph of a
person hangs in the room, and is marked as false.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import av
import numpy as np
from PIL import Image

from benchmarks.processes import TINYWATCH, cpu_name
from tests.command import wait_until
from tests.rig.clip import encode
from tests.rig.rtsp import rtsp_server
from tests.service import Service, recording
from tinywatch.model.boxes import iou

SIZE = 640, 480
BRIGHTNESS = 0.35
POSTER = np.array([560, 40, 620, 190])
IN_THE_PLAZA = 212, 180, 246, 258  # a person in its first frame
CAMERAS = 8
TOGETHER_S = 75
PATIENCE_S = 1200


def pictures_of(path):
    with av.open(str(path)) as video:
        return [
            one.to_ndarray(width=SIZE[0], height=SIZE[1], format="rgb24") for one in video.decode()
        ]


def clips(data):
    plaza = pictures_of(data / "scenes/pets09-s2l1.mp4")[:560]
    room = pictures_of(data / "video/one-by-one-person-detection.mp4")[:1390]
    poster = Image.fromarray(plaza[0]).resize(tuple(POSTER[2:] - POSTER[:2]), box=IN_THE_PLAZA)
    for picture in room:
        picture[POSTER[1] : POSTER[3], POSTER[0] : POSTER[2]] = poster
        picture[...] = picture * np.float32(BRIGHTNESS)
    return [encode(one, fps=10, gop=10, numbers=False) for one in (plaza, room)]


def places(event, *, of_poster):
    overlaps = (iou(np.array(one.box), POSTER) for one in event.detections)
    return [place for place, overlap in enumerate(overlaps) if (overlap > 0.2) == of_poster]


def missed(events):
    slots = [int((one.pts_s + 0.002) * 5) for one in events if not one.audit]
    return f"{slots[-1] - slots[0] + 1 - len(slots)} of {len(slots):,}"


def spread(seconds):
    return f"{min(seconds):.0f} to {max(seconds):.0f} s, median {np.median(seconds):.0f}"


def watch(service, client, got, player, room, names):
    first = {name: len(got.next_detections(name, 10, 120)) for name in names}
    time.sleep(20)
    changed_s = player.change(room)

    def since(name):
        both = zip(got.detections[name], got.received_s[name], strict=False)
        return [(one, at_s) for one, at_s in both if one.time.timestamp() > changed_s]

    told = [got.next_change(name, "stream.degraded", changed_s).time.timestamp() for name in names]
    print("Degraded after", spread(np.array(told) - changed_s))
    time.sleep(TOGETHER_S)
    print(service.run("status").stdout)
    reported = [
        next(
            (at_s for one, at_s in since(name) if one.audit and places(one, of_poster=False)),
            np.inf,
        )
        for name in names
    ]
    print("The teacher's first person, after the change:", spread(np.array(reported) - changed_s))
    print(
        "Frames missed:", ", ".join(missed(got.detections[name][first[name] :]) for name in names)
    )
    lags_s = [
        at_s - one.time.timestamp() for name in names for one, at_s in since(name) if not one.audit
    ]
    print(f"The students' lag: p99 {np.percentile(lags_s, 99) * 1000:.0f} ms")
    client.remove_stream(*names[1:])

    name = names[0]
    (event, _), *_ = wait_until(
        lambda: [p for p in since(name)[::-1] if places(p[0], of_poster=True)]
    )
    client.mark_false(name, event.seq, places(event, of_poster=True)[0])
    print(f"Marked the photograph, which {event.model} had reported", flush=True)
    online = got.next_change(name, "stream.online", changed_s, PATIENCE_S)
    print(f"Recovered {online.time.timestamp() - changed_s:.0f} s after the change")
    later = got.next_detections(name, 200, 120)
    print(service.run("status").stdout)
    for what, of_poster in ("the photograph", True), ("a person", False):
        count = sum(bool(places(one, of_poster=of_poster)) for one in later)
        print(f"Of the next {len(later)} events, {count} report {what}")
    print("Frames missed in all:", missed(got.detections[name][first[name] :]))


def main(data, student=None):
    folder, data = Path(tempfile.mkdtemp(prefix="live-learning-")), Path(data)
    if not student:
        student, video = folder / "plaza", data / "scenes/pets09-s2l1.mp4"
        subprocess.run(
            [TINYWATCH, "learn", video, "--classes", "person", "--out", student], check=True
        )
    plaza, room = clips(data)
    print(f"{cpu_name()}. The service's log is kept in {folder}", flush=True)
    with ExitStack() as stack:
        rtsp = stack.enter_context(rtsp_server(folder))
        service = stack.enter_context(Service(folder))
        client = stack.enter_context(service.client())
        got = stack.enter_context(recording(client))
        player = stack.enter_context(rtsp.publish("camera", plaza))
        names = [f"camera{number}" for number in range(CAMERAS)]
        for name in names:
            client.add_stream(
                name, rtsp.url("camera"), model=Path(student), classes="person", learn=True
            )
        watch(service, client, got, player, room, names)


if __name__ == "__main__":
    main(*sys.argv[1:])
