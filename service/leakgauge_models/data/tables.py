"""A table as labelled records."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from leakgauge_models.common import LeakgaugeError, some_of
from leakgauge_models.common.spelling import in_order, label_text, plain
from leakgauge_models.data.columns import ColumnRequest, typed_columns
from leakgauge_models.data.compressed import COMPRESSIONS
from leakgauge_models.data.csv_files import read_csv
from leakgauge_models.data.dataset import MANY_LABELS, NO_LABEL, Dataset
from leakgauge_models.data.schema import (
    INPUT_NAMES,
    LABEL_NAMES,
    TableOptions,
    TableSchema,
    model_types,
)
from leakgauge_models.data.sheets import HeaderNames, Sheet
from leakgauge_models.data.texts import text_column, texts_in
from leakgauge_models.data.typed_tables import read_feather, read_json_lines, read_parquet
from leakgauge_models.data.workbooks import read_workbook
from leakgauge_models.inputs import TEXT_INPUT, cells, numerals
from leakgauge_models.inputs.column_types import NUMBER, TEXT, ColumnType

_DELIMITED, _JSON_LINES = (".csv", ".tsv", ".txt"), (".jsonl", ".ndjson")
_WORKBOOKS = (".xlsx", ".xlsm")
_TYPED = {
    **dict.fromkeys([".parquet", ".pq"], read_parquet),
    **dict.fromkeys([".feather", ".arrow"], read_feather),
    **dict.fromkeys(_JSON_LINES, read_json_lines),
}
SUFFIXES = {*_DELIMITED, *_WORKBOOKS, *_TYPED}
_NO_LABEL = {"", "nan", "#n/a"}
_LONGEST_ID = 256
_LEADING_ZERO = re.compile(r"\n0\d")


def suffix_of(path: Path) -> str:
    """The suffix that says how to read a table: for one of compressed text, the one before."""
    last, inner = path.suffix.lower(), Path(path.stem).suffix.lower()
    return inner if last in COMPRESSIONS and inner in (*_DELIMITED, *_JSON_LINES) else last


def read_sheet(path: Path, options: TableOptions, schema: TableSchema | None = None) -> Sheet:
    if (suffix := suffix_of(path)) in _TYPED:
        return _TYPED[suffix](path)
    read = read_workbook if suffix in _WORKBOOKS else read_csv
    if options.input or (schema and not schema.has_labels):
        return read(path, HeaderNames([options.input] if options.input else INPUT_NAMES, True))
    return read(path, HeaderNames([options.label] if options.label else LABEL_NAMES))


def table_of(sheet: Sheet, options: TableOptions, schema: TableSchema) -> Dataset:
    """Makes records of the schema's columns, or else of all but the label and the id."""
    label, ids = _label_column(sheet, options, schema), id_column(sheet, options)
    is_text = bool(options.input) or schema.is_text
    names = TEXT_INPUT if is_text else schema.columns or input_columns(sheet, options)
    if not names:
        raise LeakgaugeError(f"{sheet.source} has no column besides its label and id.")
    labels = _labels(sheet, label, options) if label else [*NO_LABEL] * len(sheet.row_numbers)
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
        if is_guessed and _LEADING_ZERO.search("\n".join(["", *sheet.columns[each.name]])):
            yield (
                f"In the column {each.name!r}, digits with leading zeros were read as numbers. "
                "If training read them as text, name the column with --text."
            )


def input_columns(sheet: Sheet, options: TableOptions) -> tuple[str, ...]:
    person = options.person and sheet.find(options.person)
    others = _label_column(sheet, options, TableSchema()), id_column(sheet, options), person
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


def _label_column(sheet: Sheet, options: TableOptions, schema: TableSchema) -> str | None:
    if not schema.has_labels:
        return None
    if options.label:
        return sheet.require(options.label, "--label")
    usual = [name for name in sheet.columns if plain(name) in LABEL_NAMES]
    if options.input and not usual and not schema.is_text:
        return None  # the model is not known yet, and may be a language model
    if len(usual) != 1:
        raise LeakgaugeError(
            f"Name the label's column in {sheet.source} with --label. "
            f"It has {some_of(sheet.columns, 12)}."
        )
    return usual[0]


def _labels(sheet: Sheet, column: str, options: TableOptions) -> list[str]:
    labels = ["" if cell is None else label_text(cell) for cell in sheet.columns[column]]
    spellings: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        if label.lower() in _NO_LABEL:
            raise sheet.fault(column, labels.index(label), "the label is missing.")
        if (first := spellings.setdefault(plain(label), label)) != label:
            alike = unicodedata.normalize("NFC", label) == unicodedata.normalize("NFC", first)
            spelling = "written with another form of its accents" if alike else some_of([first])
            problem = f"the label {some_of([label])} is {spelling} elsewhere. Use one."
            raise sheet.fault(column, labels.index(label), problem)
    written = (
        {*sheet.columns[column]}
        if sheet.is_written(column) and len(spellings) > MANY_LABELS
        else ()
    )
    if _are_measurements({cell.strip() for cell in written if isinstance(cell, str)}):
        asked = ColumnRequest(column, ColumnType(dtype="float64"), False, frozenset())
        return [*map(label_text, typed_columns(sheet, [asked], options)[0][0])]
    return labels


def _are_measurements(texts: set[str]) -> bool:
    """Whether these are numbers, with a comma that takes the file's settings to read."""
    return any("," in text for text in texts) and bool(numerals.decimal_marks(texts))


def ids_in(sheet: Sheet, column: str | None) -> list[str]:
    if column is None:
        return [str(row) for row in range(len(sheet.row_numbers))]
    given, rows = sheet.columns[column], dict[str, int]()
    for row, cell in enumerate(given):
        name = label_text(cell) if isinstance(given, np.ndarray) else (cell or "").strip()
        if not 0 < len(name) <= _LONGEST_ID:
            raise sheet.fault(column, row, f"an id has 1 to {_LONGEST_ID} characters.")
        if (first := rows.setdefault(name, row)) != row:
            problem = f"the id {some_of([name])} is repeated from row {sheet.row_numbers[first]}."
            raise sheet.fault(column, row, problem)
    return list(rows)
