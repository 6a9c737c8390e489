"""Rows of a table with named columns, as an array [rows, columns] of Python objects.

A column holds floats, with NaN for a missing one, or strings, with None for a missing one. So any
one cell shows its column's kind.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from leakgauge_models.common import Array, InputsRefused, some_of
from leakgauge_models.common.spelling import places_among
from leakgauge_models.inputs.column_types import EXACT_INTEGERS, ColumnType

if TYPE_CHECKING:
    from pandas import DataFrame

# A table's columns in order, each with its type where that is known.
ColumnTypes = Mapping[str, ColumnType | None]
Columns = ColumnTypes | None  # None where inputs are a plain array
TEXT_INPUT = ("(text)",)  # the one column of a model whose whole input is a text


def are_cells(inputs: Array) -> bool:
    """Whether the array holds a table's cells, and not plain numbers."""
    return inputs.dtype.kind == "O"


def is_text_input(columns: Iterable[str] | None) -> bool:
    return tuple(columns or ()) == TEXT_INPUT


def text_columns(cells: Array) -> Array:
    """A mask [columns] of those that hold text. An array of plain numbers has none."""
    if not len(cells) or not are_cells(cells):
        return np.zeros(cells.shape[1], bool)
    return np.array([not isinstance(cell, float) for cell in cells[0]], bool)


def from_columns(columns: Sequence[Any]) -> Array:
    """Joins columns, each an array of numbers or a sequence of text, into cells."""
    cells = np.empty((len(columns[0]), len(columns)), object)
    for number, column in enumerate(columns):
        numeric = isinstance(column, np.ndarray) and not are_cells(column)
        cells[:, number] = column.astype(np.float64) if numeric else column
    return cells


def numbers(inputs: Array) -> Array:
    """The inputs as float64, with NaN for text."""
    if not are_cells(inputs):
        return inputs.astype(np.float64)
    return np.where(text_columns(inputs), np.nan, inputs).astype(np.float64)


def as_matrix(inputs: Array, columns: Columns) -> Array:
    """The inputs for a model that takes numbers only. Text is refused."""
    if columns is None:
        return inputs
    if is_text_input(columns):
        raise InputsRefused(
            "The model takes numbers, and these records are texts. Give the whole Pipeline, a "
            "Hugging Face folder, or the pair (model, tokenizer).",
            "the model takes numbers only",
        )
    text = text_columns(inputs)
    if text.any():
        names = np.array(list(columns))[text]
        raise InputsRefused(
            f"The model takes numbers only, and {some_of(names)} holds text. "
            "Encode it as in training, or give the whole Pipeline. If it only names the records, "
            "give it as --id.",
            "the model takes numbers only",
        )
    return numbers(inputs)


def as_columns(inputs: Array, columns: Columns) -> dict[str, Array]:
    """Each named column [rows, 1], as text or as float64. Empty for a plain array."""
    if not columns:
        return {}
    named = {}
    for name, column, is_text in zip(columns, inputs.T, text_columns(inputs), strict=True):
        values = column if is_text else column.astype(np.float64)
        named[name] = values[:, None]
    return named


def as_argument(inputs: Array, columns: Columns) -> "DataFrame | Array | list[str]":
    """The inputs as a user's code is given them: a DataFrame, a list of texts, or an array."""
    if is_text_input(columns):
        return list(inputs[:, 0])
    return to_frame(inputs, columns) if columns else inputs.copy()


def rearranged(inputs: Array, names: Sequence[str] | None, wanted: Sequence[str] | None) -> Array:
    """Rows with the columns `names`, for a model that names `wanted`. Either may be None."""
    if not wanted:
        return inputs
    return inputs[:, places_among(names, wanted)] if names else inputs.astype(object)


def to_frame(cells: Array, columns: Sequence[str] | ColumnTypes) -> "DataFrame":
    """The rows as a DataFrame. A column of unknown type gets what pandas gives it in a CSV file."""
    import pandas as pd

    types = columns if isinstance(columns, Mapping) else dict.fromkeys(columns)
    restored = {
        name: (known or _guessed_type(column)).restore(column)
        for (name, known), column in zip(types.items(), cells.T, strict=True)
    }
    return pd.DataFrame(restored)


def _guessed_type(column: Array) -> ColumnType:
    if len(column) and not isinstance(column[0], float):
        return ColumnType(dtype="str")
    exact = (np.abs(column.astype(np.float64)) < EXACT_INTEGERS).all()
    return ColumnType(dtype="int64" if exact else "float64")
