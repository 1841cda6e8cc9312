"""One stream's gathered frames on the service's disk, and how far its learning has come."""

import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ValidationError

from tinywatch.model.errors import TinywatchError
from tinywatch.model.framing import Framing
from tinywatch.model.layout import FAST
from tinywatch.model.learning.lesson import Lesson, room_for
from tinywatch.model.learning.scenes import by_variety
from tinywatch.model.saved import Model
from tinywatch.model.userfile import write_whole
from tinywatch.pipeline.store import FORMAT_VERSION

MAX_LESSONS = 600
MAX_BYTES = 48 << 20
THINNED_TO = 0.9
NEWEST_KEPT = 0.2
SUFFIX = ".lesson"


class _Versioned(BaseModel, frozen=True):
    version: int = FORMAT_VERSION


class Standing(_Versioned, frozen=True):
    arch: str = FAST
    studied_s: float = 0.0
    """The time of the newest frame that a round has had."""
    tried_marks: str = ""
    learned_marks: str = ""
    """Each tells a set of marks from another."""
    failures: int = 0
    next_try_s: float = 0.0
    improving: bool = False
    note: str | None = None
    framing: Framing = Framing()
    """That of the frames that it learns from."""


class Shelf:
    """Methods raise TinywatchError or OSError if the disk fails."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.sizes: dict[Lesson, int] = {}
        """The lessons, without their pictures, and their bytes on disk."""
        self._others: dict[Lesson, int] = {}
        """Those of other framings, kept while there is room, as the change may be undone."""
        self.standing = Standing()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileNotFoundError, ValidationError):  # then its rounds begin anew
            content = (path := folder / "standing.json").read_bytes()
            if _Versioned.model_validate_json(content).version != FORMAT_VERSION:
                raise TinywatchError(f"{path} is of a later tinywatch")
            self.standing = Standing.model_validate_json(content)
        for path in folder.glob(f"*{SUFFIX}"):
            with suppress(TinywatchError):
                self._note(Lesson.from_bytes(content := path.read_bytes()), len(content))

    @property
    def lessons(self) -> list[Lesson]:
        return sorted(self.sizes, key=lambda lesson: lesson.view.at_s)

    def add(self, lesson: Lesson) -> None:
        """Unless it is of another framing."""
        path = self._path(lesson)
        if lesson.view.framing == self.standing.framing and not path.exists():
            write_whole(path, content := lesson.to_bytes())
            self._note(lesson, len(content))

    def reframe(self, framing: Framing) -> None:
        """With another region or other tiles, learning starts anew, from the frames that suit."""
        if framing != self.standing.framing:
            self.keep_candidate(None)
            self.update(**dict(Standing(framing=framing)))
            known, self.sizes, self._others = self._others | self.sizes, {}, {}
            for lesson, size_bytes in known.items():
                self._note(lesson, size_bytes)

    def whole(self, lesson: Lesson) -> Lesson:
        return Lesson.from_bytes(self._path(lesson).read_bytes())

    def keep_within(self, most_bytes: int) -> None:
        """The frames that are most like others go. Marked ones and the newest go last."""
        while self._others and sum((self._others | self.sizes).values()) > most_bytes:
            self._path(self._others.popitem()[0]).unlink(missing_ok=True)
        most_bytes = min(most_bytes, MAX_BYTES * room_for(self.standing.framing))
        if len(self.sizes) <= MAX_LESSONS and sum(self.sizes.values()) <= most_bytes:
            return
        lessons = self.lessons
        newest = lessons[len(lessons) - int(NEWEST_KEPT * len(lessons)) :]
        varied = (lessons[n] for n in by_variety([one.view.thumbnail for one in lessons]))
        order = list(dict.fromkeys([*(one for one in lessons if one.marked), *newest, *varied]))
        while len(order) > THINNED_TO * MAX_LESSONS or (
            sum(self.sizes.values()) > THINNED_TO * most_bytes
        ):
            del self.sizes[lesson := order.pop()]
            self._path(lesson).unlink(missing_ok=True)

    def update(self, **changes: object) -> None:
        self.standing = self.standing.model_copy(update=changes)
        write_whole(self._folder / "standing.json", self.standing.model_dump_json().encode())

    def candidate(self) -> Model | None:
        """The last round's student, if it did not pass."""
        with suppress(TinywatchError):
            return Model.load(self._folder / "candidate")
        return None

    def keep_candidate(self, student: Model | None) -> None:
        if student:
            student.save(self._folder / "candidate")
        else:
            (self._folder / "candidate").unlink(missing_ok=True)

    def _path(self, lesson: Lesson) -> Path:
        return self._folder / f"{lesson.view.mark:016x}{'-marked' * lesson.marked}{SUFFIX}"

    def _note(self, lesson: Lesson, size_bytes: int) -> None:
        sizes = self.sizes if lesson.view.framing == self.standing.framing else self._others
        sizes[replace(lesson, view=replace(lesson.view, jpeg=b""))] = size_bytes


def clear_all_but(parent: Path, names: set[str]) -> None:
    for folder in parent.glob("*"):
        if folder.name not in names:
            shutil.rmtree(folder, ignore_errors=True)
