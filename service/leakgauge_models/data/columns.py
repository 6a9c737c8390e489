"""Whether each of a sheet's columns holds numbers or text, and its values."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from leakgauge_models.arrays import Array
from leakgauge_models.data.numerals import decimal_marks, read_number
from leakgauge_models.data.sheets import Sheet
from leakgauge_models.data.table_options import TableOptions, plain, respelling
from leakgauge_models.errors import some_of
from leakgauge_models.labels import label_text

# Missing in a column of numbers. In a column of text, "NA" and "None" may well be answers.
MISSING_MARKS = {"", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none"}
# A column with this many distinct numbers, and few other cells, is numeric with a fault in it.
_MANY_NUMBERS, _MOSTLY = 10, 0.8


def typed_columns(
    sheet: Sheet, names: Sequence[str], text: Mapping[str, frozenset[str]], options: TableOptions
) -> list[Any]:
    """`text` has the columns that must be text, with the categories that a model knows in each."""
    blanks = MISSING_MARKS | set(map(plain, options.missing))
    undecided = {
        name: {cell.strip() for cell in set(sheet.columns[name]) if plain(cell) not in blanks}
        for name in names
        if sheet.separator and name not in text
    }
    marks = {name: decimal_marks(filled) for name, filled in undecided.items()}
    shown = {mark for possible in marks.values() if len(possible) == 1 for mark in possible}
    columns: list[Any] = []
    for name in names:
        cells = sheet.columns[name]
        if marks.get(name):
            decimal = _decimal(sheet, name, undecided[name], marks[name], shown, options)
            cells = _numbers(cells, undecided[name], decimal)
        elif name in marks:
            _require_no_stray_text(sheet, name, undecided[name])
        if isinstance(cells, np.ndarray) and name not in text:
            if (infinite := np.isinf(cells)).any():
                raise sheet.fault(name, int(infinite.argmax()), "the number is infinite.")
            columns.append(cells)
        else:
            columns.append(_texts(cells, text.get(name, frozenset()), options))
    return columns


def _decimal(
    sheet: Sheet,
    name: str,
    filled: set[str],
    possible: set[str],
    shown: set[str],
    options: TableOptions,
) -> str:
    """1,234 may be a thousand or one. The rest of the file may show which."""
    for candidates in (possible, {options.decimal}, shown):
        if len(candidates) == 1 and candidates <= possible:
            return candidates.pop() or "."
    grouping = {",": "", ";": ".,"}.get(sheet.separator or "", ",")
    if doubtful := [text for text in filled if set(text) & set(grouping)]:
        raise sheet.fault(
            name,
            _first_row(sheet, name, doubtful),
            f"{min(doubtful)!r} may have a decimal mark or a thousands separator. "
            "Say which the file uses: --decimal . or --decimal ,",
        )
    return "."


def _numbers(cells: Sequence[str], filled: set[str], decimal: str) -> Array:
    values = {text: read_number(text, decimal) for text in filled}
    return np.array([values.get(cell.strip(), np.nan) for cell in cells], np.float64)


def _require_no_stray_text(sheet: Sheet, name: str, filled: set[str]) -> None:
    strays = min(({t for t in filled if read_number(t, mark) is None} for mark in ".,"), key=len)
    if len(filled) - len(strays) >= max(_MANY_NUMBERS, _MOSTLY * len(filled)):
        row = _first_row(sheet, name, [*strays])
        raise sheet.fault(
            name,
            row,
            f"{some_of([sheet.columns[name][row]])} is not a number like the rest. Mend it, "
            "or give --missing with that text, or --text with the column's name.",
        )


def _first_row(sheet: Sheet, name: str, texts: Sequence[str]) -> int:
    wanted = set(texts)
    return next(row for row, cell in enumerate(sheet.columns[name]) if cell.strip() in wanted)


def _texts(cells: Any, known: frozenset[str], options: TableOptions) -> list[str | None]:
    """Text stays as it is, unless a model knows it under another letter case or spacing."""
    if isinstance(cells, np.ndarray):
        cells = [None if np.isnan(number) else label_text(number) for number in cells]
    spellings, blanks = respelling(known), {"", *map(plain, options.missing)}
    if known:
        blanks |= MISSING_MARKS

    def meant(cell: str | None) -> str | None:
        if cell is None or cell in known:
            return cell
        with suppress(KeyError):
            return spellings[plain(cell)]
        return None if plain(cell) in blanks else cell

    meanings = {cell: meant(cell) for cell in set(cells)}
    return [meanings[cell] for cell in cells]
