import math
import threading
import time
from collections import Counter
from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tinywatch.model.decoding import Query
from tinywatch.model.layout import Size
from tinywatch.pipeline import batching
from tinywatch.pipeline.detector import Answer
from tinywatch.pipeline.queues import Queues
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.store import Claim, Position
from tinywatch.pipeline.stream import Settings, Shot, Stream, StreamModel

SETTINGS = Settings(StreamModel("fast", "", (), None), Query())
SLOW = Settings(StreamModel("slow", "", (), None, slow=True), Query())


def shot(frame, queued_s=0.0, side=4):
    picture = np.empty((side, side, 3), np.uint8)
    return Shot(frame, 0, Size(side, side), None, SETTINGS, picture, queued_s=queued_s)


def stream(live, count=0, queued_s=0.0, side=4):
    made = Stream(Source.parse("a.mp4"), SETTINGS, Claim("a", "owner", Position()), live=live)
    made.waiting.extend(shot(frame, queued_s, side) for frame in range(count))
    return made


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 9), st.floats(0, 9))), st.integers(2, 20))
def test_a_chunk_takes_oldest_frames_cameras_first_and_never_starves_files(states, most):
    streams = [stream(*state) for state in states]
    chunk = batching.choose(streams, most)
    live = sum(len(one.waiting) for one in streams if one.live)
    files = sum(len(one.waiting) for one in streams if not one.live)
    assert len(chunk) == min(most, live + files)
    assert sum(one.live for one, _ in chunk) == min(live, most - bool(files))
    for one in streams:
        taken = [taken.frame for owner, taken in chunk if owner is one]
        assert taken == [*range(len(taken))]


def test_a_chunk_leaves_when_it_is_full_or_due():
    assert batching.next_departure_s([stream(False)], 4) == math.inf
    assert batching.next_departure_s([stream(False, 2), stream(True, 2)], 4) == -math.inf
    waiting = [stream(False, 1, 10.0), stream(True, 1, 10.1)]
    assert batching.next_departure_s(waiting, 4) == 10.1 + batching.LIVE_DEADLINE_S


def test_large_pictures_and_slow_models_get_small_chunks():
    assert len(batching.choose([stream(False, 20, side=1024)], 64)) == 6
    fast, slow = batching.ChunkSize(), batching.ChunkSize()
    fast.observe(10, 0.001)
    slow.observe(1, 1.0)
    assert fast.frames(cameras=True) == batching.MAX_CHUNK_FRAMES
    assert slow.frames(cameras=False) == 1
    fast.observe(10, 0.5)
    assert fast.frames(cameras=True) < fast.frames(cameras=False)


def late(frame):
    """One that comes long after those that wait."""
    return replace(shot(frame), taken_s=time.monotonic() + 1)


def test_a_burst_after_a_pause_of_the_network_is_kept_up_to_a_bound():
    queues, camera = Queues(), stream(True)
    queues.add(camera)
    for one in [shot(frame) for frame in range(14)]:
        queues.put(camera, one)
    assert [one.frame for one in camera.waiting] == [*range(3, 14)]


def test_a_live_stream_drops_its_oldest_frames_and_counts_them():
    queues, camera = Queues(), stream(True)
    queues.add(camera)
    for frame in range(10):
        queues.put(camera, late(frame))
    assert [taken.frame for _, taken in queues.take_chunk()] == [8, 9]
    assert camera.counts.dropped["overload"] == 8


def test_under_overload_every_camera_gets_its_turn():
    queues, cameras = Queues(), [stream(True) for _ in range(12)]
    served = Counter()
    for camera in cameras:
        queues.add(camera)
    for frame in range(120):
        for camera in cameras:
            queues.put(camera, late(frame))
        served.update(camera for camera, _ in queues.take_chunk())
    assert max(served.values()) - min(served[camera] for camera in cameras) <= 2


def test_while_nothing_is_published_a_camera_keeps_its_newest_events_and_counts_the_rest(
    monkeypatch,
):
    monkeypatch.setattr(batching, "LIVE_BUFFER", 5)
    monkeypatch.setattr(batching, "LIVE_DEADLINE_S", 0)
    queues, camera = Queues(), stream(True)
    queues.add(camera)
    for frame in range(20):
        queues.put(camera, shot(frame))
        queues.settle(queues.take_chunk(), Answer(["boxes"], 0.001))
    assert [item.frame for item in camera.unpublished] == [*range(15, 20)]
    assert camera.counts.dropped["redis"] == 15
    for _ in range(100):
        queues.announce(camera, camera.change("stream.offline"))
    assert len(camera.unpublished) == 11


def test_a_file_waits_and_is_published_in_order_when_answers_overtake():
    queues, file = Queues(), stream(False)
    queues.add(file)
    reader = threading.Thread(target=lambda: [queues.put(file, shot(n)) for n in range(8)])
    reader.start()
    first, second = queues.take_chunk(), queues.take_chunk()
    reader.join()
    for chunk in (second, first):
        assert len(file.unpublished) == 8
        queues.settle(chunk, Answer(["boxes"] * 4, 0.1))
    (ready,) = queues.take_ready()
    assert ([item.frame for item in ready.items], sum(file.counts.dropped.values())) == (
        [*range(8)],
        0,
    )


def test_slow_and_fast_models_never_share_a_chunk_even_in_one_stream():
    queues, changing, fast = Queues(), stream(True), stream(True)
    for camera in changing, fast:
        queues.add(camera)
    slow = replace(shot(0), settings=SLOW)
    for camera, one in (changing, slow), (changing, shot(1)), (fast, shot(2)):
        queues.put(camera, one)
    chunks = queues.take_chunk(), queues.take_chunk(slow=True), queues.take_chunk()
    assert [[one.frame for _, one in chunk] for chunk in chunks] == [[2], [0], [1]]
