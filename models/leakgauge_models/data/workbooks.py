"""An .xlsx workbook as a Sheet."""

import warnings
import zipfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from leakgauge_models.common import LeakgaugeError, describe, optional_module, plain, some_of
from leakgauge_models.data.compressed import MAX_BYTES
from leakgauge_models.data.headers import HeaderNames, NoHeader, require_no_record
from leakgauge_models.data.schema import TableOptions
from leakgauge_models.data.sheets import Sheet
from leakgauge_models.data.typed_tables import read_frame

if TYPE_CHECKING:
    from pandas import DataFrame

_HEADER_WITHIN_ROWS = 50


def read_workbook(path: Path, header_names: HeaderNames) -> Sheet:
    """Reads the one sheet that has a header with one of `header_names`."""
    cells, row = _sheet_with_header(path, header_names)
    header = cells.iloc[row].dropna()
    body = cells.iloc[row + 1 :]
    body = body[header.index].dropna(how="all")
    body = body[(body != header).any(axis=1)]  # a header may be repeated on each printed page
    frame = body.set_axis([str(name).strip() for name in header], axis=1).infer_objects()
    named = [(str(name), column.tolist()) for name, column in frame.items()]
    require_no_record(path, row + 1, header_names, named, _row_above(cells, row))

    def as_pandas(options: TableOptions) -> "DataFrame":
        import pandas as pd

        # The parser of read_excel, which reads text as it would in a CSV file.
        rows = [list(frame), *body.astype(object).where(body.notna(), "").to_numpy().tolist()]
        text = {name: str for name in frame if plain(str(name)) in map(plain, options.text)}
        parse = pd.io.parsers.TextParser  # type: ignore[attr-defined]
        parser = parse(rows, header=0, na_values=list(options.missing), dtype=text)
        read: DataFrame = parser.read()
        return read

    sheet = read_frame(frame, str(path))
    # A cell of text may hold a number, as in a CSV file.
    columns = {
        name: [cell or "" for cell in column] if isinstance(column, list) else column
        for name, column in sheet.columns.items()
    }
    rows = (body.index + 1).tolist()
    return replace(sheet, columns=columns, row_numbers=rows, separator="\t", as_pandas=as_pandas)


def _sheet_with_header(path: Path, header_names: HeaderNames) -> tuple["DataFrame", int]:
    """The cells of the one sheet that has such a header, and the header's row."""
    sheets = _read(path)
    header_rows = {}
    for name, cells in sheets.items():
        row = _header_row(cells, header_names)
        if row is not None:
            header_rows[name] = row
    if len(header_rows) > 1:
        raise LeakgaugeError(f"{path} has records in the sheets {some_of(header_rows)}. Keep one.")
    if not header_rows:
        raise NoHeader.since_none_has(header_names, path, _widest_row(sheets.values()))
    name, row = header_rows.popitem()
    return sheets[name], row


def _read(path: Path) -> dict[str, "DataFrame"]:
    import pandas as pd

    optional_module("openpyxl", "excel")
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        if size <= MAX_BYTES:
            with warnings.catch_warnings(action="ignore"):
                return pd.read_excel(
                    path, None, header=None, dtype=object, keep_default_na=False, na_values=[""]
                )
    except Exception as error:
        raise LeakgaugeError(f"{path} is not a readable workbook: {describe(error)}") from None
    raise LeakgaugeError(f"{path} unpacks to more than the limit of {MAX_BYTES >> 20} MiB.")


def _header_row(cells: "DataFrame", names: HeaderNames) -> int | None:
    for row, filled in enumerate(_first_rows(cells)):
        if names.are_in(filled):
            return row
    return None


def _row_above(cells: "DataFrame", header_row: int) -> dict[str, str]:
    """The cells of the last filled row over the header, by the name under each."""
    above = cells.iloc[:header_row].dropna(how="all")
    if above.empty:
        return {}
    names = cells.iloc[header_row]
    filled = above.iloc[-1].dropna()
    return {str(names[place]).strip(): str(filled[place]).strip() for place in filled.index}


def _widest_row(sheets: Iterable["DataFrame"]) -> list[str]:
    return max((row for cells in sheets for row in _first_rows(cells)), key=len, default=[])


def _first_rows(cells: "DataFrame") -> list[list[str]]:
    """The filled cells of each row that may be the header."""
    return [list(map(str, row.dropna())) for _, row in cells[:_HEADER_WITHIN_ROWS].iterrows()]
