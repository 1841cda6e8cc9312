"""What is wanted of the service: its streams, models and defaults, as Redis holds them."""

import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from tinywatch.model.errors import UsageError, show_path
from tinywatch.model.names import class_ids, nearest
from tinywatch.pipeline import keys
from tinywatch.pipeline.events import FAILED, REMOVED, StreamEvent
from tinywatch.pipeline.service.models import History, ModelFile, Revision, find
from tinywatch.pipeline.service.spec import Options, SettingError, Spec
from tinywatch.pipeline.sources import check_name, mend_name, name_variants
from tinywatch.pipeline.store import (
    FORMAT_VERSION,
    Command,
    HashReader,
    Store,
    read_record,
    redis_errors,
)

REDIS_MEMORY_MB = 1024

Result = TypeVar("Result")


class Wanted(BaseModel, frozen=True):
    version: int = FORMAT_VERSION
    job: str
    """New with each source, so that a worker on the old one can publish no more."""
    spec: Spec


class Defaults(BaseModel, frozen=True):
    version: int = FORMAT_VERSION
    options: Options = Options()
    redis_memory_mb: int = REDIS_MEMORY_MB


@contextmanager
def at(*place: str | int) -> Iterator[None]:
    """Gives a UsageError within the block its place."""
    try:
        yield
    except SettingError as error:
        raise SettingError(error.cause, (*place, *error.place)) from None
    except UsageError as error:
        raise SettingError(str(error), place) from None


class Catalog:
    """A copy, brought up to date by `refresh`. Its other methods are for use within `change`."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.streams: dict[str, Wanted] = {}
        self.models: dict[str, History] = {}
        self.defaults = Options()
        self.redis_memory_mb = REDIS_MEMORY_MB
        self.lock = threading.RLock()
        self._revision: str | None = None
        self._read_streams = HashReader(Wanted)
        self._commands: list[Command] = []
        self._uploads: dict[str, bytes] = {}
        self._files: dict[Path, ModelFile] = {}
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
            self.streams = self._read_streams(streams)
            self.models = HashReader(History)(models)
            stored = read_record(Defaults, defaults or b"{}")
            self.defaults, self.redis_memory_mb = stored.options, stored.redis_memory_mb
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
                self._commands, self._uploads = [], {}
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
            raise UsageError(
                f"there is no stream {show_path(name)!r}; there is {nearest(name, self.streams)}"
            )
        return self.streams[name]

    def resolve(self, spec: Options) -> tuple[Options, Revision, tuple[int, ...]]:
        """A stream's settings with the defaults, its model and its classes. Raises SettingError."""
        options = spec.over(self.defaults)
        with at("model"):
            if options.model is None:
                raise UsageError(
                    f"give a model's file or name; the service has {nearest('', self.models)}"
                )
            model = find(self.models, options.model)
        with at("classes"):
            return options, model, class_ids(options.classes or (), model.classes)

    def put(self, name: str, spec: Spec) -> None:
        """Adds a stream or replaces its settings. One that has failed is tried again."""
        self.resolve(spec)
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
        if old and old.spec.source == spec.source:
            job = old.job
            self._retry(name)
        else:
            job = secrets.token_hex(16)
            if old:
                self._check_no_file_is_cut(name, old.spec.source, spec.source)
            self.write("HSET", state, "job", job, "owner", "", "frame", 0)
            self.write("HDEL", state, "ended", *["live"] * spec.source.startswith("/"))
        self.streams[name] = wanted = Wanted(job=job, spec=spec)
        self.write("HSET", keys.WANTED, name, wanted.model_dump_json())

    def restart(self, name: str) -> None:
        """Has the stream connect anew, even if it is waiting after a refused password."""
        self.write("HSET", keys.state(name), "owner", "")

    def remove(self, *names: str) -> None:
        """With their events. Also takes a stream that `detect` has left."""
        for name in dict.fromkeys(names):
            if not self.store.redis.exists(keys.state(check_name(name))):
                self.named(name)
            self.streams.pop(name, None)
            self.write("HDEL", keys.WANTED, name)
            self.write("SREM", keys.STREAMS, name)
            self.write("UNLINK", keys.state(name), keys.detections(name))
            event = StreamEvent(type=REMOVED, stream=name)
            self.write("XADD", keys.EVENTS, "*", "json", event.model_dump_json())

    def set_defaults(self, options: Options, redis_memory_mb: int) -> None:
        self.defaults, self.redis_memory_mb = options, redis_memory_mb
        stored = Defaults(options=options, redis_memory_mb=redis_memory_mb)
        self.write("SET", keys.DEFAULTS, stored.model_dump_json())

    def check_all(self) -> None:
        """After a change of the defaults or of a model, every stream has to make sense still."""
        for name, wanted in self.streams.items():
            with at("streams", name):
                self.resolve(wanted.spec)

    def revisions(self, name: str) -> tuple[Revision, ...]:
        """Oldest first. Empty for a name that no model has."""
        return self.models[name].revisions if name in self.models else ()

    def read_model(self, path: Path) -> ModelFile:
        if path not in self._files:
            self._files[path] = ModelFile.read(path)
        return self._files[path]

    def add_model(self, name: str, file: ModelFile) -> Revision:
        """Makes the file the name's latest revision, unless it is that already."""
        name = check_name(name, "model")
        earlier = self.revisions(name)
        self._uploads[file.described.digest] = file.content
        if earlier and earlier[-1].digest == file.described.digest:
            return earlier[-1]
        revision = file.described.model_copy(update={"name": name, "revision": len(earlier) + 1})
        self.models[name] = history = History(revisions=(*earlier, revision))
        self.write("HSET", keys.MODELS, name, history.model_dump_json())
        for stream, wanted in self.streams.items() if earlier else ():
            if (wanted.spec.model or self.defaults.model) == name:
                self._retry(stream)
        return revision

    def name_for(self, path: Path) -> str:
        """The name that a model's file has had, or a new one. Another file's is never taken."""
        file = self.read_model(path).described
        for name in name_variants(mend_name(path.name)):
            revisions = self.revisions(name) or (file,)
            if any(file.origin == one.origin or file.digest == one.digest for one in revisions):
                return name
        raise AssertionError("the variants have no end")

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

    def _retry(self, name: str) -> None:
        ended = self.store.redis.hget(keys.state(name), "ended")
        if ended and StreamEvent.model_validate_json(ended).type == FAILED:
            self.write("HDEL", keys.state(name), "ended", "mark")  # the file may have been mended
