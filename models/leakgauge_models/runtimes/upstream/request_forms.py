"""The forms in which a request to a JSON endpoint may hold its rows, and how each is written."""

import csv
import io
from collections.abc import Mapping
from typing import Any

from leakgauge_models.common import Array
from leakgauge_models.inputs import Columns, cells, kind_of_columns
from leakgauge_models.inputs.column_types import ColumnType
from leakgauge_models.runtimes.server_options import ServerOptions
from leakgauge_models.runtimes.upstream.dialects import AZURE, MLFLOW, PLAIN, SAGEMAKER, VERTEX

LISTS = "lists"  # each row is a list
BARE = "bare lists"  # the same, as the whole body
CSV = "CSV"  # with no header
OBJECTS = "objects"  # each row is an object, with a key for each column
WRAPPED = "wrapped"  # the same with each cell in a list, as KServe takes it
STRINGS = "objects of strings"  # the same with each cell as text, as Vertex's AutoML may take it
SPLIT = "MLflow's frame"  # of "columns" and "data"
INDEXED = "a frame"  # the same with an "index", as Azure ML takes it
TEXTS = "texts"  # each row is a string
BY_POSITION = LISTS, BARE, CSV


def likely_forms(
    dialect: str, inputs: Array, columns: Columns, options: ServerOptions
) -> list[str]:
    """Lists the forms that a server may take, in the order in which to try them."""
    if kind_of_columns(columns).is_one_value:
        return [TEXTS]
    # scikit-learn's container takes CSV too, but fails on a single row of it.
    unnamed = [BARE, CSV, LISTS] if dialect == SAGEMAKER else [LISTS]
    if not columns or options.rows == LISTS or options.shape:
        return unnamed
    named = {
        MLFLOW: [SPLIT],
        SAGEMAKER: [SPLIT],
        AZURE: [INDEXED],
        VERTEX: [OBJECTS, STRINGS],
        PLAIN: [OBJECTS],
    }.get(dialect, [OBJECTS, WRAPPED])
    if options.rows:
        return named
    # MLflow must get its frame first, since it would take a CSV's first row for the header.
    if dialect in (MLFLOW, SAGEMAKER, AZURE) or cells.text_columns(inputs).any():
        return [*named, *unnamed]
    return [*unnamed, *named]


def rows_in(form: str, inputs: Array, columns: Columns, missing: float | None) -> Any:
    """Writes the inputs in one of the forms. `missing` takes the place of each missing cell."""
    if not columns:
        return (inputs.reshape(len(inputs), -1) if form == CSV else inputs).tolist()
    if form == TEXTS:
        return inputs[:, 0].tolist()
    typed = [
        _column(column, column_type, missing)
        for column, column_type in zip(inputs.T, columns.values(), strict=False)
    ]
    rows = list(zip(*typed, strict=True))
    if form in BY_POSITION:
        return rows
    if form == SPLIT:
        return {"columns": list(columns), "data": rows}
    if form == INDEXED:
        return {"columns": list(columns), "index": list(range(len(rows))), "data": rows}
    if form == WRAPPED:
        rows = [tuple([cell] for cell in row) for row in rows]
    if form == STRINGS:
        rows = [tuple(None if cell is None else str(cell) for cell in row) for row in rows]
    return [dict(zip(columns, row, strict=True)) for row in rows]


def add_ids(rows: Any, form: str, ids: Mapping[str, list[Any]]) -> None:
    """Adds each row's ids to it, in a form that names its cells."""
    for key, column in ids.items():
        if form in (SPLIT, INDEXED):
            rows["columns"].append(key)
            rows["data"] = [(*row, cell) for row, cell in zip(rows["data"], column, strict=True)]
        elif form in (OBJECTS, STRINGS):
            for row, cell in zip(rows, column, strict=True):
                if cell is not None:
                    row[key] = cell


def csv_body(rows: Any) -> bytes:
    """Writes rows with no header. A missing cell is empty, and true and false are 1 and 0."""

    def written(cell: Any) -> Any:
        if isinstance(cell, bool):
            return int(cell)
        return None if cell != cell else cell  # NaN differs from itself

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(written, row) for row in rows)
    return text.getvalue().encode()


def _column(column: Array, known: ColumnType | None, missing: float | None) -> list[Any]:
    """Writes a column's cells as their owner would write them: 3 and true, not 3.0 and 1.0."""
    dtype = known.dtype.lower() if known else ""

    def written(cell: Any) -> Any:
        if cell is None or cell != cell:
            return missing
        if isinstance(cell, str):
            return int(cell) if known and known.long_integers and cell.isdecimal() else cell
        if dtype.startswith("bool") and cell in (0, 1):
            return bool(cell)
        return int(cell) if dtype.startswith(("int", "uint")) and cell % 1 == 0 else cell

    return [written(cell) for cell in column]
