"""Reads the rows of a JSON or CSV request, in the forms that model servers take."""

import csv
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from leakgauge_models.common import Array, label_text, some_of
from leakgauge_models.inputs import cells
from leakgauge_models.inputs.base import InvalidInputs
from leakgauge_models.inputs.column_types import NUMBER, ColumnType
from leakgauge_models.runtimes import ModelAdapter
from leakgauge_proto import json_bodies
from leakgauge_service.limits.work import WorkLimits

_NOT_CSV = "the body is not CSV in UTF-8, with a header"
# The csv module's own limit is 128 KiB. Here a cell is bounded by the body's size.
csv.field_size_limit(2**29)


class RowReader:
    def __init__(self, model: ModelAdapter, limits: WorkLimits) -> None:
        self._model, self._types, self._limits = model, model.column_types or {}, limits
        # A client may send columns that the model does not take, such as an id.
        self._max_columns = 2 * math.prod(model.spec.shape) + 64

    def read(self, given: Any) -> Array:
        """Reads a list of rows, each a list or an object; or an object of columns."""
        if isinstance(given, dict):
            return self._from_columns(given)
        rows = self._counted(given)
        if cells.is_text_input(self._types) and not isinstance(rows[0], list | dict):
            return self._from_columns(dict.fromkeys(self._types, rows))
        if isinstance(rows[0], list) and rows[0] and isinstance(rows[0][0], dict):
            # KServe's instance may be a list of records.
            rows = self._counted([row for each in rows for row in self._counted(each)])
        if not all(isinstance(row, dict) for row in rows):
            return self.read_frame(None, rows)
        if not self._types and len(rows[0]) > self._max_columns:
            raise InvalidInputs("a row has too many keys")
        present = {name for row in rows for name in row}
        names = [name for name in self._types or rows[0] if name in present]
        # Rows may leave out missing cells, so a small body could stand for a huge table.
        if len(names) * len(rows) > self._limits.max_bytes // 2:
            raise InvalidInputs("the rows do not have the same keys")
        columns = {name: [row.get(name) for row in rows] for name in names}
        return self._from_columns(columns)

    def read_frame(self, names: Any, data: Any) -> Array:
        """Reads rows as lists, under these column names or else in the model's own order."""
        rows = self._counted(data)
        if not self._types:
            return self._from_array(rows)
        names = [*self._types] if names is None else names
        if not isinstance(names, list) or not all(isinstance(name, str | int) for name in names):
            raise InvalidInputs("columns must be a list of names")
        if not all(isinstance(row, list) and len(row) == len(names) for row in rows):
            raise InvalidInputs(f"each row must be a list of {len(names)} values")
        places = {name: place for place, name in enumerate(names)}
        if [*places] == [*range(len(self._types))]:
            places = dict(zip(self._types, places, strict=True))  # a DataFrame with no names
        wanted = {name: places[name] for name in self._types if name in places}
        return self._from_columns({name: [row[at] for row in rows] for name, at in wanted.items()})

    def read_csv(self, body: bytes) -> Array:
        import pandas as pd

        text = {
            name: "str" for name, known in self._types.items() if known and known.kind != NUMBER
        }
        checked = self._checked_csv(body)
        try:
            frame = pd.read_csv(checked, dtype=text, index_col=False)
        except ValueError:
            raise InvalidInputs(_NOT_CSV) from None
        return self.read_frame([*frame.columns], frame.to_numpy(object).tolist())

    def _checked_csv(self, body: bytes) -> io.StringIO:
        """Checks each line's width, and writes the CSV anew, so that pandas reads just those."""
        writer = csv.writer(checked := io.StringIO())
        try:
            lines = filter(None, csv.reader(io.StringIO(body.decode("utf-8-sig"), newline="")))
            if len(header := next(lines, [])) > self._max_columns:
                raise InvalidInputs("the CSV has too many columns")
            writer.writerow(header)
            for number, line in enumerate(lines, 1):
                self._limits.require_rows(number)
                if len(line) == len(header) + 1 and not line[-1]:
                    line.pop()  # some programs end each line with a comma
                if len(line) != len(header):
                    raise InvalidInputs(
                        f"the CSV's row {number} has {len(line)} cells, and its header "
                        f"{len(header)}"
                    )
                writer.writerow(line)
        except (UnicodeDecodeError, csv.Error):
            raise InvalidInputs(_NOT_CSV) from None
        checked.seek(0)
        return checked

    def _from_columns(self, columns: dict[str, Any]) -> Array:
        if len(columns) > self._max_columns:
            raise InvalidInputs("there are too many columns")
        if len({len(self._counted(column)) for column in columns.values()}) > 1:
            raise InvalidInputs("the columns differ in length")
        if not self._types:
            lists = [*columns.values()]
            return self._from_array(lists[0] if len(lists) == 1 else [*zip(*lists, strict=True)])
        if lacking := [name for name in self._types if name not in columns]:
            if len(columns) == 1 < len(self._types) and len(lacking) == len(self._types):
                return self.read_frame(None, *columns.values())  # one tensor, under its name
            raise InvalidInputs(
                f"the model takes the columns {some_of(lacking)}, too. If it does not, its "
                "operator can list those that it takes: --model-option columns=NAME,NAME"
            )
        return cells.from_columns([_cells(columns[n], known) for n, known in self._types.items()])

    def _from_array(self, rows: Sequence[Any]) -> Array:
        tensors = {"input": json_bodies.numbers(self._counted(rows))}
        return self._model.spec.kind.from_tensors(tensors, self._model.layout)

    def _counted(self, rows: Any) -> list[Any]:
        if not isinstance(rows, list) or not rows:
            raise InvalidInputs("send a list of one or more rows")
        self._limits.require_rows(len(rows))
        return rows


def _cells(column: list[Any], known: ColumnType | None) -> Any:
    """A column as numbers, or as text if it has any. A cell may come in a list of its own."""
    values = [each[0] if isinstance(each, list) and len(each) == 1 else each for each in column]
    present = [each for each in values if each is not None and each == each]
    if not all(isinstance(each, str | int | float) for each in present):
        raise InvalidInputs("a cell must be a number, text or null")
    takes_text = known is not None and known.kind != NUMBER and (known.long_integers or not present)
    if not (takes_text or any(isinstance(each, str) for each in present)):
        return json_bodies.numbers(values)
    texts = [
        None if v is None or v != v else v if isinstance(v, str) else label_text(v) for v in values
    ]
    return np.array(texts, object)
