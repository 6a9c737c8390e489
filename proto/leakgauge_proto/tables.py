"""Cells to Table messages and back.

Cells are an array [rows, columns] of Python objects. A column holds floats, with NaN for a missing
one, or strings, with None for a missing one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from leakgauge_proto import prediction_pb2 as wire
from leakgauge_proto.tensors import MalformedTensor


def encode_table(cells: npt.NDArray[Any], names: Sequence[str]) -> wire.Table:
    table = wire.Table()
    for name, values in zip(names, cells.T.tolist(), strict=True):
        column = table.columns.add(name=name)
        if isinstance(values[0], float):
            column.numbers.values.extend(values)
        else:
            column.texts.values.extend(value or "" for value in values)
            column.texts.missing.extend(row for row, value in enumerate(values) if value is None)
    return table


def decode_table(table: wire.Table, names: Sequence[str]) -> npt.NDArray[Any]:
    """Returns the cells with their columns in the order of `names`, whatever the order sent."""
    sent = {column.name: column for column in table.columns}
    if len(table.columns) != len(names) or set(sent) != set(names):
        raise MalformedTensor("a table must have each of the model's input_columns once")
    columns = [_values(sent[name]) for name in names]
    if not columns or not columns[0] or len(set(map(len, columns))) > 1:
        raise MalformedTensor("a table's columns must have one length, above 0")
    return np.array(columns, object).T


def _values(column: wire.Column) -> list[Any]:
    if column.HasField("numbers"):
        return list(column.numbers.values)
    values: list[Any] = list(column.texts.values)
    if max(column.texts.missing, default=-1) >= len(values):
        raise MalformedTensor("a column marks a row that it lacks as missing")
    for row in column.texts.missing:
        values[row] = None
    return values
