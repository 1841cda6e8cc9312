"""The Python client."""

import logging
import math
import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar
from weakref import WeakSet

from tinywatch.model.errors import TinywatchError, UsageError, show_path
from tinywatch.model.reference import short_name
from tinywatch.pipeline.events import CHANGE_TYPES, DETECTIONS, Detection, ObjectEvent
from tinywatch.pipeline.evidence.link import fetch
from tinywatch.pipeline.fence import Fence
from tinywatch.pipeline.group import forget_group
from tinywatch.pipeline.history import EventPage, Search, read_page
from tinywatch.pipeline.inbox import Inbox, expand_types
from tinywatch.pipeline.learning import feedback
from tinywatch.pipeline.preview.viewing import Preview, PreviewSize, next_preview
from tinywatch.pipeline.programs import home
from tinywatch.pipeline.service.catalog import Catalog
from tinywatch.pipeline.service.folder import stored_url
from tinywatch.pipeline.service.models import Revision, find, to_restore
from tinywatch.pipeline.service.scale import Scale, change_scale, set_drained
from tinywatch.pipeline.service.sheet import Sheet, read_sheet
from tinywatch.pipeline.service.status import State, Status, StreamInfo, StreamPage
from tinywatch.pipeline.service.submit import Submission, model_path
from tinywatch.pipeline.service.survey import Survey, read_status
from tinywatch.pipeline.sinks import edits
from tinywatch.pipeline.sinks.book import SinkInfo, describe_sinks, named, read_sinks
from tinywatch.pipeline.sinks.line import Outcome
from tinywatch.pipeline.sinks.trial import send_sample
from tinywatch.pipeline.sources import PathLike, check_name, mend_name
from tinywatch.pipeline.store import (
    SOCKET_TIMEOUT_S,
    RedisAwayError,
    Store,
)
from tinywatch.pipeline.subscription import Start
from tinywatch.pipeline.watch.memory import Counts, read_counts
from tinywatch.pipeline.watch.minutes import IntervalCount, read_intervals

if TYPE_CHECKING:
    from tinywatch.model.saved import AnyModel

log = logging.getLogger(__name__)

Result = TypeVar("Result")

WAIT_POLL_S = 0.1
MAX_ERRORS_SHOWN = 10


