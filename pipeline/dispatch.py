"""Which detector gets a worker's next chunk, and sending it again when that one fails."""

import math
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple, Protocol, TypeAlias

from tinywatch.model.errors import TinywatchError
from tinywatch.pipeline.detector import IN_USE_S, Answer, Request

CHUNKS_PER_DETECTOR = 2  # one at work and one on its way, so that it never idles
LONG_CHUNK_S = 1.0  # behind one of these, a second would only grow stale
POLL_S = 0.25
FIRST_ANSWER_S = 30.0  # it may have to start, and load a model
HUNG_AFTER_S = 5.0
RESEND_FOR_S = 45.0
REST_AFTER_FAILURE_S = 0.5
LEFT_ALONE_S = 5.0
ANSWERING_S = 0.1
RECHECK_S = 0.05
WAIT_HALF_LIFE_S = 2.0

Team: TypeAlias = Mapping[str, bool]
"""A worker's detectors by name, each with whether it is on the worker's node."""


class Patience(NamedTuple):
    first_answer_s: float
    hung_after_s: float


SLOW = Patience(1200.0, 120.0)  # it may have to download its model, and it waits for idle time


class DetectorAwayError(TinywatchError):
    """It is dead, hung, broken or out of reach. Another, or a later try, may answer."""


class Line(Protocol):
    def call(self, chunk: list[Request], keep_waiting: Callable[[], bool]) -> Answer:
        """Asks `keep_waiting` every POLL_S. Raises DetectorAwayError."""


@dataclass(eq=False)
class Route:
    """What a worker knows of one detector."""

    near: bool
    in_flight: int = 0
    models: dict[str, float] = field(default_factory=dict)
    """When it last ran each for us."""
    busy_s: float = 0.0
    wait_s: float = 0.0
    """Of its last chunk: the work, and the time on the way and behind other chunks."""
    answered_s: float = -math.inf
    rests_until_s: float = -math.inf
    """After a failure."""

    def is_free(self, now_s: float, *, as_spare: bool) -> bool:
        """A spare with work enough of its own is left alone, as we would only add traffic."""
        if as_spare and self.wait_s > self.busy_s and now_s - self.answered_s < LEFT_ALONE_S:
            return False
        most = 1 if as_spare or self.busy_s > LONG_CHUNK_S else CHUNKS_PER_DETECTOR
        return self.in_flight < most and now_s >= self.rests_until_s

    def is_answering(self, now_s: float) -> bool:
        return now_s - self.answered_s < 2 * self.busy_s + ANSWERING_S

    def lacks(self, digests: Iterable[str], now_s: float) -> bool:
        return any(now_s - self.models.get(one, -math.inf) > IN_USE_S for one in digests)

    def delay_s(self, now_s: float) -> float:
        """An old wait counts for less, or a detector that was once slow would stay unused."""
        fading = math.exp2((self.answered_s - now_s) / WAIT_HALF_LIFE_S)
        return self.in_flight * self.busy_s + self.wait_s * fading

    def answered(self, digests: Iterable[str], busy_s: float, took_s: float, now_s: float) -> None:
        self.models = {one: at_s for one, at_s in self.models.items() if now_s - at_s < IN_USE_S}
        self.models.update(dict.fromkeys(digests, now_s))
        self.busy_s, self.wait_s, self.answered_s = busy_s, max(0, took_s - busy_s), now_s


def choose(routes: Mapping[str, Route], digests: Collection[str], now_s: float) -> str | None:
    """Of those with room: on our node, then with the models loaded, then the least busy."""

    def rank(name: str) -> tuple[bool, bool, float, int]:
        route = routes[name]
        return not route.near, route.lacks(digests, now_s), route.delay_s(now_s), route.in_flight

    at_home = any(one.near and one.is_answering(now_s) for one in routes.values())
    free = (
        name
        for name, one in routes.items()
        if one.is_free(now_s, as_spare=at_home and not one.near)
    )
    return min(free, key=rank, default=None)


class Dispatcher:
    """Any thread may call any method."""

    def __init__(self, connect: Callable[[str], Line], patience: Patience | None = None) -> None:
        self._connect = connect
        self._patience = patience or Patience(FIRST_ANSWER_S, HUNG_AFTER_S)
        self._changed = threading.Condition()
        self._routes: dict[str, Route] = {}
        self._lines: dict[str, Line] = {}
        self._resending = 0

    def set_team(self, team: Team) -> None:
        with self._changed:
            self._lines = {name: self._lines.get(name) or self._connect(name) for name in team}
            self._routes = {name: self._routes.get(name) or Route(team[name]) for name in team}
            self._changed.notify_all()

    def await_room(self) -> None:
        """Frames are better off in their queues, where a camera's newest replaces its oldest."""
        with self._changed:
            while self._resending or not choose(self._routes, (), time.monotonic()):
                self._changed.wait(RECHECK_S)

    def reserve(self, chunk: list[Request]) -> Callable[[], Answer]:
        """Takes a detector's place. The call that is returned must be made, and may take long.

        It raises TinywatchError if the chunk keeps failing. Without a detector, it waits for one.
        """
        digests = {request.model_digest for request in chunk}
        first = self._take(digests)

        def send() -> Answer:
            taken, failing_s = first, 0.0
            while True:
                sent_s = time.monotonic()
                try:
                    return self._call(*taken, chunk, digests)
                except DetectorAwayError:
                    failing_s += time.monotonic() - sent_s + REST_AFTER_FAILURE_S
                    if failing_s > RESEND_FOR_S:
                        raise
                taken = self._take(digests, again=True)

        return send

    def _take(self, digests: Collection[str], *, again: bool = False) -> tuple[Route, Line]:
        with self._changed:
            self._resending += again  # later frames of its streams wait for it, so it goes first
            while not (name := choose(self._routes, digests, time.monotonic())):
                self._changed.wait(RECHECK_S)
            self._resending -= again
            self._routes[name].in_flight += 1
            return self._routes[name], self._lines[name]

    def _call(self, route: Route, line: Line, chunk: list[Request], digests: set[str]) -> Answer:
        sent_s, polls = time.monotonic(), count(1)
        first_s, later_s = self._patience.first_answer_s, self._patience.hung_after_s
        later_s *= max(math.prod(request.query.tiles) for request in chunk) if chunk else 1
        patience_s = first_s if route.lacks(digests, sent_s) else later_s
        patience_s = max(patience_s, 10 * (route.busy_s + route.wait_s))
        answer = None
        try:
            # By polls and not by the clock, so that a freeze of our own blames no detector.
            answer = line.call(
                chunk, lambda: next(polls) * POLL_S < patience_s and route in self._routes.values()
            )
            return answer
        finally:
            with self._changed:
                now_s = time.monotonic()
                if answer:
                    loaded = digests - answer.failures.keys()
                    route.answered(loaded, answer.busy_s, now_s - sent_s, now_s)
                else:
                    route.models, route.rests_until_s = {}, now_s + REST_AFTER_FAILURE_S
                route.in_flight -= 1
                self._changed.notify_all()
