"""A CSV file as a Sheet."""

import csv
import io
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TextIO

import numpy as np

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.common.spelling import loose
from leakgauge_models.data import sheets
from leakgauge_models.data.compressed import opener
from leakgauge_models.data.decoding import decoded
from leakgauge_models.data.headers import HeaderNames, NoHeader, require_no_record
from leakgauge_models.data.schema import TableOptions

if TYPE_CHECKING:
    from pandas import DataFrame

_HEADER_WITHIN_LINES = 50
_SEPARATORS = ",;\t|"
_BLOCK_CHARACTERS = 2**21
_OpenText = Callable[[], AbstractContextManager[TextIO]]


class _Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]
    line_above: str  # the last that is not blank

    def row_above(self) -> dict[str, str]:
        """The cells of the line above, by the name under each."""
        above = next(csv.reader([self.line_above], delimiter=self.separator), [])
        return {name.strip(): cell.strip() for name, cell in zip(self.cells, above, strict=False)}


def read_csv(path: Path, header_names: HeaderNames, encoding: str | None) -> sheets.Sheet:
    """Reads a CSV file. Its header is the first line with one of `header_names`."""

    def open_text() -> AbstractContextManager[TextIO]:
        return decoded(unpacked(), path, encoding)

    try:
        unpacked = opener(path)
        with unpacked() as file:
            size = file.seek(0, io.SEEK_END)
        with open_text() as text:
            header = _find_header(text, path, header_names)
            if size > sheets.MAX_CELLS:
                _require_few_separators(open_text, path, header.separator)
            rows, lines, skipped = _read_rows(text, path, header)
    except csv.Error as error:
        message = f"{path} is not valid CSV: {error}. Check its quotes."
        if "field limit" in str(error):
            message += " Texts so long need JSON Lines or Parquet."
        raise LeakgaugeError(message) from None
    except OSError as error:
        raise LeakgaugeError(f"Cannot read {path}: {error.strerror}.") from None
    pairs = zip(map(str.strip, header.cells), zip(*rows, strict=False), strict=False)
    # A column with no name is an index, or the trace of a trailing separator.
    named = [(name, cells) for name, cells in pairs if name]
    require_no_record(path, header.line, header_names, named, header.row_above())
    columns = sheets.by_name(path, named, len(rows))
    as_pandas = partial(_read_with_pandas, open_text, header, skipped)
    return sheets.Sheet(path, columns, lines, header.separator, as_pandas)


def _read_rows(
    text: TextIO, path: Path, header: _Header
) -> tuple[list[list[str]], list[int], list[int]]:
    """The records, their line numbers, and the places of the rows that are not records."""
    reader = csv.reader(text, delimiter=header.separator, strict=True)
    names = header.cells
    rows = []
    lines = []
    skipped = []
    for place, row in enumerate(reader):
        if not "".join(row).strip() or row == names:
            skipped.append(place)
            continue
        lines.append(header.line + reader.line_num)
        unmatched = row[len(names) :] + names[len(row) :]
        if "".join(unmatched).strip():
            raise LeakgaugeError(
                f"{path}, row {lines[-1]}: it has {len(row)} cells, and the header "
                f"{len(names)}. Is a separator unquoted, the file cut short, or this row a note?"
            )
        rows.append(row)
        sheets.require_size(len(rows) * len(names), path)
    return rows, lines, skipped


def _find_header(text: TextIO, path: Path, names: HeaderNames) -> _Header:
    """Reads up to the first line that has one of `names`, with any of the usual separators."""
    widest: list[str] = []
    line_above = ""
    for number in range(1, _HEADER_WITHIN_LINES + 1):
        line = text.readline()
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator), [])
            filled = [cell for cell in cells if cell.strip()]
            if names.are_in(filled):
                return _Header(number, separator, cells, line_above)
            if len(filled) > max(1, len(widest)):
                widest = filled
        if line.strip(_SEPARATORS + " \r\n"):
            line_above = line
    raise NoHeader.since_none_has(names, path, widest)


def _require_few_separators(open_text: _OpenText, path: Path, separator: str) -> None:
    """Counts cells block by block, so that too many are refused before they are parsed."""
    cells = 0
    quoted = False
    with open_text() as text:
        while block := text.read(_BLOCK_CHARACTERS).encode():
            codes = np.frombuffer(block, np.uint8)
            ends = (codes == ord(separator)) | (codes == ord("\n"))
            if quoted or b'"' in block:
                inside = np.logical_xor.accumulate(codes == ord('"')) ^ quoted
                ends = ends & ~inside
                quoted = bool(inside[-1])
            cells += int(np.count_nonzero(ends))
    # A header and empty rows are counted here too. A file near the limit gets the exact count.
    sheets.require_size(int(0.995 * cells), path)


def _read_with_pandas(
    open_text: _OpenText, header: _Header, skipped: list[int], options: TableOptions
) -> "DataFrame":
    """Reads the file with pandas' defaults, but for its layout and the options given."""
    import pandas as pd

    names = {place: name.strip() for place, name in enumerate(header.cells) if name.strip()}
    text = {place for place, name in names.items() if loose(name) in map(loose, options.text)}
    blanks = {"", *options.missing}
    with open_text() as file, warnings.catch_warnings(action="ignore"):
        for _ in range(header.line):
            file.readline()
        frame = pd.read_csv(
            file,
            sep=header.separator,
            header=None,
            usecols=list(names),
            skiprows=skipped,
            na_values=list(options.missing),
            decimal=options.decimal or ".",
            converters=dict.fromkeys(text, lambda cell: np.nan if cell in blanks else cell),
            low_memory=False,
        )
    return frame.rename(columns=names)
