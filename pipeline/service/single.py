"""Detection on one picture, with one of the service's models."""

import io
from contextlib import suppress

import av

from tinywatch.model.errors import TinywatchError, UsageError
from tinywatch.model.stills import read_still
from tinywatch.pipeline.annex import Annex
from tinywatch.pipeline.detector import Request
from tinywatch.pipeline.events import Detection, PictureDetections
from tinywatch.pipeline.frames import Frame, Orientation, Scaler
from tinywatch.pipeline.ledger import rows_of
from tinywatch.pipeline.service.catalog import Catalog
from tinywatch.pipeline.service.resolving import Resolved
from tinywatch.pipeline.service.spec import Options
from tinywatch.pipeline.store import Store
from tinywatch.pipeline.stream import StreamModel, query_of


class SingleDetector:
    """For one thread. The model runs in another process on this machine's CPU, after streams."""

    def __init__(self, redis_url: str) -> None:
        self._catalog = Catalog(Store(redis_url))
        self._annex = Annex(redis_url, "cpu")
        self._scaler = Scaler()

    def detect(self, content: bytes, wanted: Options) -> PictureDetections:
        """Raises UsageError unless it is a picture, and TinywatchError if the model fails."""
        options, revision, class_ids, _ = resolved = self._resolve(wanted)
        model, framing = StreamModel.of(revision), resolved.framing
        query = query_of(options.model_copy(update={"track": False}), class_ids, framing)
        raw = av.VideoFrame.from_numpy_buffer(read_still(io.BytesIO(content)), "rgb24")
        frame = Frame(raw, Orientation(), 0, 0.0)
        canvas = framing.canvas(frame.size, model.size_for)
        picture = self._scaler.picture(frame, canvas, framing.region)
        answer = self._annex.detect([Request(model.digest, query, picture)])
        if failure := answer.failure_of(0, model.digest):
            raise TinywatchError(failure.cause)
        (found,) = answer.found
        boxes = [
            Detection.model_validate({"label": label, "score": score, "box": box})
            for label, score, box in rows_of(found, model.classes, frame.size, framing.region)
        ]
        width, height = frame.size
        return PictureDetections(
            width=width, height=height, model=model.name, detections=boxes, cut=found.cut
        )

    def _resolve(self, wanted: Options) -> Resolved:
        catalog = self._catalog
        catalog.refresh()
        if not (wanted.model or catalog.defaults.model):
            with suppress(UsageError):
                return catalog.resolve(wanted)
            catalog.change(lambda: catalog.check(wanted))  # which stores the general detector
        return catalog.resolve(wanted)
