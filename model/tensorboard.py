"""The loss curve as a file for TensorBoard."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import RecordWriter
from tensorboardX.summary import scalar


def events_file(points: Sequence[tuple[int, float, dict[str, float]]]) -> bytes:
    """From each point's step, time and values. A later file begins with an earlier one."""
    with tempfile.TemporaryDirectory() as folder:
        writer = RecordWriter(str(path := Path(folder, "events")))
        writer.write(Event(file_version="brain.Event:2").SerializeToString())
        for step, time_s, values in points:
            for name, value in values.items():
                event = Event(wall_time=time_s, step=step, summary=scalar(name, value))
                writer.write(event.SerializeToString())
        writer.close()
        return path.read_bytes()
