"""Which of a table's rows are records: not those with no label, nor a last row of totals."""

from typing import NamedTuple

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.common.spelling import plain
from leakgauge_models.data.labels import label_column, missing_among, written_labels
from leakgauge_models.data.schema import TableOptions, TableSchema, reads_one_text
from leakgauge_models.data.sheets import Sheet

# What spreadsheets write before a row of totals.
_TOTALS = {"total", "totals", "grand total", "sum", "summe", "ergebnis", "totale", "totaal"}


class LeftOut(NamedTuple):
    """The rows of one table that are no records."""

    unlabelled: int = 0
    marks: frozenset[str] = frozenset()  # what those rows have in place of a label
    has_totals: bool = False

    def notes(self, table: str) -> list[str]:
        """Sentences that count them and quote none, for a table that is called `table`."""
        notes = []
        if self.unlabelled == 1:
            notes.append(f"In {table}, 1 row has no label, and was left out.")
        elif self.unlabelled:
            notes.append(f"In {table}, {self.unlabelled:,} rows have no label, and were left out.")
        if self.has_totals:
            notes.append(f"In {table}, the last row holds totals, and was left out.")
        return notes


def record_rows(sheet: Sheet, options: TableOptions, schema: TableSchema) -> tuple[Sheet, LeftOut]:
    """The rows that are records, each with the number that it had, and what was left out."""
    column = label_column(sheet, options, schema)
    has_totals = _ends_in_totals(sheet, column, reads_one_text(options, schema))
    if has_totals:
        sheet = sheet.take(range(len(sheet) - 1))
    if column is None:
        return sheet, LeftOut(has_totals=has_totals)
    labels = written_labels(sheet, column)
    marks = missing_among(set(labels), options, schema)
    kept = [row for row, label in enumerate(labels) if label not in marks]
    if not kept:
        raise LeakgaugeError(
            f"{sheet.source} has no label in any row of the column {column!r}. Check --label."
        )
    left_out = LeftOut(len(labels) - len(kept), frozenset(marks), has_totals)
    if marks:
        sheet = sheet.take(kept)
    return sheet, left_out


def _ends_in_totals(sheet: Sheet, label: str | None, holds_texts: bool) -> bool:
    """Whether a spreadsheet's first column ends in a word for totals, which no other row has."""
    if sheet.separator is None or len(sheet) < 2 or not sheet.columns:
        return False
    name, cells = next(iter(sheet.columns.items()))
    if name == label:
        return False
    if holds_texts and name != sheet.find("id"):
        return False  # the word may be a text
    return plain(str(cells[-1])).removesuffix(":") in _TOTALS and cells[-1] not in cells[:-1]
