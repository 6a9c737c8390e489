"""A table of text, for the terminal and the page alike, and how its figures are written."""

import io
from collections.abc import Callable
from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from leakgauge.common.quantities import rounded_down, rounded_up
from leakgauge.evaluation.intervals import Measured
from leakgauge.results.undetected import FoundUndetected
from leakgauge_models.common import printable

ABSENT = "–"


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1  # how many leading columns name a row
    fault: str | None = None  # a cell that ends with this word stands out on the page, in red

    def as_text(self) -> str:
        """Lays it out for a terminal, unwrapped: a figure split over lines is easily misread."""
        table = RichTable(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1)
        )
        for number, name in enumerate(self.header):
            table.add_column(Text(name), justify="left" if number < self.labels else "right")
        for row in self.rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        buffer = io.StringIO()
        Console(file=buffer, width=2000, color_system=None).print(table)
        return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def count(number: float) -> str:
    return f"{number:,}"


def with_interval(form: str) -> Callable[[Measured], str]:
    """Makes a function that writes a figure and its interval in a format such as ".1%"."""

    def show(measured: Measured) -> str:
        if measured.value is None:
            return "undefined"
        if measured.low is None or measured.high is None:
            return format(measured.value, form)
        low, high = rounded_down(measured.low, form), rounded_up(measured.high, form)
        return f"{measured.value:{form}} ({low.rstrip('%')}–{high.rstrip('%')})"

    return show


def undetected_header(event: str) -> list[str]:
    """The headings over `undetected_cells`. The event is "alarm" or "block"."""
    return [f"Identified\nbefore {event}", "Wrongly\nflagged", "Queries"]


def undetected_cells(found: FoundUndetected | None, event: str) -> list[str]:
    if found is None:
        return [ABSENT, ABSENT, ABSENT]
    queries = f"{found.queries:,.0f}"
    if not found.stopped:
        queries += f", no {event}"
    return [f"{found.identified:,.0f}", f"{found.false_accusations:,.0f}", queries]
