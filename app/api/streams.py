"""Routes of streams, their rules and counts, and learning."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import AwareDatetime, BaseModel, Field

from tinywatch.app.api.backend import Shared
from tinywatch.model.errors import UsageError
from tinywatch.pipeline.events import Detection, ObjectEvent
from tinywatch.pipeline.learning.records import Learning
from tinywatch.pipeline.service.spec import Options, Spec, Text
from tinywatch.pipeline.service.status import State, StreamInfo, StreamPage
from tinywatch.pipeline.watch.memory import Counts
from tinywatch.pipeline.watch.minutes import IntervalCount
from tinywatch.pipeline.watch.rulebook import to_yaml
from tinywatch.pipeline.watch.rules import NAMED, Rules

router = APIRouter()

YAML = "application/yaml"
AS_YAML: dict[str, Any] = {"response_class": Response, "responses": {200: {"content": {YAML: {}}}}}


class NewStream(Spec, frozen=True):
    name: str


class Changes(Options, frozen=True):
    """What is left out stays, and null unsets a setting."""

    source: Text | None = Field(default=None, repr=False)
    main_source: Text | None = Field(default=None, repr=False)


class Added(BaseModel):
    streams: list[str]
    """A folder gives one for each of its videos."""


class DetectionMark(BaseModel, extra="forbid"):
    seq: int = Field(ge=0)
    detection: int | None = Field(default=None, ge=0)
    """Its place in the event, if that has several."""


class Marked(BaseModel):
    learns: bool
    """If not, the mark is kept for when the stream does."""


def _given(body: BaseModel) -> dict[str, Any]:
    return {key: getattr(body, key) for key in body.model_fields_set - {"name"}}


@router.get("/streams", tags=["streams"])
def list_streams(
    backend: Shared,
    search: str = "",
    state: State | None = None,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int | None, Query(ge=0)] = None,
) -> StreamPage:
    """By name. `search` is a part of the name, in any letter case."""
    return backend.reader.find_streams(search, state, offset, limit)


@router.post("/streams", tags=["streams"], status_code=201)
def add_stream(backend: Shared, stream: NewStream) -> Added:
    return Added(streams=backend.writer.add_stream(stream.name, **_given(stream)))


@router.get("/streams/{name}", tags=["streams"])
def get_stream(backend: Shared, name: str) -> StreamInfo:
    return backend.reader.stream(name)


@router.patch("/streams/{name}", tags=["streams"])
def update_stream(backend: Shared, name: str, changes: Changes) -> StreamInfo:
    """Any update tries a failed stream again, and an empty one has a camera reconnect."""
    backend.writer.update_stream(name, **_given(changes))
    return backend.reader.stream(name)


@router.delete("/streams/{name}", tags=["streams"], status_code=204)
def remove_stream(backend: Shared, name: str) -> None:
    """Deletes its detections and counts too."""
    backend.writer.remove_stream(name)


@router.get("/streams/{name}/rules", tags=["rules"], response_model_exclude_none=True)
def get_rules(backend: Shared, name: str) -> Rules:
    return backend.reader.stream(name).rules


@router.put("/streams/{name}/rules", tags=["rules"], response_model_exclude_none=True)
def set_rules(backend: Shared, name: str, rules: Rules) -> Rules:
    """Replaces its zones, lines and masks. Other settings change only if they are given."""
    backend.writer.update_stream(name, **dict.fromkeys(NAMED) | _given(rules))
    return backend.reader.stream(name).rules


@router.get("/streams/{name}/rules.yaml", tags=["rules"], **AS_YAML)
def export_rules(backend: Shared, name: str) -> Response:
    """As a file for `detect --config`."""
    return Response(to_yaml(backend.reader.stream(name).rules), media_type=YAML)


@router.post("/rules.yaml", tags=["rules"], **AS_YAML)
def convert_rules(rules: Rules) -> Response:
    """Checks rules, and returns them as a file for `detect --config`. Nothing is stored."""
    return Response(to_yaml(rules), media_type=YAML)


@router.post("/streams/{name}/arm", tags=["rules"], status_code=204)
def arm(backend: Shared, name: str, rule: str | None = None) -> None:
    backend.writer.arm(name, rule)


@router.post("/streams/{name}/disarm", tags=["rules"], status_code=204)
def disarm(backend: Shared, name: str, rule: str | None = None) -> None:
    backend.writer.disarm(name, rule)


@router.get("/streams/{name}/counts", tags=["rules"])
def get_counts(backend: Shared, name: str) -> Counts:
    """The objects in each zone now, and each line's crossings so far."""
    return backend.reader.counts(name)


@router.get("/streams/{name}/counts/history", tags=["rules"])
def get_counts_over_time(
    backend: Shared, name: str, every: str = "15m", since: AwareDatetime | None = None
) -> list[IntervalCount]:
    return backend.reader.counts_over_time(name, every, since)


@router.get("/streams/{name}/learning", tags=["learning"])
def get_learning(backend: Shared, name: str) -> Learning | None:
    """Null unless it learns and runs. The settings `learn` and `teacher` turn it on."""
    return backend.reader.stream(name).learning


@router.post("/streams/{name}/marks", tags=["learning"])
async def mark_detection(backend: Shared, name: str, mark: DetectionMark) -> Detection:
    """Makes a recent detection of a stream that learns a hard negative."""
    return await backend.pictures.run(
        lambda: backend.reader.mark_false(name, mark.seq, mark.detection)
    )


@router.put("/streams/{name}/marks/{event_id}", tags=["learning"])
async def mark_event(backend: Shared, name: str, event_id: str, event: ObjectEvent) -> Marked:
    """Makes the object in an event's snapshot a hard negative. The body is the event."""
    if (event.stream, event.id) != (name, event_id):
        raise UsageError("the body is another event than the path names")
    return Marked(learns=await backend.pictures.run(lambda: backend.reader.mark_event(event)))


@router.delete("/streams/{name}/marks/{event_id}", tags=["learning"], status_code=204)
def forget_mark(backend: Shared, name: str, event_id: str) -> None:
    backend.reader.forget_marks(name, event_id)


@router.delete("/streams/{name}/marks", tags=["learning"], status_code=204)
def forget_marks(backend: Shared, name: str) -> None:
    backend.reader.forget_marks(name)
