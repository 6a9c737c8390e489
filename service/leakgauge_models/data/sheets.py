"""A CSV or Parquet file as named columns, before any is given a meaning."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from leakgauge_models.arrays import Array
from leakgauge_models.data.table_options import plain
from leakgauge_models.errors import LeakgaugeError, some_of
from leakgauge_models.storage import read_text

MOST_BYTES, MOST_CELLS = 512 * 2**20, 100_000_000
_HEADER_WITHIN_LINES, _SEPARATORS = 50, ",;\t|"


@dataclass(frozen=True)
class Sheet:
    path: Path
    columns: dict[str, Any]  # strings, or a numeric array where the file stores types
    row_numbers: Sequence[int]
    separator: str | None  # None where the file stores types

    def find(self, name: str) -> str | None:
        """The column that `name` means, whatever its letter case."""
        if name in self.columns:
            return name
        alike = [each for each in self.columns if plain(each) == plain(name)]
        return alike[0] if len(alike) == 1 else None

    def require(self, name: str, purpose: str) -> str:
        if (found := self.find(name)) is None:
            raise LeakgaugeError(
                f"{self.path} has no column {name!r} ({purpose}). "
                f"It has {some_of(self.columns, 12)}."
            )
        return found

    def fault(self, column: str, row: int, problem: str) -> LeakgaugeError:
        place = f"column {some_of([column])}, row {self.row_numbers[row]}"
        return LeakgaugeError(f"{self.path}, {place}: {problem}")


def read_csv(path: Path, header_names: Sequence[str]) -> Sheet:
    """The header is the first line with one of `header_names`. Rows are numbered as lines."""
    text = io.StringIO(read_text(path, MOST_BYTES))
    try:
        header_line, separator, header = _find_header(text, path, header_names)
        reader = csv.reader(text, delimiter=separator, strict=True)
        rows, lines = [], []
        for row in reader:
            if not "".join(row).strip() or row == header:
                continue
            lines.append(header_line + reader.line_num)
            if "".join([*row[len(header) :], *header[len(row) :]]).strip():
                raise LeakgaugeError(
                    f"{path}, row {lines[-1]}: it has {len(row)} cells, and the header "
                    f"{len(header)}. Is a separator unquoted, or the file cut short?"
                )
            rows.append(row)
            _require_size(len(rows) * len(header), path)
    except csv.Error as error:
        raise LeakgaugeError(f"{path} is not valid CSV: {error}. Check its quotes.") from None
    # A column with no name is an index, or the trace of a trailing separator.
    named = [(n.strip(), c) for n, c in zip(header, zip(*rows, strict=False), strict=False)]
    return _sheet(path, [(name, cells) for name, cells in named if name], lines, separator)


def read_parquet(path: Path) -> Sheet:
    """Rows are numbered from 1."""
    import pyarrow
    from pyarrow import parquet

    try:
        metadata = parquet.read_metadata(path)
        _require_size(metadata.num_rows * metadata.num_columns, path)
        table = parquet.read_table(path)
    except (pyarrow.ArrowException, OSError) as error:
        raise LeakgaugeError(f"{path} is not a readable Parquet file: {error}") from None

    def values(column: Any) -> Array | list[str | None]:
        if pyarrow.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pyarrow.types.is_integer(column.type) and not column.null_count:
            return np.asarray(column.to_numpy())
        kinds = "integer", "floating", "decimal", "boolean"
        if any(getattr(pyarrow.types, f"is_{kind}")(column.type) for kind in kinds):
            return np.asarray(column.cast(pyarrow.float64(), safe=False).to_numpy())
        return [None if cell is None else str(cell) for cell in column.to_pylist()]

    pairs = zip(table.column_names, table.columns, strict=True)
    named = [(name, values(column)) for name, column in pairs if not name.startswith("__index_")]
    return _sheet(path, named, range(1, len(table) + 1), None)


def _sheet(
    path: Path, named: list[tuple[str, Any]], rows: Sequence[int], separator: str | None
) -> Sheet:
    if not rows:
        raise LeakgaugeError(f"{path} has a header and no records.")
    columns: dict[str, Any] = {}
    for name, cells in named:
        if columns.setdefault(name, cells) is not cells:
            raise LeakgaugeError(f"{path} has two columns named {some_of([name])}.")
    return Sheet(path, columns, rows, separator)


def _find_header(text: io.StringIO, path: Path, names: Sequence[str]) -> tuple[int, str, list[str]]:
    wanted = set(map(plain, names))
    widest: list[str] = []
    for number in range(1, _HEADER_WITHIN_LINES + 1):
        line = text.readline()
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator), [])
            filled = [cell for cell in cells if cell.strip()]
            if len(filled) > 1 and wanted & set(map(plain, filled)):
                return number, separator, cells
            widest = filled if len(filled) > max(1, len(widest)) else widest
    raise LeakgaugeError(
        f"{path} has no header with the label's column ({some_of(names, 4)}). "
        f"Name it with --label. The first row has {some_of(widest, 12) or 'no two columns'}."
    )


def _require_size(cells: int, path: Path) -> None:
    if cells > MOST_CELLS:
        raise LeakgaugeError(f"{path} has more than the limit of {MOST_CELLS:,} cells.")
