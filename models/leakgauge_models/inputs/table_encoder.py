"""Turns a table's cells into plain numbers, for a built-in network."""

from collections import Counter

import numpy as np

from leakgauge_models.common import Array, Settings
from leakgauge_models.inputs import cells
from leakgauge_models.inputs.column_types import is_missing

_MAX_LEVELS = 64


def coarse_step(deviation: float) -> float:
    """A power of two near a quarter of the deviation. Rounding to it costs a network little."""
    return float(2.0 ** round(np.log2(deviation / 4))) if deviation > 0 else 1.0


class _Column(Settings):
    levels: tuple[str, ...] | None = None  # the commonest texts; None for numbers
    # Large values, such as timestamps, would lose their differences in float32 if not centred.
    median: float = 0.0


class TableEncoder(Settings):
    """Encodes text as one-hot marks, and fills and marks each missing number."""

    columns: tuple[_Column, ...]

    @classmethod
    def fitted(cls, rows: Array) -> "TableEncoder":
        """Learns each column's commonest texts, or its median, from these rows."""

        def column(values: Array, is_text: bool) -> _Column:
            if is_text:
                common = Counter(text or "" for text in values).most_common(_MAX_LEVELS)
                return _Column(levels=tuple(text for text, _ in common))
            present = [value for value in values if not is_missing(value)]
            return _Column(median=np.median(present) if present else 0.0)

        return cls(columns=tuple(map(column, rows.T, cells.text_columns(rows))))

    def coarsened(self, rows: Array, min_count: int) -> "TableEncoder":
        """The encoder with less of the `rows` that it was fitted on.

        It keeps only texts that `min_count` rows have, in alphabetical order, and rounds medians.
        """
        columns = []
        for column, values in zip(self.columns, rows.T, strict=True):
            if column.levels is None:
                present = [value for value in values if not is_missing(value)]
                step = coarse_step(float(np.std(present)) if present else 0.0)
                columns.append(_Column(median=step * round(column.median / step)))
            else:
                counts = Counter(text or "" for text in values)
                common = sorted(text for text in column.levels if counts[text] >= min_count)
                # A column with no such text still needs one mark, which is that for a missing cell.
                columns.append(_Column(levels=tuple(common or [""])))
        return TableEncoder(columns=tuple(columns))

    @property
    def dtypes(self) -> tuple[str, ...]:
        return tuple("float64" if column.levels is None else "str" for column in self.columns)

    @property
    def width(self) -> int:
        """Each column has a value, and a mark for each of its texts or else one for a gap."""
        marks = sum(len(column.levels) if column.levels else 1 for column in self.columns)
        return len(self.columns) + marks

    def __call__(self, rows: Array) -> Array:
        """Encodes rows as float32 [rows, width]. Feature j is column j's number, or 0 for text."""
        values = cells.numbers(rows) - [column.median for column in self.columns]
        values[:, [column.levels is not None for column in self.columns]] = np.nan
        marks = []
        for number, column in enumerate(self.columns):
            if column.levels is None:
                marks.append(np.isnan(values[:, number, None]))
            else:
                place = {text: index for index, text in enumerate(column.levels)}
                found = np.array([place.get(text or "", -1) for text in rows[:, number]], int)
                marks.append(found[:, None] == np.arange(len(place)))
        return np.concatenate([np.nan_to_num(values), *marks], axis=1, dtype=np.float32)
