"""Where a point lies towards a zone or a line."""

from collections.abc import Sequence
from itertools import pairwise
from math import dist

from tinywatch.pipeline.watch.rules import Point


class Outline:
    """A polygon. Where it crosses itself, the parts that are covered twice lie outside."""

    def __init__(self, points: Sequence[Point]) -> None:
        xs, ys = zip(*points, strict=True)
        self.bounds: tuple[float, float, float, float] = min(xs), min(ys), max(xs), max(ys)
        self._edges = [Segment(*ends) for ends in pairwise([*points, points[0]]) if dist(*ends)]
        self._slopes = [
            (ax, ay, by, (bx - ax) / (by - ay))
            for (ax, ay), (bx, by) in pairwise([*points, points[0]])
            if ay != by
        ]

    def contains(self, x: float, y: float) -> bool:
        inside = False
        for ax, ay, by, slope in self._slopes:
            if (ay > y) != (by > y) and x < ax + (y - ay) * slope:
                inside = not inside
        return inside

    def distance(self, x: float, y: float) -> float:
        """To its nearest edge."""
        return min(edge.distance(x, y) for edge in self._edges)


class Segment:
    def __init__(self, first: Point, second: Point) -> None:
        self.length = dist(first, second)
        self._first = x, y = first
        self._along = dx, dy = (second[0] - x) / self.length, (second[1] - y) / self.length
        self.normal = -dy, dx, dy * x - dx * y
        """(a, b, c), where a·x + b·y + c is how far a point lies to its right on the screen."""

    def offset(self, x: float, y: float) -> float:
        return self.normal[0] * x + self.normal[1] * y + self.normal[2]

    def distance(self, x: float, y: float) -> float:
        along = self._progress(x, y)
        return dist((0, 0), (along - min(max(along, 0), self.length), self.offset(x, y)))

    def is_passed(self, start: Point, end: Point) -> bool:
        """Whether a move from one side to the other goes between its two points."""
        before, after = self.offset(*start), self.offset(*end)
        share = before / (before - after) if before != after else 0.0
        first, last = self._progress(*start), self._progress(*end)
        return 0 <= first + share * (last - first) <= self.length

    def _progress(self, x: float, y: float) -> float:
        return (x - self._first[0]) * self._along[0] + (y - self._first[1]) * self._along[1]
