"""Where a point lies towards a zone or a line."""

from collections.abc import Sequence
from itertools import pairwise
from math import dist, inf, sqrt

from tinywatch.pipeline.watch.rules import Point


class Outline:
    """A polygon. Where it crosses itself, the parts that are covered twice lie outside."""

    def __init__(self, points: Sequence[Point]) -> None:
        xs, ys = zip(*points, strict=True)
        self._bounds: tuple[float, float, float, float] = min(xs), min(ys), max(xs), max(ys)
        self._edges = [
            (ax, ay, by, bx - ax, by - ay, (bx - ax) ** 2 + (by - ay) ** 2 or inf)
            for (ax, ay), (bx, by) in pairwise([*points, points[0]])
        ]

    def depth(self, x: float, y: float, exact_within: float = inf) -> float:
        """How far the point is from the nearest edge: positive inside, and negative outside.

        Further out than `exact_within`, it may be further than it says.
        """
        left, top, right, bottom = self._bounds
        if (away := max(left - x, x - right, top - y, y - bottom)) > exact_within:
            return -away
        inside, least = False, inf
        for ax, ay, by, dx, dy, square in self._edges:
            off_x, off_y = x - ax, y - ay
            if (ay > y) != (by > y) and off_x < off_y * dx / dy:
                inside = not inside
            if (share := (off_x * dx + off_y * dy) / square) > 0:
                share = 1.0 if share > 1 else share
                off_x, off_y = off_x - share * dx, off_y - share * dy
            if (own := off_x * off_x + off_y * off_y) < least:
                least = own
        return sqrt(least) if inside else -sqrt(least)


class Segment:
    def __init__(self, first: Point, second: Point) -> None:
        self._length = dist(first, second)
        self._x, self._y = first
        self._dx, self._dy = ((b - a) / self._length for a, b in zip(first, second, strict=True))

    def offset(self, x: float, y: float) -> float:
        """How far the point lies to its right on the screen, were it endless."""
        return (y - self._y) * self._dx - (x - self._x) * self._dy

    def is_passed(self, start: Point, end: Point) -> bool:
        """Whether a move from one side to the other goes between its two points."""
        before, after = self.offset(*start), self.offset(*end)
        share = before / (before - after) if before != after else 0.0
        x, y = start[0] + share * (end[0] - start[0]), start[1] + share * (end[1] - start[1])
        return 0 <= (x - self._x) * self._dx + (y - self._y) * self._dy <= self._length
