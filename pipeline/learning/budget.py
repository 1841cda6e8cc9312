"""The policy of the one budget that audits, fall-back and training share, in detectors."""

import math
from collections import Counter
from collections.abc import Mapping

from tinywatch.pipeline.learning.records import Allowance, Budget, Phase

MOST_BUSY = 0.85
LEAST_SHARE = 0.1  # of a cluster that has no room, so that it can still learn its way out
AUDIT_SHARE = 0.15
TRAINING_SHARE = 0.6
BURST_S = 5.0


def total_of(detectors: int, busy: float) -> float:
    """What the streams leave of the detectors. On CPUs, `busy` counts their decoding too."""
    return max(LEAST_SHARE * detectors, MOST_BUSY * detectors - busy)


def most_rounds(total: float) -> int:
    return max(1, int(TRAINING_SHARE * total))


def round_share(total: float) -> float:
    """Of a core. A round that gets less than a whole one pauses between its steps."""
    return min(1.0, TRAINING_SHARE * total)


def divide(
    total: float, training: float, phases: Mapping[str, tuple[str, Phase]], improving: set[str]
) -> tuple[Budget, dict[str, Allowance]]:
    """`phases` has each stream's worker too. However many streams are in need, the sum holds."""
    healthy = Counter(worker for worker, phase in phases.values() if phase == "auditing")
    needy = Counter(worker for worker, phase in phases.values() if phase != "auditing")
    # A round keeps its share when the budget shrinks, but cameras must not lose the teacher.
    left = max((1 - TRAINING_SHARE) * total, total - training)
    audits = min(left, AUDIT_SHARE * total) if healthy else 0.0
    learners = left - audits if needy else 0.0
    allowances = {
        worker: Allowance(
            learners=learners * needy[worker] / max(1, needy.total()),
            audits=audits * healthy[worker] / max(1, healthy.total()),
            improving=frozenset(name for name in improving if phases.get(name, "-")[0] == worker),
        )
        for worker in healthy | needy
    }
    shares = {"total": total, "learners": learners, "audits": audits, "training": training}
    return Budget(**{name: round(share, 2) for name, share in shares.items()}), allowances


class Purse:
    """Teacher time that a worker has earned at its `rate`, and not yet spent."""

    def __init__(self) -> None:
        self.rate = 0.0
        self.calls = 0
        """Those under way."""
        self._credit_s = 0.0
        self._cost_s = 0.0
        self._earned_s: float | None = None

    def can_pay(self, now_s: float) -> bool:
        passed_s = 0 if self._earned_s is None else now_s - self._earned_s
        self._earned_s = now_s
        most_s = max(BURST_S * self.rate, 2 * self._cost_s)
        self._credit_s = min(most_s, self._credit_s + passed_s * self.rate)
        return self._credit_s > 0 and self.calls < math.ceil(self.rate)

    def begin(self) -> float:
        """Pays what the last call cost, and returns that for `end`."""
        self.calls += 1
        self._credit_s -= self._cost_s
        return self._cost_s

    def end(self, paid_s: float, cost_s: float) -> None:
        self.calls -= 1
        self._credit_s += paid_s - cost_s
        self._cost_s = cost_s
