"""A stream's frames with their boxes, tracks and rules drawn in."""

import zlib
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tinywatch.model.arrays import Picture
from tinywatch.model.framing import WHOLE
from tinywatch.pipeline.encoder import Encoder
from tinywatch.pipeline.events import DetectionsEvent
from tinywatch.pipeline.frames import Frame, Scaler
from tinywatch.pipeline.stream import Settings
from tinywatch.pipeline.watch.rules import Point

COLOURS = ("#ffd60a", "#4cc9f0", "#ff70a6", "#80ed99", "#ff9f1c", "#c8b6ff", "#f1faee")
RULE_COLOUR = "#00f5d4"
RECONNECT_PAUSE_S = 0.2


class Annotator:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._scaler = Scaler()
        self._encoder: Encoder | None = None
        self._origin_s = 0.0
        self._last_s = 0.0

    def add(self, frame: Frame, event: DetectionsEvent, settings: Settings) -> None:
        if self._encoder is None:
            self._encoder = Encoder(self._path, frame.size)
            self._origin_s = frame.pts_s
        elif frame.pts_s - self._origin_s <= self._last_s:  # a new connection counts from 0
            self._origin_s = frame.pts_s - self._last_s - RECONNECT_PAUSE_S
        self._last_s = frame.pts_s - self._origin_s
        picture = self._scaler.picture(frame, frame.size)
        self._encoder.add(draw(picture, event, settings), self._last_s)

    def close(self) -> None:
        encoder, self._encoder = self._encoder, None
        if encoder:
            encoder.close()


def draw(picture: Picture, event: DetectionsEvent, settings: Settings) -> Picture:
    image = Image.fromarray(picture)
    pen = ImageDraw.Draw(image)
    text_px = max(10, min(image.size) // 45)
    for name, points in _outlines(settings):
        corners = [(x * image.width, y * image.height) for x, y in points]
        pen.line([*corners, corners[0]], RULE_COLOUR, max(2, text_px // 6))
        _paste(image, _tag(name, RULE_COLOUR, text_px), *corners[0])
    for detection in reversed(event.detections):  # the best ends up on top
        colour = COLOURS[zlib.crc32(detection.label.encode()) % len(COLOURS)]
        pen.rectangle(detection.box, outline=colour, width=max(2, text_px // 6))
        number = "" if detection.track is None else f" #{detection.track}"
        tag = _tag(f"{detection.label}{number} {detection.score:.2f}", colour, text_px)
        _paste(image, tag, *detection.box[:2])
    return np.asarray(image)


def _outlines(settings: Settings) -> Iterator[tuple[str, Sequence[Point]]]:
    rules, (left, top, right, bottom) = settings.rules, settings.framing.region
    yield from ((name, rule.points) for name, rule in rules.named.items())
    yield from ((f"mask {name}", points) for name, points in (rules.masks or {}).items())
    if settings.framing.region != WHOLE:
        yield "region", [(left, top), (right, top), (right, bottom), (left, bottom)]


def _paste(image: Image.Image, tag: Image.Image, left: float, bottom: float) -> None:
    x, y = min(round(left), image.width - tag.width), round(bottom) - tag.height
    image.paste(tag, (max(0, x), max(0, y)))


@lru_cache(1024)
def _tag(text: str, colour: str, text_px: int) -> Image.Image:
    font = _font(text_px)
    tag = Image.new("RGB", (round(font.getlength(text)) + 4, round(text_px * 1.25)), colour)
    ImageDraw.Draw(tag).text((2, 0), text, fill="black", font=font)
    return tag


@cache
def _font(text_px: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(text_px)
