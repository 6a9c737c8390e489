"""Rows of a table with named columns, as an array [rows, columns] of Python objects.

A column holds floats, with NaN for a missing one, or strings, with None for a missing one. So any
one cell shows its column's kind.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from xxhash import xxh3_64_intdigest

from leakgauge_models.arrays import Array

if TYPE_CHECKING:
    from pandas import DataFrame

_EXACT_INTEGERS = 2**53


def are_cells(inputs: Array) -> bool:
    return inputs.dtype.kind == "O"


def text_columns(cells: Array) -> Array:
    """A mask [columns]."""
    return np.array([any(not isinstance(c, float) for c in column) for column in cells[:1].T], bool)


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
        values[:, column] = [(each >> 11) / _EXACT_INTEGERS for each in hashes]
    return np.ascontiguousarray(np.where(np.isnan(values), np.nan, values + 0.0))


def row_bytes(cells: Array) -> Array:
    """[rows]: a bound on each row's size on the wire."""
    sizes = np.full(len(cells), 8 * cells.shape[1])
    for column in cells[:, text_columns(cells)].T:
        sizes += [len((text or "").encode()) for text in column]
    return sizes


def to_frame(cells: Array, names: Sequence[str]) -> "DataFrame":
    """With the types that pandas gives the same cells when it reads a CSV file."""
    import pandas as pd

    def typed(column: Array, is_text: bool) -> Any:
        if is_text:
            texts = pd.Series([np.nan if text is None else text for text in column], dtype=object)
            return texts.infer_objects() if texts.notna().any() else texts
        values = column.astype(np.float64)
        whole = (np.abs(values) < _EXACT_INTEGERS).all() and (values % 1 == 0).all()
        return values.astype(np.int64) if whole else values

    return pd.DataFrame(dict(zip(names, map(typed, cells.T, text_columns(cells)), strict=True)))
