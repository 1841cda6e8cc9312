"""Detections as JSON lines, CSV, MOT or COCO, written as they come."""

import csv
import io
import json
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from typing import BinaryIO

from tinywatch.pipeline.events import DetectionsEvent, json_lines, to_millisecond

CSV_HEADER = (
    *("stream", "frame", "pts_s", "time", "recorded_at"),
    *("track", "class", "score", "x1", "y1", "x2", "y2"),
)


def csv_bytes(rows: Iterable[Iterable[object]]) -> bytes:
    """A spreadsheet would run a name that starts like a formula, so it gets an apostrophe."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{one}" if isinstance(one, str) and one[:1] in [*"=+-@\t\r"] else one for one in row]
        for row in rows
    )
    return text.getvalue().encode()


class JsonLines:
    def __init__(self, file: BinaryIO, classes: Sequence[str]) -> None:
        self._file = file
        self._class_numbers = {name: number for number, name in enumerate(classes, 1)}
        self._begin()

    def write(self, events: Sequence[DetectionsEvent]) -> None:
        self._file.write(self._encode(events))
        self._file.flush()

    def end(self) -> None:
        pass

    def _begin(self) -> None:
        pass

    def _encode(self, events: Sequence[DetectionsEvent]) -> bytes:
        return json_lines(events)


class Csv(JsonLines):
    """A row for each detection."""

    def _begin(self) -> None:
        self._file.write(csv_bytes([CSV_HEADER]))

    def _encode(self, events: Sequence[DetectionsEvent]) -> bytes:
        rows = []
        for event in events:
            times = [one and to_millisecond(one) for one in (event.time, event.recorded_at)]
            frame = event.stream, event.frame, event.pts_s, *times
            rows += [
                (*frame, one.track, one.label, one.score, *one.box) for one in event.detections
            ]
        return csv_bytes(rows)


class Mot(JsonLines):
    """MOTChallenge's results: the tracked boxes, with frames from 1."""

    def _encode(self, events: Sequence[DetectionsEvent]) -> bytes:
        return csv_bytes(
            (event.frame + 1, one.track, *_xywh(one.box), one.score, -1, -1, -1)
            for event in events
            for one in (*event.detections, *event.faint)
            if one.track is not None
        )


class Coco(JsonLines):
    """A data set with an image for each frame. The list of those waits on disk until the end."""

    def _begin(self) -> None:
        self._images = tempfile.TemporaryFile()  # noqa: SIM115
        self._image_id = self._box_id = 0
        categories = [{"id": number, "name": name} for name, number in self._class_numbers.items()]
        about = {"description": "Model-labelled detections, by tinywatch"}
        opening = json.dumps({"info": about, "categories": categories, "annotations": []})
        self._file.write(opening.removesuffix("]}").encode())

    def end(self) -> None:
        with self._images as images:
            self._file.write(b'\n], "images": [')
            images.seek(0)
            shutil.copyfileobj(images, self._file)
        self._file.write(b"\n]}\n")
        self._file.flush()

    def _encode(self, events: Sequence[DetectionsEvent]) -> bytes:
        items = []
        for event in events:
            self._image_id += 1
            name = f"{event.stream}/{event.frame:06}.jpg"
            image = {"file_name": name, "width": event.width, "height": event.height}
            self._images.write(_item(self._image_id, image | {"frame": event.frame}))
            for one in event.detections:
                self._box_id += 1
                box = _xywh(one.box)
                annotation = {
                    "image_id": self._image_id,
                    "category_id": self._class_numbers[one.label],
                    "bbox": box,
                    "area": round(box[2] * box[3], 2),
                    "iscrowd": 0,
                    "score": one.score,
                    "track_id": one.track,
                }
                items.append(_item(self._box_id, annotation))
        return b"".join(items)


FORMATS: dict[str, type[JsonLines]] = {"jsonl": JsonLines, "csv": Csv, "mot": Mot, "coco": Coco}


def _item(number: int, fields: dict[str, object]) -> bytes:
    return f"{',' * (number > 1)}\n{json.dumps({'id': number} | fields)}".encode()


def _xywh(box: Sequence[float]) -> tuple[float, float, float, float]:
    return box[0], box[1], round(box[2] - box[0], 1), round(box[3] - box[1], 1)
