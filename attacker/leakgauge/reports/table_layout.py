"""How a table is fitted to a page, whose width is not known when it is written.

Each table is given the width that it needs. Where it has less, the style sheet shows each row as a
group of labelled values, so that nothing scrolls sideways or is cut off. Widths are in em.
"""

import math
import re
from dataclasses import dataclass, replace
from typing import Literal

from leakgauge.reports.tables import Table
from leakgauge.reports.text_width import width_in_em

# A figure or a single word is unbroken. Words wrap at spaces, and long text also inside a word.
Kind = Literal["unbroken", "words", "long"]

_FIGURE = re.compile(r"[-+−±<>≤≥$€£]?\s?\d")
_WIDEST_FIGURE = 19
_WIDEST_WORD = 13
_WIDEST_WORDS = 16
# These two match engineer.css: the least width of long text, and the space between two columns.
_LONG_TEXT = 11
_GAP = 1.1
_NARROWEST_VALUE = 7.5
_STEP = 2  # widths are rounded up to this, so that tables share rules of style


@dataclass(frozen=True)
class Cell:
    text: str
    heading: str
    kind: Kind
    is_label: bool
    is_fault: bool


@dataclass(frozen=True)
class TableLayout:
    """A table's cells, the width that it needs, and the width of a value in a labelled row."""

    header: list[Cell]
    rows: list[list[Cell]]
    width: int
    value_width: int


def lay_out(table: Table) -> TableLayout:
    header = [
        replace(cell, kind=_kind_of_heading(cell.text)) for cell in _cells(table, table.header)
    ]
    rows = [_cells(table, row) for row in table.rows]
    width = 0.0
    for number, (heading, *cells) in enumerate(zip(header, *rows, strict=True)):
        widths = [_least_width(cell, bold=number == 0 or cell.is_fault) for cell in cells]
        width += max([_least_width(heading, bold=True), *widths]) + _GAP
    values = [
        _least_width(cell, bold=cell.is_fault)
        for row in rows
        for cell in row
        if not cell.is_label and cell.kind != "long"
    ]
    value_width = math.ceil(max([_NARROWEST_VALUE, *values]))
    return TableLayout(header, rows, _STEP * math.ceil(width / _STEP), value_width)


def _cells(table: Table, row: list[str]) -> list[Cell]:
    return [
        Cell(
            text=text,
            heading=" ".join(heading.split()),
            kind=_kind(text),
            is_label=number < table.labels,
            is_fault=table.fault is not None and text.endswith(table.fault),
        )
        for number, (heading, text) in enumerate(zip(table.header, row, strict=True))
    ]


def _kind(text: str) -> Kind:
    widest_line = _widest(text.splitlines())
    if _FIGURE.match(text) and widest_line <= _WIDEST_FIGURE:
        return "unbroken"
    if widest_line <= _WIDEST_WORDS and _widest(text.split()) <= _WIDEST_WORD:
        return "words" if " " in text else "unbroken"
    return "long"


def _kind_of_heading(text: str) -> Kind:
    """A heading may take many lines, so that it does not widen a column of figures."""
    return "words" if _widest(_words(text)) <= _WIDEST_WORD else "long"


def _words(text: str) -> list[str]:
    """Splits text where a browser may break it: at spaces, and after a hyphen between letters."""
    return re.split(r"\s+|(?<=[a-z]-)(?=[a-z])", text)


def _least_width(cell: Cell, bold: bool) -> float:
    if cell.kind == "unbroken":
        return _widest(cell.text.splitlines(), bold)
    if cell.kind == "words":
        return _widest(_words(cell.text), bold)
    return _LONG_TEXT


def _widest(parts: list[str], bold: bool = False) -> float:
    return max((width_in_em(part, bold) for part in parts), default=0)
