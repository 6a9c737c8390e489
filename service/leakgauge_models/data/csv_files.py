"""A CSV file as a Sheet."""

import csv
import io
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, TextIO

import numpy as np

from leakgauge_models.common import LeakgaugeError, some_of
from leakgauge_models.common.spelling import loose
from leakgauge_models.data import sheets
from leakgauge_models.data.compressed import opener
from leakgauge_models.data.schema import TableOptions

if TYPE_CHECKING:
    from pandas import DataFrame

_HEADER_WITHIN_LINES, _SEPARATORS, _BLOCK_BYTES = 50, ",;\t|", 2**22


class _Header(NamedTuple):
    line: int
    separator: str
    cells: list[str]


def read_csv(path: Path, header_names: sheets.HeaderNames) -> sheets.Sheet:
    """Reads a CSV file. Its header is the first line with one of `header_names`."""
    try:
        # A line break inside a free text stays as it is, since a model reads it.
        with _text(unpacked := opener(path), "" if header_names.of_text else None) as text:
            header = _find_header(text, path, header_names)
            _require_few_separators(unpacked, path, header.separator)
            rows, lines, skipped = _read_rows(text, path, header)
    except csv.Error as error:
        hint = " Texts so long need JSON Lines or Parquet." * ("field limit" in str(error))
        raise LeakgaugeError(f"{path} is not valid CSV: {error}. Check its quotes.{hint}") from None
    except OSError as error:
        raise LeakgaugeError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise LeakgaugeError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    # A column with no name is an index, or the trace of a trailing separator.
    named = zip(map(str.strip, header.cells), zip(*rows, strict=False), strict=False)
    columns = sheets.by_name(path, [(name, cells) for name, cells in named if name], len(rows))
    as_pandas = partial(_read_with_pandas, unpacked, header, skipped)
    return sheets.Sheet(path, columns, lines, header.separator, as_pandas)


def _text(unpacked: Callable[[], BinaryIO], newline: str | None = None) -> TextIO:
    return io.TextIOWrapper(unpacked(), encoding="utf-8-sig", newline=newline)


def _read_rows(
    text: TextIO, path: Path, header: _Header
) -> tuple[list[list[str]], list[int], list[int]]:
    """The records, their line numbers, and the places of the rows that are not records."""
    reader, names = csv.reader(text, delimiter=header.separator, strict=True), header.cells
    rows, lines, skipped = [], [], []
    for place, row in enumerate(reader):
        if not "".join(row).strip() or row == names:
            skipped.append(place)
            continue
        lines.append(header.line + reader.line_num)
        if "".join([*row[len(names) :], *names[len(row) :]]).strip():
            raise LeakgaugeError(
                f"{path}, row {lines[-1]}: it has {len(row)} cells, and the header "
                f"{len(names)}. Is a separator unquoted, or the file cut short?"
            )
        rows.append(row)
        sheets.require_size(len(rows) * len(names), path)
    return rows, lines, skipped


def _find_header(text: TextIO, path: Path, names: sheets.HeaderNames) -> _Header:
    widest: list[str] = []
    for number in range(1, _HEADER_WITHIN_LINES + 1):
        line = text.readline()
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator), [])
            filled = [cell for cell in cells if cell.strip()]
            if names.are_in(filled):
                return _Header(number, separator, cells)
            widest = filled if len(filled) > max(1, len(widest)) else widest
    first = some_of(widest, 12) or "no two columns"
    raise sheets.NoHeader(path, names, f"The first row has {first}.")


def _require_few_separators(unpacked: Callable[[], BinaryIO], path: Path, separator: str) -> None:
    """Counts cells in the file's bytes, so that too many are refused before they are parsed."""
    cells, quoted = 0, False
    with unpacked() as file:
        if file.seek(0, io.SEEK_END) <= sheets.MAX_CELLS:
            return
        file.seek(0)
        while block := file.read(_BLOCK_BYTES):
            codes = np.frombuffer(block, np.uint8)
            ends = (codes == ord(separator)) | (codes == ord("\n"))
            if quoted or b'"' in block:
                inside = np.logical_xor.accumulate(codes == ord('"')) ^ quoted
                ends, quoted = ends & ~inside, bool(inside[-1])
            cells += int(np.count_nonzero(ends))
    # A header and empty rows are counted here too. A file near the limit gets the exact count.
    sheets.require_size(int(0.995 * cells), path)


def _read_with_pandas(
    unpacked: Callable[[], BinaryIO], header: _Header, skipped: list[int], options: TableOptions
) -> "DataFrame":
    """Reads the file with pandas' defaults, but for its layout and the options given."""
    import pandas as pd

    names = {place: name.strip() for place, name in enumerate(header.cells) if name.strip()}
    text = {place for place, name in names.items() if loose(name) in map(loose, options.text)}
    blanks = {"", *options.missing}
    with _text(unpacked) as file, warnings.catch_warnings(action="ignore"):
        for _ in range(header.line):
            file.readline()
        frame = pd.read_csv(
            file,
            sep=header.separator,
            header=None,
            usecols=[*names],
            skiprows=skipped,
            na_values=[*options.missing],
            decimal=options.decimal or ".",
            converters=dict.fromkeys(text, lambda cell: np.nan if cell in blanks else cell),
            low_memory=False,
        )
    return frame.rename(columns=names)
