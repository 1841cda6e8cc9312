"""The policy that finds the stream which crashes its worker, by running suspects apart."""

from collections.abc import Collection
from typing import NamedTuple

FORGIVEN_AFTER_S = 30 * 60.0
GROUPS = 4
GUILTY_AFTER = 3  # crashes in a worker of its own, where they harm no other


class Verdict(NamedTuple):
    culprit: str | None
    groups: list[list[str]]
    """Each is to run in a trial worker of its own. The other streams go anywhere."""


class _Record(NamedTuple):
    crashed_s: float
    times_alone: int


class Suspects:
    """One crash may have any cause. Streams that were in two are split up, again at each crash."""

    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}

    def blame(self, now_s: float, jobs: Collection[str], *, on_trial: bool) -> Verdict:
        """`jobs` stand for the streams of the worker that crashed."""
        known = self._records.items()
        records = {job: one for job, one in known if now_s - one.crashed_s < FORGIVEN_AFTER_S}
        again = sorted(job for job in jobs if on_trial or job in records)
        self._records = records
        for job in jobs:
            before = records[job].times_alone if job in records else 0
            records[job] = _Record(now_s, before + (on_trial and len(jobs) == 1))
            if records[job].times_alone >= GUILTY_AFTER:
                del records[job]
                return Verdict(job, [])
        return Verdict(None, [again[start::GROUPS] for start in range(min(GROUPS, len(again)))])
