"""Records in the form that an owner's code has them, as `x` and `y`, and the way back."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from leakgauge.audits.read.loading import load_members
from leakgauge.audits.read.records import content_hashes
from leakgauge_models.common import Array, LeakgaugeError, as_values, label_text, say
from leakgauge_models.common.spelling import all_whole, in_order
from leakgauge_models.data import Dataset, TableOptions, TableSchema
from leakgauge_models.data.arrays import from_arrays
from leakgauge_models.data.image_folders import Crop
from leakgauge_models.data.tables import table_of
from leakgauge_models.data.typed_tables import read_frame
from leakgauge_models.inputs import TEXT_INPUT, cells
from leakgauge_models.inputs.layout import Layout, wire_shape
from leakgauge_models.runtimes import ModelOptions

# Columns that make a whole table of `x`.
_LABEL = "(label)"
_ROW = "(row)"
_ROUNDING = 1e-5  # of a pixel that was scaled for the model, and back


@dataclass(frozen=True)
class Members:
    """Records to train on.

    Attributes:
        x: The inputs: a DataFrame, a list of texts, or an array.
        y: Each record's label.
        persons: A number for each record's person, or None if no column names them.
    """

    x: Any
    y: Array
    persons: Array | None
    _records: Dataset = field(repr=False)  # with their ids


@dataclass(frozen=True)
class Reader:
    """Reads records for one model."""

    table: TableOptions
    schema: TableSchema
    options: ModelOptions
    classes: tuple[str, ...]  # in harden's order, where they were not simply sorted
    crop: Crop | None

    def read(self, source: Any, drop_repeats: bool, split: str | None) -> Members:
        """Reads a file, a folder or a DataFrame. With `split`, only its training rows."""
        records = load_members(source, self.table, self.schema, self.crop, split)
        if drop_repeats:
            _, first_rows = np.unique(content_hashes(records), return_index=True)
            if repeats := len(records) - len(first_rows):
                say(f"{repeats:,} rows repeat another, and were left out.")
            records = records.take(np.sort(first_rows))
        native = Layout.between(records.x.shape[1:], None, self.options).to_native(records.inputs())
        x = cells.as_argument(native, records.column_types)
        return Members(x, _label_values(records), records.persons, records)

    def records(self, x: Any, y: Any, persons: Any) -> Dataset:
        """Makes records of the arguments of `train`."""
        _require_one_each(y, "y", len(x))
        labels = [label_text(label) for label in np.ravel(y)]
        is_numbers = not isinstance(x, pd.DataFrame) and np.asarray(x[:1]).dtype.kind in "buif"
        if is_numbers and not self.schema.columns:
            records = self._of_array(np.asarray(x), labels)
        else:
            records = self._of_table(self._as_frame(x), labels)
        if set(records.classes) <= set(self.classes):
            records = records.labelled_as(self.classes, "the model's")
        if persons is None:
            return records
        _require_one_each(persons, "persons", len(x))
        return replace(records, persons=pd.factorize(np.ravel(persons))[0])

    def _as_frame(self, x: Any) -> pd.DataFrame:
        if isinstance(x, pd.DataFrame):
            return x.reset_index(drop=True)
        if self.schema.kind.is_one_value:
            return pd.DataFrame({TEXT_INPUT[0]: list(x)})
        rows, columns = np.asarray(x), self.schema.columns
        if rows.ndim != 2 or (columns and rows.shape[1] != len(columns)):
            raise LeakgaugeError(f"x has shape {rows.shape}. Give a DataFrame of the inputs.")
        return pd.DataFrame(rows, columns=columns and list(columns)).infer_objects()

    def _of_table(self, inputs: pd.DataFrame, labels: list[str]) -> Dataset:
        frame = inputs.copy()
        frame[_LABEL] = labels
        frame[_ROW] = np.arange(len(labels))
        table = TableOptions(label=_LABEL, id=_ROW, text=self.table.text)
        return table_of(read_frame(frame, "x"), table, self.schema)

    def _of_array(self, x: Array, labels: list[str]) -> Dataset:
        # As a trainer's are, floats have been scaled and ordered for the model.
        are_prepared = x.dtype.kind == "f" and not self.options.array
        if are_prepared:
            shape = wire_shape(x.shape[1:], bool(self.options.channels_last))
            if shape is None:
                raise LeakgaugeError(f"x has shape {x.shape}. Give N×features or more axes.")
            x = Layout.between(shape, None, self.options).from_native(x)
        records = from_arrays(
            x, np.array(labels), channels_first=are_prepared or None, array=self.options.array
        )
        return in_8_bits(records.labelled_as(in_order(labels), "y's"))


def in_8_bits(records: Dataset) -> Dataset:
    """Stores pixels in 8 bits if that loses nothing. `train` gets floats however they were stored.

    New images are rounded as their sources are stored, so `harden` and the script must agree.
    """
    coarse = records.kind.coarsened(records.kind.fingerprints(records.inputs(slice(1))))
    if coarse.dtype != np.uint8 or records.x.dtype == np.uint8:
        return records
    rounded = replace(records, x=records.kind.coarsened(records.x))
    batches = zip(rounded.batches(), records.batches(), strict=True)
    return rounded if all(np.allclose(*pair, atol=_ROUNDING) for pair in batches) else records


def _label_values(records: Dataset) -> Array:
    if records.has_measured_labels and not all_whole(records.classes):
        return records.label_numbers
    return np.asarray(as_values(records.classes)[records.y])


def _require_one_each(values: Any, name: str, count: int) -> None:
    if np.size(values) != count:
        raise LeakgaugeError(f"x has {count:,} records, and {name} has {np.size(values):,} values.")
    if missing := int(pd.isna(np.ravel(values)).sum()):
        raise LeakgaugeError(f"{name} is missing for {missing:,} records. Leave those out.")
