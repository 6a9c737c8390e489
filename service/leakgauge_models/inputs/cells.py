"""Rows of a table with named columns, as an array [rows, columns] of Python objects.

A column holds floats, with NaN for a missing one, or strings, with None for a missing one. So any
one cell shows its column's kind.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from xxhash import xxh3_64_intdigest

from leakgauge_models.common.arrays import Array
from leakgauge_models.inputs.column_types import EXACT_INTEGERS, ColumnType

if TYPE_CHECKING:
    from pandas import DataFrame

# A table's columns in order, each with its type where that is known.
ColumnTypes = Mapping[str, ColumnType | None]


def are_cells(inputs: Array) -> bool:
    return inputs.dtype.kind == "O"


def text_columns(cells: Array) -> Array:
    """A mask [columns]."""
    if not len(cells):
        return np.zeros(cells.shape[1], bool)
    return np.array([not isinstance(cell, float) for cell in cells[0]], bool)


def from_columns(columns: Sequence[Any]) -> Array:
    """Each column is an array of numbers, or a sequence of text."""
    cells = np.empty((len(columns[0]), len(columns)), object)
    for number, column in enumerate(columns):
        numeric = isinstance(column, np.ndarray) and not are_cells(column)
        cells[:, number] = column.astype(np.float64) if numeric else column
    return cells


def numbers(inputs: Array) -> Array:
    """As float64, with NaN for text."""
    if not are_cells(inputs):
        return inputs.astype(np.float64)
    return np.where(text_columns(inputs), np.nan, inputs).astype(np.float64)


def comparable(inputs: Array) -> Array:
    """Numbers whose bytes are equal for equal rows. Text is hashed into [0, 1)."""
    if not are_cells(inputs):
        return inputs
    values = numbers(inputs)
    for column in np.flatnonzero(text_columns(inputs)):
        hashes = (xxh3_64_intdigest((text or "").encode()) for text in inputs[:, column])
        values[:, column] = [(each >> 11) / EXACT_INTEGERS for each in hashes]
    return np.ascontiguousarray(np.where(np.isnan(values), np.nan, values + 0.0))


def row_bytes(cells: Array) -> Array:
    """[rows]: a bound on each row's size on the wire."""
    sizes = np.full(len(cells), 8 * cells.shape[1])
    for column in cells[:, text_columns(cells)].T:
        sizes += [len((text or "").encode()) for text in column]
    return sizes


def to_frame(cells: Array, columns: Sequence[str] | ColumnTypes) -> "DataFrame":
    """The rows as a DataFrame. A column of unknown type gets what pandas gives it in a CSV file."""
    import pandas as pd

    types = columns if isinstance(columns, Mapping) else dict.fromkeys(columns)
    restored = {
        name: (known or _guessed(column)).restore(column)
        for (name, known), column in zip(types.items(), cells.T, strict=True)
    }
    return pd.DataFrame(restored)


def _guessed(column: Array) -> ColumnType:
    if len(column) and not isinstance(column[0], float):
        return ColumnType(dtype="str")
    exact = (np.abs(column.astype(np.float64)) < EXACT_INTEGERS).all()
    return ColumnType(dtype="int64" if exact else "float64")
