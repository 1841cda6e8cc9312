"""What is wanted of the service: its streams, models and defaults, as Redis holds them."""

import secrets
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

from tinywatch.model.errors import NotFoundError, UsageError, show_path
from tinywatch.model.names import nearest
from tinywatch.model.reference import GENERAL, short_name
from tinywatch.pipeline import keys
from tinywatch.pipeline.events import FAILED, REMOVED, StreamEvent
from tinywatch.pipeline.service.models import History, ModelFile, Origin, Revision
from tinywatch.pipeline.service.resolving import NoGeneralError, Resolved, learns, resolve
from tinywatch.pipeline.service.spec import MODEL_SETTINGS, SOURCES, Options, SettingError, Spec, at
from tinywatch.pipeline.service.wanted import Defaults, Limits, Wanted
from tinywatch.pipeline.sources import Source, check_name, mend_name, name_variants
from tinywatch.pipeline.store import (
    EVENTS_KEPT_S,
    FORMAT_VERSION,
    Command,
    HashReader,
    Store,
    close_pairs,
    read_record,
    redis_errors,
)

STUDENTS_KEPT = 10

Result = TypeVar("Result")


class Catalog:
    """A copy, brought up to date by `refresh`. Its other methods are for use within `change`."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.streams: dict[str, Wanted] = {}
        self.models: dict[str, History] = {}
        self.defaults = Options()
        self.limits = Limits()
        self.students: dict[str, str] = {}
        """The name of each stream's learned model."""
        self.described: dict[str, dict[str, Any]] = {}
        """For `Survey`, until the next change."""
        self.lock = threading.RLock()
        self._revision: str | None = None
        self._read_streams = HashReader(Wanted)
        self._commands: list[Command] = []
        self._uploads: dict[str, bytes] = {}
        self._files: dict[Origin, ModelFile] = {}
        self._now_ms = 0

    @redis_errors()
    def refresh(self) -> bool:
        """Returns whether anything has changed."""
        redis = self.store.redis
        with self.lock:
            if (redis.get(keys.REVISION) or b"").decode() == self._revision:
                return False
            # A script is one moment, as a transaction is, and a full Redis does not refuse it.
            reads = [("GET", keys.REVISION), ("GET", keys.DEFAULTS)]
            reads += [("HGETALL", keys.WANTED), ("HGETALL", keys.MODELS)]
            revision, defaults, streams, models = self.store.guarded([], reads)
            self.streams, self.described = self._read_streams(streams), {}
            self.models = HashReader(History)(models)
            stored = read_record(Defaults, defaults or b"{}")
            self.defaults, self.limits = stored.options, stored
            histories = self.models.items()
            self.students = {one.student_of: name for name, one in histories if one.student_of}
            self._revision = (revision or b"").decode()
            return True

    @redis_errors()
    def change(self, edit: Callable[[], Result], *, only_check: bool = False) -> Result:
        """Stores all that `edit` does, or none of it. It runs again if another got in between."""
        with self.lock:
            self._files = {}
            while True:
                self.refresh()
                before, self._revision = self._revision or "", None  # if this fails, read anew
                self._commands, self._uploads, self.described = [], {}, {}
                seconds, microseconds = self.store.redis.time()
                self._now_ms = seconds * 1000 + microseconds // 1000
                result = edit()
                if only_check:
                    return result
                for content in self._uploads.values():
                    self.store.put_model(content)
                revision = secrets.token_hex(8)
                self._commands.append(("SET", keys.REVISION, revision))
                if self.store.guarded([(before, "GET", keys.REVISION)], self._commands):
                    self._revision, self._files, self._uploads = revision, {}, {}
                    return result

    def write(self, *command: str | int) -> None:
        self._commands.append(command)

    def named(self, name: str) -> Wanted:
        if name not in self.streams:
            raise NotFoundError(
                f"there is no stream {show_path(name)!r}; there is {nearest(name, self.streams)}"
            )
        return self.streams[name]

    def resolve(self, spec: Options, stream: str = "") -> Resolved:
        """Raises SettingError."""
        learned = self.revisions(self.students.get(stream, ""))
        return resolve(spec, self.defaults, self.models, learned[-1:])

    def check(self, spec: Options, stream: str = "") -> None:
        """As `resolve`, and stores the general detector if the stream is the first to need it."""
        if spec.learn and not learns(spec, self.defaults):
            raise SettingError(
                "it is for cameras; for files, there is `detect --learn`", ("learn",)
            )
        if isinstance(spec, Spec) and spec.main_source:
            with at("main_source"):
                if not all(Source.parse(one).is_url for one in (spec.source, spec.main_source)):
                    raise UsageError("it is a camera's second URL, beside that in `source`")
        try:
            options, model, _, teacher = self.resolve(spec, stream)
        except NoGeneralError:
            self.add_model(self.name_for(GENERAL), self.read_model(GENERAL))
            options, model, _, teacher = self.resolve(spec, stream)
        options.check((teacher or model).classes)

    def streams_with_lessons(self) -> list[str]:
        """Those that learn, or have learned and may again."""
        streams = self.streams.items()
        return [
            name
            for name, one in streams
            if name in self.students or learns(one.spec, self.defaults)
        ]

    def put(self, name: str, spec: Spec, *, confined: bool = False) -> None:
        """Adds a stream or replaces its settings. One that has failed is tried again."""
        self.check(spec, name)
        if spec.source != spec.source.encode(errors="replace").decode():
            raise UsageError(f"the name of {show_path(spec.source)} is not UTF-8: rename it")
        old, state = self.streams.get(name), keys.state(name)
        if not old:
            if self.store.redis.exists(state, keys.detections(name)):
                raise UsageError(
                    f"Redis holds events of {name} from `tinywatch detect`: choose another name,"
                    f" or delete them with `tinywatch streams remove {name}`"
                )
            self.write("HSET", state, "version", FORMAT_VERSION, "seq", 0, "added_ms", self._now_ms)
            self.write("SADD", keys.STREAMS, name)
            self.write("PERSIST", keys.counts(name))
            if self.store.redis.exists(keys.marks(name)):
                self.write("PERSIST", keys.marks(name))
                self.write("HSET", state, "marks", 1)
        if old and old.spec.source == spec.source:
            job = old.job
            self._retry(name)
        else:
            job = secrets.token_hex(16)
            if old:
                self._check_no_file_is_cut(name, old.spec.source, spec.source)
            self.write(*close_pairs(name, "its stream has another source"))
            self.write("HSET", state, "job", job, "owner", "", "frame", 0)
            self.write("HDEL", state, "ended", *["live"] * spec.is_file)
        kept = [key for key in SOURCES if old and getattr(old.spec, key) == getattr(spec, key)]
        fenced = (
            key for key in SOURCES if (key in old.confined if old and key in kept else confined)
        )
        self.streams[name] = wanted = Wanted(job=job, spec=spec, confined=tuple(fenced))
        self.write("HSET", keys.WANTED, name, wanted.model_dump_json())

    def restart(self, name: str) -> None:
        """Has the stream connect anew, even if it is waiting after a refused password."""
        self.write("HSET", keys.state(name), "owner", "")

    def remove(self, *names: str, may_return: bool = False) -> None:
        """With their detections. Also takes a stream that `detect` has left.

        A camera that `may_return` finds its counts and marks again, if it does so within a week.
        """
        for name in dict.fromkeys(names):
            if not self.store.redis.exists(keys.state(check_name(name))):
                self.named(name)
            self.streams.pop(name, None)
            if student := self.students.pop(name, None):  # the name may go to another camera
                self._write_history(student, History(revisions=self.revisions(student)))
            self.write(*close_pairs(name, "its stream was removed"))
            self.write("HDEL", keys.WANTED, name)
            self.write("SREM", keys.STREAMS, name)
            live, minute = self.store.redis.hmget(keys.state(name), "live", "minute")
            kept = may_return and bool(live)  # a file would be counted again
            if kept and minute:
                self.write("XADD", keys.counts(name), "*", "json", minute.decode())
            for key in keys.marks(name), keys.counts(name):
                self.write("EXPIRE", key, EVENTS_KEPT_S * kept)
            self.write("UNLINK", keys.state(name), keys.detections(name))
            event = StreamEvent(type=REMOVED, stream=name)
            self.write("XADD", keys.EVENTS, "*", "json", event.model_dump_json())

    def set_defaults(self, options: Options, limits: Limits) -> None:
        stored = Defaults(options=options, **limits.model_dump(include=set(Limits.model_fields)))
        self.defaults, self.limits = options, stored
        self.write("SET", keys.DEFAULTS, stored.model_dump_json())

    def check_all(self) -> None:
        """After a change of the defaults or of a model, every stream has to make sense still."""
        checked = set()  # most streams differ only in their source
        for name, wanted in self.streams.items():
            spec, student = wanted.spec, self.students.get(name)
            kind = (
                spec.model_dump_json(exclude={"source"}, exclude_none=True),
                spec.is_file,
                student,
            )
            if kind not in checked:
                checked.add(kind)
                with at("streams", name):
                    self.check(spec, name)

    def revisions(self, name: str) -> tuple[Revision, ...]:
        """Oldest first. Empty for a name that no model has."""
        return self.models[name].revisions if name in self.models else ()

    def read_model(self, path: Origin) -> ModelFile:
        if path not in self._files:
            self._files[path] = ModelFile.read(path)
        return self._files[path]

    def add_model(self, name: str, file: ModelFile) -> Revision:
        """Makes the file the name's latest revision, unless it is that already."""
        self._uploads[file.described.digest] = file.content
        return self._add_revision(check_name(name, "model"), file.described)

    def restore(self, earlier: Revision) -> Revision:
        """Makes a copy of it the latest revision."""
        now = datetime.now(UTC)
        copy = earlier.model_copy(
            update={"restores": earlier.restores or earlier.revision, "added": now}
        )
        added = self._add_revision(earlier.name, copy)
        self.check_all()
        return added

    def promote(self, stream: str, file: ModelFile) -> None:
        """Has a stream's new student take over. Old ones go, unless a stream names them."""
        if stream not in self.streams or not learns(self.streams[stream].spec, self.defaults):
            return
        free = (one for one in name_variants(stream) if one not in self.models)
        name = self.students[stream] = self.students.get(stream) or next(free)
        self.add_model(name, file)
        specs = [self.defaults, *(wanted.spec for wanted in self.streams.values())]
        pinned = {getattr(spec, key) for spec in specs for key in MODEL_SETTINGS}
        revisions = self.revisions(name)
        gone = [one for one in revisions[:-STUDENTS_KEPT] if one.label not in pinned]
        kept = tuple(one for one in revisions if one not in gone)
        self._write_history(name, History(revisions=kept, student_of=stream))
        used = {one.digest for history in self.models.values() for one in history.revisions}
        for digest in {one.digest for one in gone} - used:
            self.write("UNLINK", keys.model(digest))
        self.check_all()

    def name_for(self, path: Origin) -> str:
        """The name that a model's file has had, or a new one. Another file's is never taken."""
        file = self.read_model(path).described
        for name in name_variants(mend_name(short_name(path))):
            revisions = self.revisions(name) or (file,)
            if any(file.origin == one.origin or file.digest == one.digest for one in revisions):
                return name
        raise AssertionError("the variants have no end")

    def _add_revision(self, name: str, described: Revision) -> Revision:
        earlier = self.revisions(name)
        if earlier and earlier[-1].digest == described.digest:
            return earlier[-1]
        number = earlier[-1].revision + 1 if earlier else 1
        revision = described.model_copy(update={"name": name, "revision": number})
        student_of = self.models[name].student_of if earlier else None
        self._write_history(name, History(revisions=(*earlier, revision), student_of=student_of))
        streams = self.streams.items() if earlier else ()
        self._retry(
            *(key for key, one in streams if (one.spec.model or self.defaults.model) == name)
        )
        return revision

    def _write_history(self, name: str, history: History) -> None:
        self.models[name] = history
        self.write("HSET", keys.MODELS, name, history.model_dump_json())

    def _check_no_file_is_cut(self, name: str, old: str, new: str) -> None:
        may_be_camera = new.startswith("rtsp") or (new.startswith("http") and old.startswith("/"))
        redis = self.store.redis
        if (
            may_be_camera
            and not redis.hget(keys.state(name), "live")
            and redis.xlen(keys.detections(name))
        ):
            raise UsageError(
                f"{name} holds a file's events, which a camera's would push out:"
                " remove the stream first, or use another name"
            )

    def _retry(self, *names: str) -> None:
        """Those that have failed. Their files may have been mended, so their marks go too."""
        reads = [("HGET", keys.state(name), "ended") for name in names]
        for name, ended in zip(names, self.store.guarded([], reads), strict=True):
            if ended and StreamEvent.model_validate_json(ended).type == FAILED:
                self.write("HDEL", keys.state(name), "ended", "mark")
