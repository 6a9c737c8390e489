"""A CSV or Parquet table as labelled records."""

from pathlib import Path

import numpy as np

from leakgauge_models import cells
from leakgauge_models.data.columns import typed_columns
from leakgauge_models.data.dataset import Dataset
from leakgauge_models.data.sheets import Sheet, read_csv, read_parquet
from leakgauge_models.data.table_options import LABEL_NAMES, TableOptions, Wanted, plain
from leakgauge_models.errors import LeakgaugeError, some_of
from leakgauge_models.labels import in_order, label_text

_PARQUET = {".parquet", ".pq"}
SUFFIXES = {".csv", ".tsv", ".txt", *_PARQUET}
_NO_LABEL = {"", "nan", "#n/a"}
_LONGEST_ID = 256


def load_table(path: Path, options: TableOptions, wanted: Wanted) -> Dataset:
    sheet = read_sheet(path, options)
    label = _label_column(sheet, options)
    id_column = sheet.require(options.id, "--id") if options.id else sheet.find("id")
    names = wanted.columns or tuple(n for n in sheet.columns if n not in (label, id_column))
    if not names:
        raise LeakgaugeError(f"{path} has no column besides its label and id.")
    found = [sheet.require(name, "an input of the model") for name in names]
    text = {sheet.require(name, "--text"): frozenset[str]() for name in options.text}
    for name, column in zip(names, found, strict=True):
        if name in wanted.text or name in wanted.categories:
            text[column] = wanted.categories.get(name, frozenset())
    labels = _labels(sheet, label)
    classes = in_order(labels)
    index = {name: number for number, name in enumerate(classes)}
    return Dataset(
        x=cells.from_columns(typed_columns(sheet, found, text, options)),
        y=np.array([index[name] for name in labels], np.int64),
        ids=np.array(_ids(sheet, id_column)),
        classes=classes,
        columns=names,
    )


def read_sheet(path: Path, options: TableOptions) -> Sheet:
    if path.suffix.lower() in _PARQUET:
        return read_parquet(path)
    return read_csv(path, [options.label] if options.label else LABEL_NAMES)


def _label_column(sheet: Sheet, options: TableOptions) -> str:
    if options.label:
        return sheet.require(options.label, "--label")
    usual = [name for name in sheet.columns if plain(name) in LABEL_NAMES]
    if len(usual) != 1:
        raise LeakgaugeError(
            f"Name the label's column in {sheet.path} with --label. "
            f"It has {some_of(sheet.columns, 12)}."
        )
    return usual[0]


def _labels(sheet: Sheet, column: str) -> list[str]:
    labels = ["" if cell is None else label_text(cell) for cell in sheet.columns[column]]
    spellings: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        if label.lower() in _NO_LABEL:
            raise sheet.fault(column, labels.index(label), "the label is missing.")
        if (first := spellings.setdefault(plain(label), label)) != label:
            problem = f"the label {some_of([label])} is {some_of([first])} elsewhere. Use one."
            raise sheet.fault(column, labels.index(label), problem)
    return labels


def _ids(sheet: Sheet, column: str | None) -> list[str]:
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