class Client:
    """Connects to the Redis at `url`, or at TINYWATCH_REDIS, or of the service in this home.

    Calls raise UsageError for a wrong request, which changes nothing, and TinywatchError if Redis
    fails. A stream's `settings` are those of the configuration file, its rules among them. The HTTP
    API's client has a `fence`, which bounds the sources and models that it may name.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        fence: Fence | None = None,
        timeout_s: float = SOCKET_TIMEOUT_S,
    ) -> None:
        given = url or os.environ.get("TINYWATCH_REDIS")
        if not (url := given or stored_url()):
            raise TinywatchError(_no_service())
        self.url = url
        """With its password."""
        self._same_machine, self._fence = bool(fence or not given), fence
        self._store = Store(url, timeout_s)
        try:
            if not given:
                self._store.check()
        except RedisAwayError:
            raise TinywatchError(_no_service()) from None
        self.catalog = Catalog(self._store)
        self._causes: dict[str, str | None] = {}
        self._inboxes: WeakSet[Inbox] = WeakSet()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for inbox in list(self._inboxes):
            inbox.close()
        self._store.redis.close()

    def add_stream(self, /, name: str, source: PathLike, **settings: Any) -> list[str]:
        """Returns the stream's name, or for a folder those of a stream for each video in it."""
        return self._submit(lambda one: one.add(name, {"source": source, **settings}))

    def update_stream(self, name: str, /, **settings: Any) -> None:
        """Changes settings, or the `source`. None unsets one. A failed stream is tried again."""
        self._submit(lambda one: one.update(name, settings))

    def remove_stream(self, name: str, *more: str) -> None:
        """Stops streams, and deletes their detections."""
        self.catalog.change(lambda: self.catalog.remove(name, *more))

    def import_streams(
        self, /, sheet: PathLike, *, update: bool = False, **settings: Any
    ) -> list[str]:
        """Adds all rows of a CSV file or none, and returns the streams that are new or changed.

        `settings` fill its empty cells. With `update`, a row may change a stream that exists.
        """
        path = Path(sheet)
        read = read_sheet(path)
        if read.ignored:
            log.warning(
                "These columns are not settings, and are ignored: %s", ", ".join(read.ignored)
            )
        return self._submit(lambda one: _add_rows(one, path, read, settings, update), path.parent)

    def arm(self, stream: str, rule: str | None = None) -> None:
        """Lets a stream's zones, lines and objects give events again, or one of its rules."""
        self._submit(lambda one: one.arm(stream, rule, True))

    def disarm(self, stream: str, rule: str | None = None) -> None:
        """No new event fires, and no crossing counts. Pairs that are open still close."""
        self._submit(lambda one: one.arm(stream, rule, False))

    def counts(self, stream: str) -> Counts:
        """The objects in each zone now, and each line's crossings so far."""
        return read_counts(self._store, stream, self.stream(stream).rules)

    def counts_over_time(
        self, stream: str, every: str | float = "15m", since: datetime | None = None
    ) -> list[IntervalCount]:
        """The objects that appeared, entered each zone and crossed each line, in each interval."""
        return read_intervals(self._store, self.stream(stream).name, every, since)

    def history(
        self,
        *streams: str,
        types: Collection[str] = CHANGE_TYPES,
        label: str | None = None,
        rule: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        before: str | None = None,
        limit: int = 100,
    ) -> EventPage:
        """A page of past events, newest first. `before` is the `next` of the page before."""
        names, rule = {*map(check_name, streams)}, rule and check_name(rule, "rule")
        search = Search(expand_types(types), names, label, rule, since, until)
        return read_page(self._store, search, before, limit)

    def preview(self, stream: str, size: PreviewSize = "large", timeout_s: float = 10.0) -> Preview:
        """A running stream's next picture, with that frame's event."""
        if (info := self.stream(stream)).state not in ("connecting", "online", "degraded"):
            raise TinywatchError(f"{stream} is {info.state}" + f": {info.cause}" * bool(info.cause))
        return next_preview(self._store, stream, size, timeout_s)

    def evidence(self, name: str, wait_s: float = 10.0) -> bytes:
        """The JPEG or MP4 that an event's `snapshot` or `clip` names. It waits for a new one."""
        return fetch(self._store, name, wait_s)

    def stream(self, name: str) -> StreamInfo:
        return read_status(self.catalog, [name]).streams[0]

    def streams(self) -> list[StreamInfo]:
        return self.status().streams

    def find_streams(
        self,
        search: str = "",
        state: State | None = None,
        offset: int = 0,
        limit: int | None = None,
    ) -> StreamPage:
        """A page of those whose names hold `search`, in any letter case, by name."""
        with self.catalog.lock:
            return Survey(self.catalog).page(search, state, offset, limit)

    def status(self, *, streams: bool = True) -> Status:
        return read_status(self.catalog, None if streams else ())

    def scale(
        self,
        count: int | Literal["auto"] | None = None,
        *,
        min: int | None = None,
        max: int | None = None,
        gpu_share: float | None = None,
    ) -> Scale:
        """Sets the number of detectors, or the bounds within which it follows the load.

        "auto" is one for each free GPU, or else core. What is not given stays as it is.
        """
        return change_scale(self._store, count, min, max, gpu_share)

    def drain(self, node: str, *, undo: bool = False) -> None:
        """Moves streams and detectors off the node with this address, and keeps them off."""
        status = self.status(streams=False)
        nodes = [one.name for one in status.nodes] if status.running else None
        set_drained(self._store, node, not undo, nodes)

    def wait(self, name: str, timeout_s: float | None = None) -> StreamInfo:
        """Waits for a file to finish, through restarts of the service and of Redis.

        Raises TinywatchError if the stream fails, and TimeoutError when the time is up.
        """
        deadline_s = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
        while not (finished := self._finished(name, deadline_s)):
            time.sleep(WAIT_POLL_S)
        return finished

    def add_model(self, path: PathLike, name: str | None = None) -> Revision:
        """Stores a model as the name's next revision, to which the name's streams change over."""

        def add() -> Revision:
            file = self.catalog.read_model(model_path(os.fspath(path), Path()) or Path(path))
            added = self.catalog.add_model(name or mend_name(short_name(path)), file)
            if added.revision > 1:
                self.catalog.check_all()
            return added

        return self.catalog.change(add)

    def rollback(self, model: str) -> Revision:
        """Restores `gate@2`, or for `gate` the one before, as the latest revision."""
        catalog = self.catalog
        return catalog.change(lambda: catalog.restore(to_restore(catalog.models, model)))

    def mark_false(self, stream: str, seq: int, detection: int | None = None) -> Detection:
        """Makes one of an event's detections, by its place from 0, a hard negative."""
        self._check_learns(stream)
        return feedback.mark_false(self._store, stream, seq, detection)

    def mark_event(self, event: ObjectEvent) -> bool:
        """Makes the object in an event's snapshot a hard negative.

        Returns whether its stream learns. If not, the mark is kept for when it does.
        """
        from tinywatch.pipeline.learning.marking import mark_event  # it imports NumPy

        with self.catalog.lock:
            self.catalog.refresh()
            resolved = self.catalog.resolve(self.catalog.named(event.stream).spec, event.stream)
        mark_event(self._store, event, resolved.framing if resolved.teacher else None)
        return bool(resolved.teacher)

    def forget_marks(self, stream: str, event_id: str | None = None) -> None:
        """Takes back all of a stream's marks, or that of one event."""
        feedback.forget_marks(self._store, self.stream(stream).name, event_id)

    def models(self) -> list[Revision]:
        """Every revision of every model."""
        with self.catalog.lock:
            self.catalog.refresh()
            return [
                one for _, model in sorted(self.catalog.models.items()) for one in model.revisions
            ]

    def model(self, name: str) -> "AnyModel":
        """The latest revision, or the one in `gate@2`, to save, export or run."""
        from tinywatch.model.saved import from_bytes  # the client imports NumPy only for this

        with self.catalog.lock:
            self.catalog.refresh()
            digest = find(self.catalog.models, name).digest
        return from_bytes(self.catalog.store.get_model(digest))

    def subscribe(
        self,
        *streams: str,
        types: Collection[str] = (DETECTIONS,),
        group: str | None = None,
        start: Start = "now",
    ) -> Inbox:
        """The events of these streams or of all, without end. "now" is the moment of this call.

        Members of a `group` share the events, from where the group stopped. Iterating raises
        GapError where events are missing, unless `types` includes "gap".
        """
        inbox = Inbox(self._store, streams, types, group, start)
        self._inboxes.add(inbox)
        return inbox

    def forget_group(self, group: str) -> None:
        """Deletes a consumer group's positions, so that it holds back no trimming."""
        if not forget_group(self._store.redis, check_name(group, "group")):
            raise UsageError(f"there is no group {group}")

    def add_sink(self, name: str, url: str, /, *, replace: bool = False, **settings: Any) -> None:
        """Has the service pass events on, from now. `replace` edits one, and keeps its backlog."""
        edits.add_sink(self.catalog, name, {"url": url, **settings}, replace)

    def remove_sink(self, name: str) -> None:
        edits.remove_sink(self.catalog, name)

    def sinks(self) -> list[SinkInfo]:
        return describe_sinks(self._store)

    def test_sink(self, name: str, type: str | None = None) -> Outcome:
        """Sends a sample event, once, from this process. The outcome has `ok` and `detail`."""
        return send_sample(name, named(read_sinks(self._store), name).spec, type)

    def _check_learns(self, stream: str) -> None:
        if not self.stream(stream).teacher:
            raise UsageError(
                f"{stream} does not learn: `tinywatch streams update {stream} --learn`"
            )

    def _finished(self, name: str, deadline_s: float) -> StreamInfo | None:
        with suppress(RedisAwayError):
            info = self.stream(name)
            if info.state == "finished":
                return info
            if info.state == "failed":
                raise TinywatchError(f"{name} failed: {info.cause}")
            if info.source.startswith(("rtsp://", "rtsps://")) or info.lag_s is not None:
                raise UsageError(f"{name} is a camera, which never finishes")
            if info.state == "offline" and self._causes.get(name) != info.cause:
                self._causes[name] = info.cause
                log.warning("%s is offline, and is tried again: %s", name, info.cause)
        if time.monotonic() >= deadline_s:
            raise TimeoutError(f"{name} has not finished")
        return None

    def _submit(self, edit: Callable[[Submission], Result], folder: Path = Path()) -> Result:
        def attempt() -> Result:
            submission = Submission(
                self.catalog, folder, same_machine=self._same_machine, fence=self._fence
            )
            result = edit(submission)
            submission.finish()
            return result

        return self.catalog.change(attempt)


def _no_service() -> str:
    return f"no service runs in {home()}: start `tinywatch serve`, or name its Redis"


def _add_rows(
    submission: Submission, path: Path, sheet: Sheet, settings: dict[str, Any], update: bool
) -> list[str]:
    errors = []
    for row in sheet.rows:
        try:
            submission.add(row.name, settings | row.values, update=update)
        except UsageError as error:
            errors.append(f"{show_path(path)}, line {row.line}: {error}")
            if len(errors) == MAX_ERRORS_SHOWN:
                break
    if errors:
        raise UsageError("\n".join(["nothing was imported", *errors]))
    return submission.changed
