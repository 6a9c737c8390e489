"""Divides the table of --data into members and non-members, by the column of --split."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from leakgauge.audits.read.persons import person_keys
from leakgauge_models.common import Array, LeakgaugeError, label_text, some_of
from leakgauge_models.data import TableOptions, TableSchema
from leakgauge_models.data.record_rows import record_rows
from leakgauge_models.data.sheets import Sheet
from leakgauge_models.data.splits import Split, usual_meaning
from leakgauge_models.data.tables import id_column, ids_in


@dataclass(frozen=True)
class Divided:
    """A table whose every row has been given a meaning."""

    sheet: Sheet
    split: Split
    table: TableOptions
    values: Array  # [rows]: each row's value in the split column
    meanings: Array  # [rows]: "" for a row that is no record and has no meaning, such as totals
    is_record: Array  # [rows]

    @classmethod
    def of(cls, sheet: Sheet, split: Split, table: TableOptions, schema: TableSchema) -> Self:
        """Refuses a record whose meaning is unclear, and a table with no training rows."""
        _require_no_other_use(sheet, split, table, schema)
        records, _ = record_rows(sheet, table, schema)
        split.require_clear(records)
        values = split.keys_in(sheet)
        meanings = {value: split.meaning_of(value) or "" for value in set(values)}
        divided = cls(
            sheet=sheet,
            split=split,
            table=table,
            values=np.array(values, object),
            meanings=np.array([meanings[value] for value in values]),
            is_record=np.isin(sheet.places, records.places),
        )
        divided._require_training_rows()
        return divided

    def training_rows(self) -> Sheet:
        return self._part(self.meanings == "train", "training rows")

    def sides(self) -> tuple[Sheet, Sheet | None]:
        """Gives the members and the non-members. With None for those, the recipe is audited."""
        self.split.require_stated_values(self.sheet)
        if not (self.meanings == "test").any():
            self._require_no_validation_rows()
            return self.training_rows(), None
        if not self._records_of("test").any():
            raise LeakgaugeError(
                f"In {self.sheet.source}, no test row has a label. An audit needs their labels."
            )
        is_unseen = (self.meanings == "test") & ~self._of_validated_persons()
        if not (is_unseen & self.is_record).any():
            raise LeakgaugeError(
                f"In {self.sheet.source}, every person with a test row also has a validation row, "
                "which tuning may have seen. Give test rows of other persons."
            )
        members, non_members = self.training_rows(), self._part(is_unseen, "test rows")
        ids = id_column(self.sheet, self.table)
        if self.table.id:
            self._require_distinct_ids(ids)
        elif ids and _counts_rows(members, ids) and _counts_rows(non_members, ids):
            # Tables that were joined have each kept their own row numbers, which are no ids.
            return members.without(ids), non_members.without(ids)
        return members, non_members

    @property
    def validation_rows_left_out(self) -> int:
        return int(self._records_of("validation").sum())

    @property
    def validation_rows_as_non_members(self) -> int:
        return self._called_validation("test")

    def notes(self) -> Iterator[str]:
        """Counts the rows that are on neither side, or not on their usual one. Quotes no value."""
        if count := self.validation_rows_left_out:
            yield (
                f"The audit left out {_rows(count, 'validation')}. Early stopping or tuning may "
                "have seen such rows, though training did not, so they are neither members nor "
                "non-members. If the final model was refitted on them, they are members whose "
                "risk was not measured."
            )
        if count := self._called_validation("train"):
            yield (
                f"The members include {_rows(count, 'validation')}, which the model is said to "
                "have been trained on."
            )
        if count := self.validation_rows_as_non_members:
            yield (
                f"The non-members include {_rows(count, 'validation')}, which the model is said "
                "never to have seen. If early stopping or tuning did use such rows, it fits them "
                "better than new records, and the audit understates its leakage."
            )
        if count := (self._records_of("test") & self._of_validated_persons()).sum():
            yield (
                f"The audit left out {_rows(count, 'test')} of persons who also have validation "
                "rows, since early stopping or tuning may have seen those persons."
            )
        if count := self._records_of("skip").sum():
            yield f"The audit left out {_rows(count)} that it was told to skip."
        if count := (self.meanings == "").sum():
            yield f"The audit left out {_rows(count)} with totals, or with no label and no split."
        if not (self.meanings == "test").any():
            yield "The table has no test rows, so the model's recipe was audited in its place."

    def _records_of(self, meaning: str) -> Array:
        return np.asarray(self.is_record & (self.meanings == meaning))

    def _values_of(self, rows: Array) -> list[str]:
        return list(dict.fromkeys(self.values[rows]))

    def _part(self, rows: Array, name: str) -> Sheet:
        """Gives some rows without the split column, which would tell a model who is a member."""
        part = self.sheet.take(np.flatnonzero(rows).tolist())
        return replace(part.without(self.split.column_in(self.sheet)), part=name)

    def _called_validation(self, meaning: str) -> int:
        """Counts the records that the table calls validation, and the user gave this meaning."""
        values = [value for value in self.split.stated if usual_meaning(value) == "validation"]
        return int((self._records_of(meaning) & np.isin(self.values, values)).sum())

    def _of_persons_in(self, meaning: str) -> Array:
        """Marks the rows of each person who has a record with this meaning."""
        if self.table.person is None:
            return np.zeros(len(self.sheet), bool)
        persons = person_keys(self.sheet, self.table.person)
        found = {persons[row] for row in np.flatnonzero(self._records_of(meaning))} - {None}
        return np.array([person in found for person in persons])

    def _of_validated_persons(self) -> Array:
        """Marks the rows of those whom only tuning has seen. A person in training is a member."""
        return np.asarray(self._of_persons_in("validation") & ~self._of_persons_in("train"))

    def _require_training_rows(self) -> None:
        if not self._records_of("train").any():
            values = some_of(self._values_of(self.is_record), 12)
            raise LeakgaugeError(
                f"{self.split.place_in(self.sheet)} marks no record as one that the model was "
                f"trained on. It has {values}. Say which were, with "
                f"{self.split.stating(['VALUE'], 'train')}."
            )

    def _require_no_validation_rows(self) -> None:
        """Without test rows, only the owner knows what her validation rows can stand for."""
        is_validation = self._records_of("validation")
        if not is_validation.any():
            return
        values, stating = self._values_of(is_validation), self.split.stating
        raise LeakgaugeError(
            f"{self.split.place_in(self.sheet)} marks {_rows(is_validation.sum(), 'validation')} "
            "and no test rows. Validation rows that early stopping or tuning has seen would hide "
            "leakage as non-members. Say what they are:\n"
            f"  {stating(values, 'test')} if they were only used to measure the finished model.\n"
            f"  {stating(values, 'skip')} if early stopping or tuning used them.\n"
            f"  {stating(values, 'train')} if the final model was refitted on them.\n"
            "The last two leave no non-members, so the model's recipe is audited in its place."
        )

    def _require_distinct_ids(self, column: str | None) -> None:
        """Refuses a record that is listed twice, as in both the validation and the test rows."""
        rows = np.flatnonzero(self.is_record & (self.meanings != "skip"))
        ids_in(self.sheet.take(rows.tolist()), column)


def require_unused(sheet: Sheet, split: Split, name: str | None, flag: str) -> None:
    """Refuses a flag that names the split column."""
    column = split.column_in(sheet)
    if name and sheet.find(name) == column:
        raise LeakgaugeError(f"--split and {flag} both name the column {column!r}. Change one.")


def _require_no_other_use(
    sheet: Sheet, split: Split, table: TableOptions, schema: TableSchema
) -> None:
    require_unused(sheet, split, table.label, "--label")
    require_unused(sheet, split, table.id, "--id")
    require_unused(sheet, split, table.input, "--input")
    require_unused(sheet, split, table.person, "--person")
    for name in table.text:
        require_unused(sheet, split, name, "--text")
    column = split.column_in(sheet)
    if column in map(sheet.find, schema.columns or ()):
        raise LeakgaugeError(
            f"The model takes the column {column!r} as an input, so that cannot be the column of "
            "--split: it would tell the model who is a member. Name another, or train without it."
        )


def _counts_rows(sheet: Sheet, column: str) -> bool:
    """Whether a column numbers the sheet's rows from 0."""
    return all(label_text(cell) == str(row) for row, cell in enumerate(sheet.columns[column]))


def _rows(count: int, kind: str = "") -> str:
    noun = "row" if count == 1 else "rows"
    return f"{count:,} {kind} {noun}" if kind else f"{count:,} {noun}"
