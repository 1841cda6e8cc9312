"""The one interface to a model that is ready to run."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Literal, TypeAlias

from tinywatch.model.arrays import Picture
from tinywatch.model.decoding import DEFAULT_IOU, Detections, Query, Sifted, finish
from tinywatch.model.framing import ONE_TILE
from tinywatch.model.saved import AnyModel, Foreign
from tinywatch.model.tiling import grid_of

Device: TypeAlias = Literal["cpu", "cuda"]


class Engine(ABC):
    description: str
    """The device, library and precision really in use."""

    def __init__(self, model: AnyModel) -> None:
        self._input_size, self._iou_threshold = model.input_size, model.iou_threshold

    def detect(self, pictures: Sequence[Picture], query: Query) -> list[Detections]:
        """The boxes of one or more pictures, which have the model's input size if it has one.

        With tiles in the query, each picture is a `Framing`'s canvas.
        """
        query = self.settled(query)
        return self.merge(self._detect(self.cut(pictures, query), query), pictures, query)

    def settled(self, query: Query) -> Query:
        """With the model's own IoU, if the query has none. The usual one needs no copy."""
        if query.iou_threshold is not None or self._iou_threshold == DEFAULT_IOU:
            return query
        return replace(query, iou_threshold=self._iou_threshold)

    def cut(self, pictures: Sequence[Picture], query: Query) -> Sequence[Picture]:
        """What the network is to see: each picture's tiles in turn."""
        if query.tiles == ONE_TILE:
            return pictures
        size = self._input_size
        return [tile for one in pictures for tile in grid_of(one, query.tiles, size).cut(one)]

    def merge(
        self, found: list[Detections], pictures: Sequence[Picture], query: Query
    ) -> list[Detections]:
        """From the boxes of what `cut` gave, to those of each picture."""
        if query.tiles == ONE_TILE:
            return found
        count, iou = math.prod(query.tiles), self.settled(query).iou
        return [
            grid_of(picture, query.tiles, self._input_size).merge(
                found[place * count : (place + 1) * count], iou, query.across_classes
            )
            for place, picture in enumerate(pictures)
        ]

    @abstractmethod
    def _detect(self, tiles: Sequence[Picture], query: Query) -> list[Detections]:
        """The query is settled."""


class AnchorEngine(Engine):
    """A TinySSD's, whose boxes can be made for several models at once."""

    def _detect(self, tiles: Sequence[Picture], query: Query) -> list[Detections]:
        return [found for batch in self.begin(tiles, query)() for found in finish([batch], query)]

    @abstractmethod
    def begin(self, pictures: Sequence[Picture], query: Query) -> Callable[[], list[Sifted]]:
        """Starts the network, in one batch or more. The call that is returned waits for it.

        Other models can begin meanwhile. `finish` is left to the caller.
        """


def prepare_device(device: Device) -> str:
    """Imports what the device needs, and names it. Raises TinywatchError if it cannot be used."""
    if device == "cuda":
        from tinywatch.model.cuda_engine import check_gpu

        return check_gpu()
    import_module("tinywatch.model.cpu_engine")
    return "cpu"


def load_engine(model: AnyModel, device: Device = "cpu") -> Engine:
    """Imports only what it needs. Raises TinywatchError if the model or the device fails."""
    if isinstance(model, Foreign):
        return _adapter(model, device)
    if device == "cuda":
        from tinywatch.model.cuda_engine import CudaEngine

        return CudaEngine(model)
    from tinywatch.model.cpu_engine import CpuEngine

    return CpuEngine(model)


def _adapter(model: Foreign, device: Device) -> Engine:
    if model.library == "transformers":
        from tinywatch.model.adapters.transformer import TransformerEngine

        return TransformerEngine(model, device)
    if model.library == "torchvision":
        from tinywatch.model.adapters.vision import VisionEngine

        return VisionEngine(model, device)
    from tinywatch.model.adapters.yolo import YoloEngine

    return YoloEngine(model, device)
