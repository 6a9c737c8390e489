"""Messages and progress bars, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from leakgauge_models.common.escaping import printable

Advance = Callable[[float], None]


def say(message: str, shown: bool = True) -> None:
    if shown:
        print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def progress_bar(title: str, total: float, shown: bool) -> Iterator[Advance]:
    """Shows progress: a bar with an ETA on a terminal, and elsewhere a line every 15 seconds."""
    console = Console(stderr=True)
    drawn = shown and console.is_terminal
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    eta_column = TextColumn("ETA {task.fields[eta]}")
    bar = Progress(*columns, eta_column, console=console, transient=True)
    task = bar.add_task(title, total=total, eta="unknown")
    done = first_step = began = next_line = 0.0

    def advance(amount: float) -> None:
        nonlocal done, first_step, began, next_line
        done, now = done + amount, time.monotonic()
        # Timed from the first step, which also paid for starting up.
        if not first_step:
            first_step, began, next_line = amount, now, now + 3
        if now - began < 1 or done == first_step:
            return
        eta = timedelta(seconds=round((total - done) * (now - began) / (done - first_step)))
        bar.update(task, completed=done, eta=eta)
        if shown and not drawn and now > next_line:
            next_line = now + 15
            say(f"{title}: {done / total:.0%}, ETA {eta}")

    with bar if drawn else nullcontext():
        yield advance
