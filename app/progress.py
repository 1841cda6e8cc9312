"""Progress on stderr: a bar on a terminal, and elsewhere a line now and then."""

import sys
import time
from contextlib import ExitStack, redirect_stdout
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

BAR_EVERY_S = 0.25
LINE_EVERY_S = 10.0


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")


class Meter:
    """While it is open, whatever is printed goes to stderr."""

    def __init__(self, title: str, *, bar_allowed: bool = True) -> None:
        self._title = title
        self._open = ExitStack()
        self._first: tuple[float, float] | None = None
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._bar = Progress(
            TextColumn(title),
            BarColumn(bar_width=24),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            disable=not (bar_allowed and sys.stderr.isatty()),
        )
        self._task = self._bar.add_task("starting", total=None)
        self._every_s = LINE_EVERY_S if self._bar.disable else BAR_EVERY_S
        self._due_s = 0.0

    def __enter__(self) -> Self:
        # Ray prints its own notices, such as a worker's death, to stdout.
        self._open.enter_context(redirect_stdout(sys.stderr))
        if not self._bar.disable:
            self._open.enter_context(self._bar)
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_s

    def say(self, line: str) -> None:
        self._console.print(line, soft_wrap=True)

    def start_from(self, done: float) -> None:
        """Marks the moment and the share from which the time left is worked out."""
        self._first = time.monotonic(), done

    def left_s(self, done: float) -> float | None:
        if not (self._first and self._first[1] < done < 1):
            return None
        first_s, first_done = self._first
        return (time.monotonic() - first_s) * (1 - done) / (done - first_done)

    def update(self, done: float | None, detail: str) -> None:
        now_s = time.monotonic()
        self._due_s = now_s + self._every_s
        parts = [detail] if done is None else [f"{done:.0%}", detail]
        if done is not None and (left_s := self.left_s(done)):
            parts.append(f"{clock(left_s)} left")
        if self._bar.disable:
            self.say(f"{self._title}: {', '.join(parts)}")
        else:
            total = None if done is None else 1
            self._bar.update(self._task, description=", ".join(parts), total=total, completed=done)
            self._bar.refresh()
