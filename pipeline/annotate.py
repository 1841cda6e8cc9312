"""A stream's frames with their boxes, labels and scores drawn in."""

import zlib
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tinywatch.model.arrays import Picture
from tinywatch.pipeline.encoder import Encoder
from tinywatch.pipeline.events import DetectionsEvent
from tinywatch.pipeline.frames import Frame, Scaler

COLOURS = ("#ffd60a", "#4cc9f0", "#ff70a6", "#80ed99", "#ff9f1c", "#c8b6ff", "#f1faee")
RECONNECT_PAUSE_S = 0.2


class Annotator:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._scaler = Scaler()
        self._encoder: Encoder | None = None
        self._origin_s = 0.0
        self._last_s = 0.0

    def add(self, frame: Frame, event: DetectionsEvent) -> None:
        if self._encoder is None:
            self._encoder = Encoder(self._path, frame.size)
            self._origin_s = frame.pts_s
        elif frame.pts_s - self._origin_s <= self._last_s:  # a new connection counts from 0
            self._origin_s = frame.pts_s - self._last_s - RECONNECT_PAUSE_S
        self._last_s = frame.pts_s - self._origin_s
        self._encoder.add(draw(self._scaler.picture(frame, frame.size), event), self._last_s)

    def close(self) -> None:
        encoder, self._encoder = self._encoder, None
        if encoder:
            encoder.close()


def draw(picture: Picture, event: DetectionsEvent) -> Picture:
    image = Image.fromarray(picture)
    pen = ImageDraw.Draw(image)
    text_px = max(10, min(image.size) // 45)
    for detection in reversed(event.detections):  # the best ends up on top
        colour = COLOURS[zlib.crc32(detection.label.encode()) % len(COLOURS)]
        pen.rectangle(detection.box, outline=colour, width=max(2, text_px // 6))
        tag = _tag(f"{detection.label} {detection.score:.2f}", colour, text_px)
        left, top = round(detection.box[0]), round(detection.box[1])
        image.paste(tag, (max(0, min(left, image.width - tag.width)), max(0, top - tag.height)))
    return np.asarray(image)


@lru_cache(1024)
def _tag(text: str, colour: str, text_px: int) -> Image.Image:
    font = _font(text_px)
    tag = Image.new("RGB", (round(font.getlength(text)) + 4, round(text_px * 1.25)), colour)
    ImageDraw.Draw(tag).text((2, 0), text, fill="black", font=font)
    return tag


@cache
def _font(text_px: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(text_px)
