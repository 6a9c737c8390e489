"""Converts between a model's inputs and the unit cube in which searches move."""

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.inputs import cells
from leakgauge_models.inputs.protocols import InputSpec


class UnitSpace:
    """The search space of inputs that are in the unit cube already, as pixels are."""

    def __init__(self, record: Array) -> None:
        self.grid = record.shape  # channels, height and width, for searches by frequency
        self.origin = record.reshape(-1)

    def to_unit(self, row: Array) -> Array:
        """One input as a point of the cube."""
        return row.reshape(-1)

    def to_inputs(self, points: Array) -> Array:
        """Points [rows, dimensions] as flat inputs."""
        return points

    def moving(self, gradients: Array) -> Array:
        """Gradients by flat inputs, as gradients by the cube's dimensions."""
        return gradients


class RangeSpace(UnitSpace):
    """A search space of features scaled by their range. Text, gaps and constants never move."""

    def __init__(self, record: Array, spec: InputSpec) -> None:
        self._record = record.reshape(-1)
        self._values = _values(record)
        # A record outside the stated range stretches it, so that it is still its own origin.
        low = np.minimum(spec.low, self._values)
        high = np.maximum(spec.high, self._values)
        self._free = high > low
        self._low = low[self._free]
        self._high = high[self._free]
        self._span = self._high - self._low
        self.origin = self.to_unit(record)
        self.grid = len(self.origin), 1, 1

    def to_unit(self, row: Array) -> Array:
        unit = (_values(row)[self._free] - self._low) / self._span
        return np.asarray(np.nan_to_num(unit, nan=0.5).clip(0, 1), np.float32)

    def to_inputs(self, points: Array) -> Array:
        # As an offset from the record, so that the origin maps back to it exactly.
        moved = self._values[self._free] + (points - self.origin) * self._span
        inputs = np.tile(self._record, (len(points), 1))
        inputs[:, self._free] = moved.clip(self._low, self._high)
        return inputs

    def moving(self, gradients: Array) -> Array:
        return np.asarray(gradients[:, self._free] * self._span)


def _values(row: Array) -> Array:
    return cells.numbers(row[None])[0] if cells.are_cells(row) else row.reshape(-1)


class UnitSpaces:
    """The search spaces of many records at once. Points are offsets [records, features].

    Every feature has a column, and one that cannot move ignores its offset.
    """

    def __init__(self, records: Array) -> None:
        self._shape = records.shape
        self.origins = records.reshape(len(records), -1)
        self.free = np.ones(self.origins.shape, bool)

    def clipped(self, offsets: Array) -> Array:
        """The offsets, shortened so that every point stays in the cube."""
        return np.asarray(offsets.clip(-self.origins, 1 - self.origins))

    def to_inputs(self, offsets: Array, rows: Array | slice = slice(None)) -> Array:
        points: Array = self.origins[rows] + offsets
        return points.clip(0, 1, out=points).reshape(-1, *self._shape[1:])

    def moving(self, gradients: Array) -> Array:
        return gradients.reshape(self.origins.shape)


class RangeSpaces(UnitSpaces):
    """The spaces of many records, each scaled by range as a `RangeSpace` is."""

    def __init__(self, records: Array, spec: InputSpec) -> None:
        self._shape = records.shape
        self._records = records.reshape(len(records), -1)
        self._values = cells.numbers(records) if cells.are_cells(records) else self._records
        self._low = np.minimum(spec.low, self._values)
        self._high = np.maximum(spec.high, self._values)
        self.free = self._high > self._low
        self._span = np.where(self.free, self._high - self._low, 0)
        unit = (self._values - self._low) / np.where(self.free, self._span, 1)
        self.origins = np.where(self.free, unit, 1).astype(np.float32)

    def to_inputs(self, offsets: Array, rows: Array | slice = slice(None)) -> Array:
        moved = self._values[rows] + offsets * self._span[rows]
        inputs = self._records[rows].copy()
        free = self.free[rows]
        inputs[free] = moved.clip(self._low[rows], self._high[rows])[free]
        return inputs.reshape(-1, *self._shape[1:])

    def moving(self, gradients: Array) -> Array:
        return np.asarray(gradients.reshape(self.origins.shape) * self._span, np.float32)
