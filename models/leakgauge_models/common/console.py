"""Messages and progress, on standard error.

Work that can take over a few seconds runs in a `progress_bar` if it can count its steps, and else
in a `stage`. A terminal shows a bar. Elsewhere, as in a log, there is a line at the start and then
one every few seconds. A thread writes those, so one long step is not silent either.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from leakgauge_models.common.escaping import printable

Advance = Callable[[float], None]  # is told how many more steps are done
SECONDS_BETWEEN_LINES = 8.0
# Silence is measured from the last line of any kind, since many short stages can add up.
_last_line_at = time.monotonic()


def say(message: str, shown: bool = True) -> None:
    global _last_line_at
    if shown:
        _last_line_at = time.monotonic()
        # One write, so that a line from another thread cannot land inside this one.
        print(f"{printable(message)}\n", end="", file=sys.stderr, flush=True)


@contextmanager
def progress_bar(title: str, total: float, shown: bool) -> Iterator[Advance]:
    """Shows the progress of work that has `total` steps."""
    work = _Work(title, total)
    with _showing(work, shown, announced=True):
        yield work.advance


@contextmanager
def stage(title: str, shown: bool, announced: bool = True) -> Iterator[None]:
    """Shows that work with no count is going on.

    Work that is usually over at once need not be `announced`. A log then names it only if it lasts.
    """
    with _showing(_Work(title, None), shown, announced):
        yield


@dataclass(eq=False)
class _Work:
    title: str
    total: float | None
    done: float = 0
    started: float = field(default_factory=time.monotonic)
    # The pace is measured from the end of the first step, which also paid for starting up.
    first_steps: float = 0
    first_ended: float = 0

    def advance(self, steps: float) -> None:
        if not self.first_steps:
            self.first_ended = time.monotonic()
            self.first_steps = steps
        self.done += steps

    @property
    def status(self) -> str:
        """Such as "40%, ETA 0:01:30", or else the time so far."""
        now = time.monotonic()
        elapsed = f"{timedelta(seconds=round(now - self.started))} so far"
        if not self.total:
            return elapsed
        share = f"{min(100, int(100 * self.done / self.total))}%"  # so 100% only once it is done
        if not self.first_steps < self.done < self.total:
            return f"{share}, {elapsed}"
        seconds_a_step = (now - self.first_ended) / (self.done - self.first_steps)
        return f"{share}, ETA {timedelta(seconds=round((self.total - self.done) * seconds_a_step))}"


class _UnderWay(threading.local):
    """The work that this thread is showing, outermost first."""

    def __init__(self) -> None:
        self.stack: list[_Work] = []


_under_way = _UnderWay()


@contextmanager
def _showing(work: _Work, shown: bool, announced: bool) -> Iterator[None]:
    """Shows work for a block. Work inside other work takes over that one's bar or lines."""
    if not shown:
        yield
        return
    stack = _under_way.stack
    stack.append(work)
    try:
        if len(stack) > 1:
            yield
        elif (console := Console(stderr=True)).is_interactive:
            with _bars(stack, console):
                yield
        else:
            say(f"{work.title}...", announced)
            with _lines(stack):
                yield
    finally:
        stack.remove(work)


def _bars(stack: list[_Work], console: Console) -> Live:
    def draw() -> Table:
        table = Table.grid(padding=(0, 1))
        for work in list(stack):
            bar = ProgressBar(work.total or None, work.done, width=30)
            table.add_row(Text(printable(work.title)), bar, work.status)
        return table

    return Live(get_renderable=draw, console=console, transient=True, redirect_stdout=False)


@contextmanager
def _lines(stack: list[_Work]) -> Iterator[None]:
    ended = threading.Event()

    def report() -> None:
        # A closed standard error is for the work itself to meet, not for this thread.
        with suppress(OSError, ValueError):
            while not ended.wait(SECONDS_BETWEEN_LINES / 8):
                if time.monotonic() - _last_line_at >= SECONDS_BETWEEN_LINES:
                    innermost = stack[-1]
                    say(f"{innermost.title}: {innermost.status}")

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        yield
    finally:
        ended.set()
        reporter.join()
