"""A table as labelled records."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from leakgauge_models.common import LeakgaugeError, some_of
from leakgauge_models.common.spelling import in_order, label_text
from leakgauge_models.data.columns import ColumnRequest, typed_columns
from leakgauge_models.data.compressed import COMPRESSIONS
from leakgauge_models.data.csv_files import read_csv
from leakgauge_models.data.dataset import NO_LABEL, Dataset
from leakgauge_models.data.headers import HeaderNames
from leakgauge_models.data.labels import label_column, labels_in
from leakgauge_models.data.schema import (
    INPUT_NAMES,
    LABEL_NAMES,
    TableOptions,
    TableSchema,
    model_types,
)
from leakgauge_models.data.sheets import Sheet
from leakgauge_models.data.texts import text_column, texts_in
from leakgauge_models.data.typed_tables import read_feather, read_json_lines, read_parquet
from leakgauge_models.data.workbooks import read_workbook
from leakgauge_models.inputs import TEXT_INPUT, cells
from leakgauge_models.inputs.column_types import NUMBER, TEXT, ColumnType

_DELIMITED, _JSON_LINES = (".csv", ".tsv", ".txt"), (".jsonl", ".ndjson")
_WORKBOOKS = (".xlsx", ".xlsm")
_TYPED = {
    **dict.fromkeys([".parquet", ".pq"], read_parquet),
    **dict.fromkeys([".feather", ".arrow"], read_feather),
}
SUFFIXES = {*_DELIMITED, *_JSON_LINES, *_WORKBOOKS, *_TYPED}
_LONGEST_ID = 256
_LEADING_ZERO = re.compile(r"\n0\d")


def suffix_of(path: Path) -> str:
    """The suffix that says how to read a table: for one of compressed text, the one before."""
    last, inner = path.suffix.lower(), Path(path.stem).suffix.lower()
    return inner if last in COMPRESSIONS and inner in (*_DELIMITED, *_JSON_LINES) else last


def read_sheet(path: Path, options: TableOptions, schema: TableSchema | None = None) -> Sheet:
    if not path.stat().st_size:
        raise LeakgaugeError(f"{path} is empty.")
    if (suffix := suffix_of(path)) in _TYPED:
        return _TYPED[suffix](path)
    if suffix in _JSON_LINES:
        return read_json_lines(path, options.encoding)
    if options.input or (schema and not schema.has_labels):
        names = HeaderNames([options.input] if options.input else INPUT_NAMES, of_text=True)
    else:
        names = HeaderNames([options.label] if options.label else LABEL_NAMES)
    if suffix in _WORKBOOKS:
        return read_workbook(path, names)
    return read_csv(path, names, options.encoding)


def table_of(sheet: Sheet, options: TableOptions, schema: TableSchema) -> Dataset:
    """Makes records of the schema's columns, or else of all but the label and the id.

    Every row becomes one, so give it the sheet that `record_rows` gives.
    """
    label, ids = label_column(sheet, options, schema), id_column(sheet, options)
    is_text = bool(options.input) or schema.is_text
    names = TEXT_INPUT if is_text else schema.columns or input_columns(sheet, options)
    if not names:
        raise LeakgaugeError(f"{sheet.source} has no column besides its label and id.")
    labels = labels_in(sheet, label, options) if label else [*NO_LABEL] * len(sheet)
    classes = in_order(labels)
    index = {name: number for number, name in enumerate(classes)}
    asked = [] if is_text else _asked(sheet, names, options, schema)
    columns, types = typed_columns(sheet, asked, options)
    if is_text:
        column = text_column(sheet, options, schema, (label, ids))
        columns, types = [texts_in(sheet, column)], (ColumnType(dtype="str"),)
    return Dataset(
        x=cells.from_columns(columns),
        y=np.array([index[name] for name in labels], np.int64),
        ids=np.array(ids_in(sheet, ids)),
        classes=classes,
        columns=names,
        types=types,
        notes=tuple(_on_lost_zeros(sheet, asked, types)),
    )


def _on_lost_zeros(
    sheet: Sheet, asked: list[ColumnRequest], types: Sequence[ColumnType]
) -> Iterator[str]:
    for each, found in zip(asked, types, strict=False):
        is_guessed = sheet.is_written(each.name) and each.kind is None and found.kind == NUMBER
        if not is_guessed:
            continue
        if _LEADING_ZERO.search("\n".join(["", *filter(None, sheet.columns[each.name])])):
            yield (
                f"In the column {each.name!r}, digits with leading zeros were read as numbers. "
                "If training read them as text, name the column with --text."
            )


def input_columns(sheet: Sheet, options: TableOptions) -> tuple[str, ...]:
    person = options.person and sheet.find(options.person)
    others = label_column(sheet, options, TableSchema()), id_column(sheet, options), person
    return tuple(name for name in sheet.columns if name not in others)


def _asked(
    sheet: Sheet, names: Sequence[str], options: TableOptions, schema: TableSchema
) -> list[ColumnRequest]:
    found = [sheet.require(name, "an input of the model") for name in names]
    text = {sheet.require(name, "--text") for name in options.text}
    stored = [sheet.types.get(column) for column in found]
    known = model_types(schema, names, stored, lambda place: sheet.columns[found[place]])
    asked, model_text = [], {*schema.text, *schema.categories}
    for name, column, of_model in zip(names, found, known, strict=True):
        if column in text and of_model and of_model.kind != TEXT:
            of_model = None
        levels = (of_model.categories or ()) if of_model else ()
        categories = schema.categories.get(name) or {c for c in levels if isinstance(c, str)}
        is_text = column in text or name in model_text
        asked.append(ColumnRequest(column, of_model, is_text, frozenset(categories)))
    return asked


def id_column(sheet: Sheet, options: TableOptions) -> str | None:
    found = sheet.require(options.id, "--id") if options.id else sheet.find("id")
    # A person's id is repeated, so her records are known by their row numbers.
    return None if options.person and found == sheet.find(options.person) else found


def ids_in(sheet: Sheet, column: str | None) -> list[str]:
    if column is None:
        return [str(place) for place in sheet.places]
    given, rows = sheet.columns[column], dict[str, int]()
    for row, cell in enumerate(given):
        name = label_text(cell) if isinstance(given, np.ndarray) else (cell or "").strip()
        if not 0 < len(name) <= _LONGEST_ID:
            raise sheet.fault(column, row, f"an id has 1 to {_LONGEST_ID} characters.")
        if (first := rows.setdefault(name, row)) != row:
            problem = f"the id {some_of([name])} is repeated from row {sheet.row_numbers[first]}."
            raise sheet.fault(column, row, problem)
    return list(rows)
