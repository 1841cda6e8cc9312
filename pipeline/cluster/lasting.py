"""Telling a state that lasts from one that comes and goes."""


class Lasting:
    def __init__(self, least_s: float) -> None:
        self._least_s = least_s
        self._since_s: float | None = None

    def holds(self, now_s: float, is_so: bool) -> bool:
        """Whether it has been so at every call, for long enough."""
        if not is_so or self._since_s is None:
            self._since_s = now_s if is_so else None
        return self._since_s is not None and now_s - self._since_s >= self._least_s
