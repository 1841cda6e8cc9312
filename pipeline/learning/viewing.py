"""Gathered frames, as a model that serves would get them."""

from collections.abc import Iterator, Sequence

import av

from tinywatch.model.arrays import Picture
from tinywatch.model.layout import Size
from tinywatch.model.learning.lesson import decode_jpeg
from tinywatch.model.saved import AnyModel
from tinywatch.pipeline.frames import Frame, Orientation, Scaler


def scaled(jpegs: Sequence[bytes], size: Size) -> Iterator[Picture]:
    """By the scaler that serves, whose pictures differ a little from Pillow's."""
    scaler = Scaler()
    for jpeg in jpegs:
        raw = av.VideoFrame.from_ndarray(decode_jpeg(jpeg), "rgb24")
        yield scaler.picture(Frame(raw, Orientation(), 0, 0), size)


def canvases(jpegs: Sequence[bytes], model: AnyModel) -> Iterator[Picture]:
    """Views of a region, at the size for the model's tiles."""
    if not model.input_size:
        return map(decode_jpeg, jpegs)
    return scaled(jpegs, model.framing.canvas_of(model.input_size))
