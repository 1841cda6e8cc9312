"""The thread that takes a worker's questions to the teacher, within the budget."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from tinywatch.model.decoding import Detections
from tinywatch.model.errors import TinywatchError
from tinywatch.model.learning.lesson import teaching_query
from tinywatch.pipeline.detector import Answer, Request
from tinywatch.pipeline.dispatch import Dispatcher
from tinywatch.pipeline.learning.apprentice import Apprentice, Asked
from tinywatch.pipeline.learning.budget import Purse
from tinywatch.pipeline.learning.records import Allowance
from tinywatch.pipeline.queues import Queues
from tinywatch.pipeline.store import Store
from tinywatch.pipeline.stream import Shot, Stream

POLL_S = 0.05
FAILURE_COST_S = 10.0  # so that a teacher that cannot load is not asked without pause


class Tutor:
    def __init__(self, store: Store, queues: Queues, dispatcher: Dispatcher) -> None:
        self._store = store
        self._queues = queues
        self._dispatcher = dispatcher
        self.apprentices: dict[Stream, Apprentice] = {}
        """Replaced as a whole, so any thread may read it."""
        self.engines: frozenset[str] = frozenset()
        self._learners, self._audits = Purse(), Purse()
        self._lock = threading.Lock()
        self._needed = threading.Event()

    def update(self, allowance: Allowance | None, marks: Mapping[str, str]) -> None:
        """Call it about once a second. Without an allowance, the last one holds."""
        streams = [one for one in self._queues.streams() if one.settings.teacher]
        self.apprentices = {
            one: self.apprentices.get(one) or Apprentice(one, self._store, self._queues)
            for one in streams
        }
        if allowance:
            self._learners.rate, self._audits.rate = allowance.learners, allowance.audits
        for stream, apprentice in self.apprentices.items():
            if allowance:
                apprentice.attention.improving = stream.claim.stream in allowance.improving
            with suppress(TinywatchError):  # the next update tries again
                apprentice.catch_up(marks.get(stream.claim.stream, ""))
        (self._needed.set if streams else self._needed.clear)()

    def see(self, stream: Stream, shot: Shot, found: Detections | None = None) -> None:
        if apprentice := self.apprentices.get(stream):
            apprentice.see(shot, found)

    def trouble(self, stream: Stream) -> str | None:
        apprentice = self.apprentices.get(stream)
        return (apprentice.failure or apprentice.attention.trouble) if apprentice else None

    def run(self) -> None:
        while self._needed.wait():
            self._dispatcher.await_room()
            if chosen := self._choose(time.monotonic()):
                self._ask(*chosen)
            else:
                time.sleep(POLL_S)

    def _choose(self, now_s: float) -> tuple[Apprentice, Purse] | None:
        with self._lock:
            able = [purse for purse in (self._learners, self._audits) if purse.can_pay(now_s)]
        for purse in able:
            own = (one for one in self.apprentices.values() if self._purse_of(one) is purse)
            urgencies = {one: self._urgency(one, now_s) for one in own if not one.asking}
            if any(urgencies.values()):
                return max(urgencies, key=urgencies.__getitem__), purse
        return None

    def _purse_of(self, apprentice: Apprentice) -> Purse:
        """The budget follows a stream's need within seconds. Until then, it draws on the other."""
        needy = apprentice.attention.phase != "auditing"
        own, other = (self._learners, self._audits)[:: 1 if needy else -1]
        return own if own.rate else other

    @staticmethod
    def _urgency(apprentice: Apprentice, now_s: float) -> float:
        with apprentice.lock:
            return apprentice.attention.urgency(now_s)

    def _ask(self, apprentice: Apprentice, purse: Purse) -> None:
        with apprentice.lock:
            if not apprentice.attention.urgency(now_s := time.monotonic()):
                return
            question = apprentice.attention.ask(now_s)
        settings = question.frame[0].settings
        teacher = settings.teacher
        assert teacher
        with suppress(TinywatchError):  # a picture that cannot be scaled fails in its reader too
            picture = apprentice.picture_for_teacher(question)
            query = teaching_query(teacher.min_scores, settings.framing.tiles)
            request = Request(teacher.model.digest, query, picture)
            apprentice.asking = True
            with self._lock:
                paid_s = purse.begin()
            arguments = apprentice, question, self._dispatcher.reserve([request]), purse, paid_s
            threading.Thread(target=self._await, args=arguments, daemon=True).start()

    def _await(
        self,
        apprentice: Apprentice,
        question: Asked,
        send: Callable[[], Answer],
        purse: Purse,
        paid_s: float,
    ) -> None:
        cost_s = FAILURE_COST_S * purse.rate
        try:
            answer = send()
            for failure in (*answer.failures.values(), *answer.refused.values()):
                raise TinywatchError(failure.cause)
            cost_s, apprentice.failure = answer.busy_s, None
            self.engines |= answer.engines
            apprentice.take_answer(question, answer.found[0])
        except TinywatchError as error:
            apprentice.failure = f"its teacher fails: {error}"
        finally:
            with self._lock:
                purse.end(paid_s, cost_s)
            apprentice.asking = False
