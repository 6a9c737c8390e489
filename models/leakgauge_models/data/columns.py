"""A sheet's columns as cells, each with its type."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from leakgauge_models.common import Array, some_of
from leakgauge_models.common.spelling import label_text, plain, respelling
from leakgauge_models.data.schema import TableOptions, choose_type
from leakgauge_models.data.sheets import Sheet
from leakgauge_models.inputs import dates, numerals
from leakgauge_models.inputs.column_types import DATE, DATETIME, NUMBER, TEXT, ColumnType

# Missing in a column of numbers. In a column of text, "NA" and "None" may well be answers.
MISSING_MARKS = {"", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none"}
# A column with this many distinct numbers, and few other cells, is numeric with a fault in it.
_MANY_NUMBERS, _MOSTLY = 10, 0.8
_PLAIN_TEXT, _FLOATS = ColumnType(dtype="str"), ColumnType(dtype="float64")


class ColumnRequest(NamedTuple):
    """A column to read, with what the model or the user says of it."""

    name: str  # in the sheet
    type: ColumnType | None
    is_text: bool
    categories: frozenset[str]

    @property
    def kind(self) -> str | None:
        return self.type.kind if self.type else TEXT if self.is_text else None


def typed_columns(
    sheet: Sheet, asked: Sequence[ColumnRequest], options: TableOptions
) -> tuple[list[Any], tuple[ColumnType, ...]]:
    """Each column as an array of numbers or a list of text, and its type."""
    blanks = MISSING_MARKS | set(map(plain, options.missing))
    may_be_numbers = {
        each.name: _filled(sheet.columns[each.name], blanks)
        for each in asked
        if (each.kind is None and sheet.is_written(each.name))
        or (each.kind == NUMBER and not isinstance(sheet.columns[each.name], np.ndarray))
    }
    marks = {name: numerals.decimal_marks(filled) for name, filled in may_be_numbers.items()}
    shown = {mark for possible in marks.values() if len(possible) == 1 for mark in possible}
    columns: list[Any] = []
    types = []
    for each in asked:
        name = each.name
        cells, stored = sheet.columns[name], sheet.types.get(name)
        if marks.get(name):
            decimal = _decimal(sheet, name, may_be_numbers[name], marks[name], shown, options)
            cells = _numbers(cells, may_be_numbers[name], decimal)
            complete = not np.isnan(cells).any()
            stored = ColumnType(dtype=numerals.dtype_of(may_be_numbers[name], decimal, complete))
        elif name in marks:
            _require_no_stray_text(sheet, each, may_be_numbers[name])
        if isinstance(cells, np.ndarray) and each.kind in (None, NUMBER):
            if (infinite := np.isinf(cells)).any():
                raise sheet.fault(name, int(infinite.argmax()), "the number is infinite.")
            columns.append(cells)
            types.append(choose_type(stored, each.type) or _FLOATS)
        else:
            keeps_type = stored and stored.kind != NUMBER and each.kind in (None, stored.kind)
            types.append(choose_type(stored if keeps_type else None, each.type) or _PLAIN_TEXT)
            columns.append(_texts(sheet, each, options))
    return columns, tuple(types)


def _filled(cells: Sequence[Any], blanks: set[str]) -> Collection[str]:
    """The texts that are not blank: `cells` itself, if a program wrote a number in each."""
    if None not in cells and numerals.all_simple(cells) and blanks.isdisjoint(cells):
        return cells
    distinct = {cell.strip() for cell in set(cells) if cell} - blanks
    # Most cells end in a digit, and `plain` would take longer than all the rest of the reading.
    return distinct - {t for t in distinct if not t[-1].isdigit() and plain(t) in blanks}


def _decimal(
    sheet: Sheet,
    name: str,
    filled: Collection[str],
    possible: set[str],
    shown: set[str],
    options: TableOptions,
) -> str:
    """Settles a column's decimal mark: 1,234 may be a thousand or one, as the file shows."""
    for candidates in (possible, {options.decimal}, shown):
        if len(candidates) == 1 and candidates <= possible:
            return next(iter(candidates)) or "."
    grouping = {",": "", ";": ".,"}.get(sheet.separator or "", ",")
    if doubtful := [text for text in filled if set(text) & set(grouping)]:
        raise sheet.fault(
            name,
            sheet.first_row(name, doubtful),
            f"{min(doubtful)!r} may have a decimal mark or a thousands separator. "
            "Say which the file uses: --decimal . or --decimal ,",
        )
    return "."


