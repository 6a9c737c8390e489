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
_MANY_NUMBERS = 10
_MOSTLY = 0.8
_PLAIN_TEXT = ColumnType(dtype="str")
_FLOATS = ColumnType(dtype="float64")


class ColumnRequest(NamedTuple):
    """A column to read, with what the model or the user says of it."""

    name: str  # in the sheet
    type: ColumnType | None
    is_text: bool
    categories: frozenset[str]

    @property
    def kind(self) -> str | None:
        """The kind that the column must have, or None where its cells decide."""
        if self.type:
            return self.type.kind
        return TEXT if self.is_text else None


def typed_columns(
    sheet: Sheet, asked: Sequence[ColumnRequest], options: TableOptions
) -> tuple[list[Any], tuple[ColumnType, ...]]:
    """Each column as an array of numbers or a list of text, and its type."""
    blanks = MISSING_MARKS | set(map(plain, options.missing))
    filled = {
        request.name: _filled(sheet.columns[request.name], blanks)
        for request in asked
        if _may_spell_numbers(sheet, request)
    }
    marks = {name: numerals.decimal_marks(texts) for name, texts in filled.items()}
    # A column that allows only one decimal mark shows which the whole file uses.
    shown = {mark for possible in marks.values() if len(possible) == 1 for mark in possible}
    columns = []
    types = []
    for request in asked:
        name = request.name
        cells = sheet.columns[name]
        stored = sheet.types.get(name)
        if marks.get(name):
            decimal = _decimal(sheet, name, filled[name], marks[name], shown, options)
            cells = _numbers(cells, filled[name], decimal)
            complete = not np.isnan(cells).any()
            stored = ColumnType(dtype=numerals.dtype_of(filled[name], decimal, complete))
        elif name in marks:
            _require_no_stray_text(sheet, request, filled[name])
        column, column_type = _typed_column(sheet, request, cells, stored, options)
        columns.append(column)
        types.append(column_type)
    return columns, tuple(types)


def _may_spell_numbers(sheet: Sheet, request: ColumnRequest) -> bool:
    """Whether the column's cells are text that should be read as numbers if it can be."""
    if request.kind == NUMBER:
        return not isinstance(sheet.columns[request.name], np.ndarray)
    return request.kind is None and sheet.may_spell_numbers(request.name)


def _typed_column(
    sheet: Sheet,
    request: ColumnRequest,
    cells: Any,
    stored: ColumnType | None,
    options: TableOptions,
) -> tuple[Any, ColumnType]:
    """Keeps `cells` that are numbers and may be so. Any other column is read as text."""
    if isinstance(cells, np.ndarray) and request.kind in (None, NUMBER):
        infinite = np.isinf(cells)
        if infinite.any():
            raise sheet.fault(request.name, int(infinite.argmax()), "the number is infinite.")
        return cells, choose_type(stored, request.type) or _FLOATS
    if stored is not None and (stored.kind == NUMBER or request.kind not in (None, stored.kind)):
        stored = None  # the file's type does not describe the text that the model gets
    return _texts(sheet, request, options), choose_type(stored, request.type) or _PLAIN_TEXT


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
    # The marks that may group thousands, in a file whose cells have this separator.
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
    """Refuses a column that should be numbers, or nearly is, and has a text that is none."""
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
    row = sheet.first_row(asked.name, list(strays))
    raise sheet.fault(asked.name, row, f"{some_of([sheet.columns[asked.name][row]])} {problem}")


def _texts(sheet: Sheet, asked: ColumnRequest, options: TableOptions) -> list[str | None]:
    """Reads a column of text as it is, unless a model knows it in another spelling."""
    cells = sheet.columns[asked.name]
    known = asked.categories
    if isinstance(cells, np.ndarray):
        cells = [None if np.isnan(number) else label_text(number) for number in cells]
    spellings = respelling(known)
    blanks = {"", *map(plain, options.missing)}
    if known or asked.kind in (DATETIME, DATE):
        blanks |= MISSING_MARKS
        if asked.kind != TEXT:
            blanks.add("nat")
    # A spreadsheet or a Parquet file may have made a number or a truth value of "007" or "True".
    spellings = _by_value(known) | spellings

    def meant(cell: str | None) -> str | None:
        if cell is None or cell in known:
            return cell
        if known:
            for key in (plain(cell), label_text(cell)):
                if key in spellings:
                    return spellings[key]
        return None if plain(cell) in blanks else cell

    meanings = {cell: meant(cell) for cell in set(cells)}
    new = {text for text in meanings.values() if text is not None} - known
    if respelt := _respelt_dates(sheet, asked, new):
        meanings = {cell: respelt.get(text or "", text) for cell, text in meanings.items()}
    return [meanings[cell] for cell in cells]


def _by_value(known: frozenset[str]) -> dict[str, str]:
    """Each category by the value that it spells. Empty if two of them spell the same one."""
    values = [label_text(name) for name in known]
    return dict(zip(values, known, strict=True)) if len(set(values)) == len(known) else {}


def _respelt_dates(sheet: Sheet, asked: ColumnRequest, texts: set[str]) -> dict[str, str]:
    """Dates in the model's spelling, where it has dates in this column, as such or as text."""
    if asked.type and asked.kind in (DATETIME, DATE):
        try:
            cells = dates.as_cells({text.strip() for text in texts}, asked.type, asked.categories)
        except dates.BadDate as error:
            row = sheet.first_row(asked.name, [error.text])
            raise sheet.fault(asked.name, row, str(error)) from None
        return {text: cells[text.strip()] for text in texts}
    if texts and dates.are_iso_dates(asked.categories):
        with suppress(dates.BadDate):
            return _spelt_like(texts, asked.categories)
    return {}


def _spelt_like(texts: set[str], categories: frozenset[str]) -> dict[str, str]:
    """Spells dates as a model's categories do, which are ISO dates kept as text."""
    moments = dates.read_dates({text.strip() for text in texts}, categories)
    known = {moment: text for text, moment in dates.read_dates(categories, ()).items()}
    days_only = all(len(text) == len("2024-01-31") for text in categories)
    spellings = {}
    for text in texts:
        moment = moments[text.strip()]
        if moment in known:
            spellings[text] = known[moment]
        elif days_only:
            spellings[text] = str(moment).removesuffix(" 00:00:00")
        else:
            spellings[text] = str(moment)
    return spellings
