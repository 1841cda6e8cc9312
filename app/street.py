"""A drawn street with people and cars, and its exact labels: footage that needs no download."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageDraw

from tinywatch.model.arrays import Picture
from tinywatch.model.layout import Size
from tinywatch.pipeline.encoder import Encoder

Colour: TypeAlias = tuple[int, int, int]
Box: TypeAlias = tuple[float, float, float, float]

SIZE = Size(640, 360)
CLASSES = ("person", "car")
PERSON, CAR = 1, 2
LANES = ((PERSON, 168, 3), (CAR, 228, 1), (CAR, 276, 1), (PERSON, 345, 3))  # kind, ground, how many
SKINS = ((241, 194, 160), (198, 134, 96), (120, 80, 55))
MARGIN_PX = 90


@dataclass
class Mover:
    number: int
    kind: int
    x: float
    ground: float
    height: float
    speed: float
    """Pixels a second, to the right."""
    colours: tuple[Colour, Colour, Colour]

    @property
    def box(self) -> Box:
        half = self.height * (0.2 if self.kind == PERSON else 1.2)
        return self.x - half, self.ground - self.height, self.x + half, self.ground


def write_street(video: Path, seed: int, frames: int, fps: float = 25) -> Path:
    """Writes the video and, beside it, its labels in MOT format, whose path is returned."""
    encoder = Encoder(video, SIZE)
    rows = []
    for index, (picture, movers) in zip(range(frames), _scenes(seed, fps), strict=False):
        encoder.add(picture, index / fps)
        for mover in movers:
            left, top, right, bottom = mover.box
            visible = (min(right, SIZE.width) - max(left, 0)) / (right - left)
            if visible > 0:
                place = f"{left:.1f},{top:.1f},{right - left:.1f},{bottom - top:.1f}"
                flag = int(visible >= 0.5)
                rows.append(
                    f"{index + 1},{mover.number},{place},{flag},{mover.kind},{visible:.2f}\n"
                )
    encoder.close()
    labels = video.with_suffix(".gt.txt")
    labels.write_text("".join(rows))
    return labels


def _scenes(seed: int, fps: float) -> Iterator[tuple[Picture, list[Mover]]]:
    chance = random.Random(seed)
    backdrop = _backdrop()
    places = [(kind, ground) for kind, ground, count in LANES for _ in range(count)]
    movers = [_mover(chance, number, *place) for number, place in enumerate(places, 1)]
    for mover in movers:
        mover.x = chance.uniform(0, SIZE.width)
    while True:
        image = backdrop.copy()
        pen = ImageDraw.Draw(image)
        for mover in sorted(movers, key=lambda mover: mover.ground):
            (_draw_person if mover.kind == PERSON else _draw_car)(pen, mover)
        yield np.asarray(image), movers
        for slot, mover in enumerate(movers):
            mover.x += mover.speed / fps
            if not -MARGIN_PX <= mover.x <= SIZE.width + MARGIN_PX:
                movers[slot] = _mover(chance, mover.number + len(movers), *places[slot])


def _mover(chance: random.Random, number: int, kind: int, ground: float) -> Mover:
    def colour() -> Colour:
        return chance.randint(10, 245), chance.randint(10, 245), chance.randint(10, 245)

    if kind == PERSON:
        ground += chance.uniform(-10, 10)
        height = (30 + ground / 7) * chance.uniform(0.85, 1.15)
        speed = chance.uniform(30, 70) * chance.choice((-1, 1))
    else:
        height = ground / 6 * chance.uniform(0.9, 1.15)
        speed = chance.uniform(90, 190) * (1 if ground > 250 else -1)
    x = -MARGIN_PX if speed > 0 else SIZE.width + MARGIN_PX
    return Mover(number, kind, x, ground, height, speed, (colour(), colour(), chance.choice(SKINS)))


def _draw_person(pen: ImageDraw.ImageDraw, person: Mover) -> None:
    shirt, trousers, skin = person.colours
    x, top, unit = person.x, person.ground - person.height, person.height / 20
    swing = math.sin(x / unit / 3) * 3 * unit
    for side in (swing, -swing):
        pen.line((x, top + 11 * unit, x + side, person.ground), trousers, round(2 * unit))
        pen.line((x, top + 5 * unit, x - side, top + 12 * unit), skin, round(1.3 * unit))
    pen.rounded_rectangle(
        (x - 2.4 * unit, top + 4 * unit, x + 2.4 * unit, top + 12 * unit), 4, shirt
    )
    pen.circle((x, top + 2 * unit), 2 * unit, skin)


def _draw_car(pen: ImageDraw.ImageDraw, car: Mover) -> None:
    left, top, right, bottom = car.box
    x, unit = car.x, car.height / 10
    for half, inset, colour in ((8, 0, car.colours[0]), (6.6, 0.8, (190, 220, 235))):
        foot, roof = half * unit, (half - 3) * unit
        y_roof, y_foot = top + inset * unit, top + 4 * unit
        pen.polygon(
            (x - foot, y_foot, x - roof, y_roof, x + roof, y_roof, x + foot, y_foot), colour
        )
    pen.rounded_rectangle((left, top + 4 * unit, right, bottom - 1.5 * unit), 6, car.colours[0])
    for axle in (x - 7 * unit, x + 7 * unit):
        pen.circle((axle, bottom - 2 * unit), 2 * unit, (25, 25, 25))
        pen.circle((axle, bottom - 2 * unit), unit, (170, 170, 170))


def _backdrop() -> Image.Image:
    chance = random.Random(0)
    width, height = SIZE
    image = Image.new("RGB", SIZE, (170, 205, 235))
    pen = ImageDraw.Draw(image)
    for left in range(0, width, 80):
        top = chance.randint(10, 60)
        wall = chance.randint(140, 210), chance.randint(110, 170), chance.randint(100, 150)
        pen.rectangle((left, top, left + 78, 150), wall)
        for y in range(top + 10, 125, 28):
            for x in range(left + 9, left + 70, 23):
                pen.rectangle((x, y, x + 13, y + 17), (70, 90, 115))
    pen.rectangle((0, 148, width, height), (185, 182, 175))
    pen.rectangle((0, 186, width, 290), (85, 87, 92))
    for x in range(10, width, 70):
        pen.rectangle((x, 236, x + 36, 239), (235, 235, 225))
    for x in (70, 330, 560):
        pen.rectangle((x - 3, 118, x + 3, 156), (95, 70, 45))
        pen.circle((x, 104), 22, (70, 125, 65))
    return image
