"""Getting an event's picture, which comes after the event, and may never come."""

from tinywatch.model.errors import UsageError
from tinywatch.pipeline.evidence.link import EvidenceError, NoArchiveError, fetch
from tinywatch.pipeline.store import Store

WAIT_S = 10.0


class NotYetError(Exception):
    """Ask again in a moment."""


class Snapshots:
    def __init__(self, store: Store, max_age_s: float) -> None:
        self._store = store
        self._wait_s = min(WAIT_S, max_age_s / 2)
        self._no_archive_since_s: float | None = None

    def get(self, name: str, stored_s: float, now_s: float) -> bytes | None:
        """None if the event has to go without. Raises NotYetError and StoreError.

        The wait counts from the event, so a backlog does not wait. An archive that is not there,
        as just after a start, is waited for once.
        """
        absent_s, self._no_archive_since_s = self._no_archive_since_s, None
        try:
            return fetch(self._store, name)
        except NoArchiveError:
            since_s = self._no_archive_since_s = now_s if absent_s is None else absent_s
        except EvidenceError:
            since_s = stored_s
        except UsageError:  # it is no snapshot's name
            return None
        if now_s - since_s < self._wait_s:
            raise NotYetError
        return None
