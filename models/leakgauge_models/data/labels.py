"""A table's column of labels."""

import unicodedata
from collections.abc import Collection

import numpy as np

from leakgauge_models.common import LeakgaugeError, some_of
from leakgauge_models.common.spelling import label_text, plain
from leakgauge_models.data.columns import MISSING_MARKS, ColumnRequest, typed_columns
from leakgauge_models.data.dataset import MANY_LABELS
from leakgauge_models.data.schema import LABEL_NAMES, TableOptions, TableSchema
from leakgauge_models.data.sheets import Sheet
from leakgauge_models.inputs import numerals
from leakgauge_models.inputs.column_types import ColumnType

_SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
_NO_LABEL = {"", "nan", *_SPREADSHEET_ERRORS}


def label_column(sheet: Sheet, options: TableOptions, schema: TableSchema) -> str | None:
    """The column that --label names, or else the one with a usual name. None if none is needed."""
    if not schema.has_labels:
        return None
    if options.label:
        return sheet.require(options.label, "--label")
    usual = [name for name in sheet.columns if plain(name) in LABEL_NAMES]
    if options.input and not usual and not schema.kind.is_one_value:
        return None  # the model is not known yet, and may be a language model
    if len(usual) != 1:
        raise LeakgaugeError(
            f"Name the label's column in {sheet.source} with --label. "
            f"It has {some_of(sheet.columns, 12)}."
        )
    return usual[0]


def written_labels(sheet: Sheet, column: str) -> list[str]:
    """Each row's label as text, with "" for an empty cell."""
    return ["" if cell is None else label_text(cell) for cell in sheet.columns[column]]


def missing_among(labels: Collection[str], options: TableOptions, schema: TableSchema) -> set[str]:
    """Those of the distinct `labels` that stand for no label."""
    stated = {plain(label_text(mark)) for mark in options.missing}
    numbers = {label for label in labels if numerals.decimal_marks([label])}
    words = set(labels) - numbers
    marks = _NO_LABEL | stated
    # Among words, "NA" and "None" may well be classes.
    if numbers and all(plain(word) in marks | MISSING_MARKS for word in words):
        marks |= MISSING_MARKS
    missing = {word for word in words if plain(word) in marks}
    # A 0 or a -1 that marks a missing input is still a class, unless labels are measurements.
    if len(numbers) > MANY_LABELS:
        missing |= numbers & stated
    classes = {plain(label_text(name)) for name in schema.classes} - {""}
    return {label for label in missing if plain(label) not in classes}


def labels_in(sheet: Sheet, column: str, options: TableOptions) -> list[str]:
    """Each row's label. Refuses one that is spelt in two ways."""
    labels = written_labels(sheet, column)
    spellings: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        if label in ("inf", "-inf") and isinstance(sheet.columns[column], np.ndarray):
            raise sheet.fault(column, labels.index(label), "the label is infinite.")
        first = spellings.setdefault(plain(label), label)
        if first != label:
            alike = unicodedata.normalize("NFC", label) == unicodedata.normalize("NFC", first)
            spelling = "written with another form of its accents" if alike else some_of([first])
            problem = f"the label {some_of([label])} is {spelling} elsewhere. Use one."
            raise sheet.fault(column, labels.index(label), problem)
    if sheet.may_spell_numbers(column) and len(spellings) > MANY_LABELS:
        written = {cell.strip() for cell in sheet.columns[column] if isinstance(cell, str)}
        if _are_measurements(written):
            asked = ColumnRequest(column, ColumnType(dtype="float64"), False, frozenset())
            (numbers,), _ = typed_columns(sheet, [asked], options)
            return [label_text(number) for number in numbers]
    return labels


def _are_measurements(texts: set[str]) -> bool:
    """Whether these are numbers, with a comma that takes the file's settings to read."""
    return any("," in text for text in texts) and bool(numerals.decimal_marks(texts))
