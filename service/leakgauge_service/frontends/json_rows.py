"""Reads the rows of a JSON or CSV request, in the forms that model servers take."""

import csv
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from leakgauge_models.common import Array, label_text, some_of
from leakgauge_models.inputs import cells, kind_of_columns
from leakgauge_models.inputs.base import InvalidInputs
from leakgauge_models.inputs.column_types import NUMBER, ColumnType
from leakgauge_models.runtimes import ModelAdapter
from leakgauge_proto import json_bodies
from leakgauge_service.limits.work import WorkLimits

_NOT_CSV = "the body is not CSV in UTF-8, with a header if the model takes one"
# The csv module's own limit is 128 KiB. Here a cell is bounded by the body's size.
csv.field_size_limit(2**29)


class RowReader:
    """Turns the rows of a request into the model's inputs, and checks their size as it goes."""

    def __init__(self, model: ModelAdapter, limits: WorkLimits) -> None:
        self._model = model
        self._types = model.column_types or {}  # empty for a model that takes a plain array
        self._takes_bare_values = kind_of_columns(self._types).is_one_value
        self._limits = limits
        # A client may send columns that the model does not take, such as an id.
        self._max_columns = 2 * math.prod(model.spec.shape) + 64

    def is_lone_record(self, sent: Any) -> bool:
        """Whether this is one record by itself, and not a list of rows or an object of columns."""
        if isinstance(sent, dict):
            columns = [value for name, value in sent.items() if name in self._types]
            return bool(columns) and not any(isinstance(value, list) for value in columns)
        if self._takes_bare_values:
            return isinstance(sent, str)
        shape = self._model.layout.native
        is_flat = isinstance(sent, list) and not any(isinstance(cell, list | dict) for cell in sent)
        return is_flat and shape == (len(sent),) and len(sent) > 1

    def read(self, sent: Any) -> Array:
        """Reads a list of rows, each a list or an object; or an object of columns."""
        if isinstance(sent, dict):
            return self._from_columns(sent)
        rows = self._counted(sent)
        if self._takes_bare_values and not isinstance(rows[0], list | dict):
            return self._from_columns(dict.fromkeys(self._types, rows))
        if isinstance(rows[0], list) and rows[0] and isinstance(rows[0][0], dict):
            # KServe's instance may be a list of records.
            rows = self._counted([row for instance in rows for row in self._counted(instance)])
        if not all(isinstance(row, dict) for row in rows):
            return self.read_frame(None, rows)
        return self._from_objects(rows)

    def _from_objects(self, rows: list[dict[str, Any]]) -> Array:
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
        if names is None:
            names = list(self._types)
        if not isinstance(names, list) or not all(isinstance(name, str | int) for name in names):
            raise InvalidInputs("columns must be a list of names")
        if not all(isinstance(row, list) and len(row) == len(names) for row in rows):
            raise InvalidInputs(f"each row must be a list of {len(names)} values")
        places = {name: place for place, name in enumerate(names)}
        if list(places) == list(range(len(self._types))):
            places = dict(zip(self._types, places, strict=True))  # a DataFrame with no names
        wanted = {name: places[name] for name in self._types if name in places}
        return self._from_columns({name: [row[at] for row in rows] for name, at in wanted.items()})

    def read_csv(self, body: bytes, has_header: bool = True) -> Array:
        """Reads CSV. Without a header, its columns are the model's, in their order."""
        import pandas as pd

        text_columns = {
            name: "str" for name, known in self._types.items() if known and known.kind != NUMBER
        }
        checked = self._checked_csv(body, has_header)
        try:
            frame = pd.read_csv(checked, dtype=text_columns, index_col=False)
        except ValueError:
            raise InvalidInputs(_NOT_CSV) from None
        if not (has_header or self._types):
            return self._from_array(
                json_bodies.numbers(frame).reshape(-1, *self._model.layout.native).tolist()
            )
        return self.read_frame(list(frame.columns), frame.to_numpy(object).tolist())

    def _checked_csv(self, body: bytes, has_header: bool) -> io.StringIO:
        """Checks each line's width, and writes the CSV anew, so that pandas reads just those."""
        checked = io.StringIO()
        writer = csv.writer(checked)
        try:
            reader = csv.reader(io.StringIO(body.decode("utf-8-sig"), newline=""))
            lines = (line for line in reader if line)
            header = next(lines, []) if has_header else self._own_header()
            if len(header) > self._max_columns:
                raise InvalidInputs("the CSV has too many columns")
            writer.writerow(header)
            for number, line in enumerate(lines, 1):
                self._limits.require_rows(number)
                if len(line) == len(header) + 1 and not line[-1]:
                    line.pop()  # some programs end each line with a comma
                if len(line) != len(header):
                    wanted = "its header" if has_header else "the model takes"
                    raise InvalidInputs(
                        f"the CSV's row {number} has {len(line)} cells, and {wanted} {len(header)}"
                    )
                writer.writerow(line)
        except (UnicodeDecodeError, csv.Error):
            raise InvalidInputs(_NOT_CSV) from None
        checked.seek(0)
        return checked

    def _own_header(self) -> list[str]:
        return list(self._types or map(str, range(math.prod(self._model.spec.shape))))

    def _from_columns(self, columns: dict[str, Any]) -> Array:
        if len(columns) > self._max_columns:
            raise InvalidInputs("there are too many columns")
        if len({len(self._counted(column)) for column in columns.values()}) > 1:
            raise InvalidInputs("the columns differ in length")
        if not self._types:
            lists = list(columns.values())
            return self._from_array(lists[0] if len(lists) == 1 else list(zip(*lists, strict=True)))
        if lacking := [name for name in self._types if name not in columns]:
            if len(columns) == 1 and len(self._types) > 1 and len(lacking) == len(self._types):
                (tensor,) = columns.values()  # which has all the columns, under a name of its own
                return self.read_frame(None, tensor)
            raise InvalidInputs(
                f"the model takes the columns {some_of(lacking)}, too. If it does not, its "
                "operator can list those that it takes: --model-option columns=NAME,NAME"
            )
        return cells.from_columns(
            [_cells(columns[name], known) for name, known in self._types.items()]
        )

    def _from_array(self, rows: Sequence[Any]) -> Array:
        tensors = {"input": json_bodies.numbers(self._counted(rows))}
        return self._model.spec.kind.from_tensors(tensors, self._model.layout)

    def _counted(self, rows: Any) -> list[Any]:
        """Returns the rows, once they are known to be a list that is within the limit."""
        if not isinstance(rows, list) or not rows:
            raise InvalidInputs("send a list of one or more rows")
        self._limits.require_rows(len(rows))
        return rows


def _cells(column: list[Any], known: ColumnType | None) -> Any:
    """Reads a column as numbers, or as text if it has any. A cell may come in a list of its own."""
    values = [cell[0] if isinstance(cell, list) and len(cell) == 1 else cell for cell in column]
    present = [cell for cell in values if cell is not None and cell == cell]  # NaN is not itself
    if not all(isinstance(cell, str | int | float) for cell in present):
        raise InvalidInputs("a cell must be a number, text or null")
    takes_text = known is not None and known.kind != NUMBER and (known.long_integers or not present)
    if not (takes_text or any(isinstance(cell, str) for cell in present)):
        return json_bodies.numbers(values)
    return np.array([_as_text(cell) for cell in values], object)


def _as_text(cell: str | float | None) -> str | None:
    if isinstance(cell, str):
        return cell
    if cell is None or cell != cell:
        return None
    return label_text(cell)