def _numbers(cells: Sequence[str | None], filled: Collection[str], decimal: str) -> Array:
    if filled is cells and decimal == ".":
        return np.fromiter(map(float, filled), np.float64, len(cells))
    values = numerals.read_numbers(filled, decimal)
    return np.array([values.get((cell or "").strip(), np.nan) for cell in cells], np.float64)


def _require_no_stray_text(sheet: Sheet, asked: ColumnRequest, filled: Collection[str]) -> None:
    by_mark = ({t for t in filled if numerals.read_number(t, mark) is None} for mark in ".,")
    strays = min(by_mark, key=len)
    if asked.kind == NUMBER:
        problem = "is not a number, and the model takes one. Mend it, or give --missing with it."
    elif len(filled) - len(strays) >= max(_MANY_NUMBERS, _MOSTLY * len(filled)):
        problem = (
            "is not a number like the rest. Mend it, or give --missing with that text, "
            "or --text with the column's name."
        )
    else:
        return
    row = sheet.first_row(asked.name, [*strays])
    raise sheet.fault(asked.name, row, f"{some_of([sheet.columns[asked.name][row]])} {problem}")


def _texts(sheet: Sheet, asked: ColumnRequest, options: TableOptions) -> list[str | None]:
    """Reads a column of text as it is, unless a model knows it in another spelling."""
    cells, known = sheet.columns[asked.name], asked.categories
    if isinstance(cells, np.ndarray):
        cells = [None if np.isnan(number) else label_text(number) for number in cells]
    spellings, blanks = respelling(known), {"", *map(plain, options.missing)}
    if known or asked.kind in (DATETIME, DATE):
        blanks |= MISSING_MARKS | ({"nat"} if asked.kind != TEXT else set())
    # A spreadsheet or a Parquet file may have made a number or a truth value of "007" or "True".
    spellings = _by_value(known) | spellings

    def meant(cell: str | None) -> str | None:
        if cell is None or cell in known:
            return cell
        for key in (plain(cell), label_text(cell)) if known else ():
            if key in spellings:
                return spellings[key]
        return None if plain(cell) in blanks else cell

    meanings = {cell: meant(cell) for cell in set(cells)}
    new = {text for text in meanings.values() if text is not None} - known
    if respelt := _dates(sheet, asked, new):
        meanings = {cell: respelt.get(text or "", text) for cell, text in meanings.items()}
    return [meanings[cell] for cell in cells]


def _by_value(known: frozenset[str]) -> dict[str, str]:
    values = [label_text(name) for name in known]
    return dict(zip(values, known, strict=True)) if len(set(values)) == len(known) else {}


def _dates(sheet: Sheet, asked: ColumnRequest, texts: set[str]) -> dict[str, str]:
    """Dates in the model's spelling, where it has dates in this column, as such or as text."""
    stripped = {text: text.strip() for text in texts}
    try:
        if asked.type and asked.kind in (DATETIME, DATE):
            cells = dates.as_cells({*stripped.values()}, asked.type, asked.categories)
            return {text: cells[bare] for text, bare in stripped.items()}
    except dates.BadDate as error:
        raise sheet.fault(
            asked.name, sheet.first_row(asked.name, [error.text]), str(error)
        ) from None
    if not (texts and dates.are_iso_dates(asked.categories)):
        return {}
    with suppress(dates.BadDate):
        moments = dates.read_dates({*stripped.values()}, asked.categories)
        known = {moment: text for text, moment in dates.read_dates(asked.categories, ()).items()}
        days_only = all(len(text) == len("2024-01-31") for text in asked.categories)
        return {
            text: known.get(moments[bare])
            or str(moments[bare]).removesuffix(" 00:00:00" * days_only)
            for text, bare in stripped.items()
        }
    return {}
