"""One learning stream inside its worker: its frames for the teacher, and the answers."""

import threading
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tinywatch.model.arrays import Picture
from tinywatch.model.boxes import from_within, to_within
from tinywatch.model.decoding import Detections
from tinywatch.model.framing import Framing
from tinywatch.model.learning.lesson import (
    Box,
    Lesson,
    View,
    boxes_of,
    decode_jpeg,
    overlap,
    view_size,
)
from tinywatch.model.learning.scenes import known_scenes, thumbnail_of, unpack
from tinywatch.model.learning.veto import Veto, vetoed
from tinywatch.model.saved import from_bytes
from tinywatch.pipeline import keys
from tinywatch.pipeline.frames import Frame, Scaler
from tinywatch.pipeline.learning.album import Album
from tinywatch.pipeline.learning.attention import Attention, Question
from tinywatch.pipeline.learning.feedback import touch
from tinywatch.pipeline.learning.records import Learning, Mark, read_marks
from tinywatch.pipeline.learning.transit import LESSON_SIDE_PX, send_lesson
from tinywatch.pipeline.queues import NO_PICTURE, Queues
from tinywatch.pipeline.store import Store, StoreError, redis_errors
from tinywatch.pipeline.stream import Shot, Stream

Asked = Question[tuple[Shot, Frame]]


class Apprentice:
    """Any thread may call any method."""

    def __init__(self, stream: Stream, store: Store, queues: Queues) -> None:
        self.stream = stream
        self.attention = Attention[tuple[Shot, Frame]](time.monotonic())
        self.lock = threading.RLock()
        self.asking = False
        self.failure: str | None = None
        """Why the teacher does not answer."""
        self._store = store
        self._queues = queues
        self._scaler = Scaler()
        self._album = Album(stream.claim.stream, stream.settings.framing)
        self._vetoes: list[Veto] = []
        self._met: tuple[str, Framing] | None = None
        self._marks = ""
        self._latest_s = 0.0

    def status(self) -> Learning:
        with self.lock:
            agreement, rate = self.attention.agreement, self.attention.per_minute(time.monotonic())
            return Learning(
                phase=self.attention.phase,
                teacher_per_minute=round(rate, 1),
                agreement=agreement and round(agreement, 3),
            )

    def see(self, shot: Shot, found: Detections | None) -> None:
        """Takes a sampled frame, with what the student has found if there is one."""
        frame, at_s = shot.original, shot.time.timestamp()
        thumbnail = thumbnail_of(shot.picture)
        reported = None if found is None else boxes_of(found, shot.settings.model.classes)
        with self.lock:
            if frame and shot.taken_s > self._latest_s - 0.1:  # or a later chunk has overtaken it
                self._latest_s = shot.taken_s
                self.attention.see(time.monotonic(), (shot, frame), thumbnail, reported)
                if shot.settings.framing != self._album.framing:
                    self._album = Album(self.stream.claim.stream, shot.settings.framing)
                self._album.add(at_s, shot.frame, shot.picture, reported or ())

    @redis_errors()
    def catch_up(self, marks: str) -> None:
        """Reads what a new student knows, and the marks if their count has changed."""
        settings = self.stream.settings
        if (settings.model.digest, settings.framing) != self._met:
            known = None
            if not settings.teacher_serves:
                student = from_bytes(self._store.get_model(settings.model.digest))
                known = unpack(known_scenes(student, settings.framing))
            with self.lock:
                self.attention.meet(known)
            self._met = settings.model.digest, settings.framing
        if marks != self._marks:
            stored = read_marks(self._store.redis, self.stream.claim.stream)
            self._vetoes = vetoes_of([self._resolve(name, one) for name, one in stored.items()])
            self._marks = marks

    def picture_for_teacher(self, question: Asked) -> Picture:
        shot, frame = question.frame
        assert shot.settings.teacher
        framing = shot.settings.framing
        canvas = framing.canvas(frame.size, shot.settings.teacher.model.size_for)
        return self._scaler.picture(frame, canvas, framing.region)

    def take_answer(self, question: Asked, found: Detections) -> None:
        """Publishes it, and sends the frame to the learner."""
        (shot, frame), name = question.frame, self.stream.claim.stream
        teacher, framing = shot.settings.teacher, shot.settings.framing
        assert teacher
        size = view_size(frame.size, framing, LESSON_SIDE_PX)
        picture = self._scaler.picture(frame, size, framing.region)
        view = View.of(picture, name, shot.time.timestamp(), shot.frame, framing=framing)
        seen = Lesson(view, boxes_of(found, teacher.model.classes, teacher.min_scores))
        answer = vetoed(seen, self._vetoes, lambda: picture)
        least = shot.settings.query.min_score if shot.settings.teacher_serves else None
        good = answer.sure if least is None else [one for one in answer.boxes if one.score >= least]
        published = [box for box in good if box.name.casefold() in teacher.wanted]
        with self.lock:
            worth_it = self.attention.hear(time.monotonic(), question, answer, [*teacher.wanted])
            unseen = [box for box in published if not overlap(box, question.reported or ())]
            if unseen and framing == self._album.framing:
                self._album.add(view.at_s, view.frame, picture, published)
        as_taught = replace(
            shot,
            settings=replace(shot.settings, model=teacher.model),
            picture=NO_PICTURE,
            original=frame,
            found=_detections(published, teacher.model.classes),
            audit=not (shot.settings.teacher_serves and self.stream.settings.teacher_serves),
        )
        self._queues.put_answered(self.stream, as_taught)
        if worth_it:
            with suppress(StoreError):
                send_lesson(self._store, seen)

    def _resolve(self, name: str, mark: Mark) -> Mark:
        if mark.state != "new":
            return mark
        with self.lock:
            region = np.array(self._album.framing.region)
            corners = to_within(np.array(mark.corners), region).tolist()
            page = self._album.find(mark.at_s, Box(mark.label, tuple(corners)))
        changes: dict[str, object] = {"state": "lost"}
        if page:
            lesson, box = page
            patch = Veto.of(box, decode_jpeg(lesson.view.jpeg)).patch
            corners = from_within(np.array(box.corners), region).tolist()
            changes = {"state": "taken", "corners": tuple(corners), "patch": patch}
            send_lesson(self._store, lesson)
        mark, stream = mark.model_copy(update=changes), self.stream.claim.stream
        writes = [("HSET", keys.marks(stream), name, mark.model_dump_json()), touch(stream)]
        self._store.guarded([(1, "HEXISTS", keys.marks(stream), name)], writes)
        return mark


def vetoes_of(marks: list[Mark]) -> list[Veto]:
    return [Veto(Box(one.label, one.corners), one.patch) for one in marks if one.state == "taken"]


def _detections(boxes: list[Box], classes: tuple[str, ...]) -> Detections:
    return Detections(
        np.array([box.corners for box in boxes], np.float32).reshape(-1, 4),
        np.array([box.score for box in boxes], np.float32),
        np.array([classes.index(box.name) for box in boxes], np.int64),
    )
