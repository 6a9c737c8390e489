"""Between a model's inputs and the unit cube in which searches move."""

from typing import TYPE_CHECKING

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.inputs import cells

if TYPE_CHECKING:
    from leakgauge_models.inputs.spec import ModelSpec


class UnitSpace:
    """The search space of inputs that are in the unit cube already, as pixels are."""

    def __init__(self, record: Array) -> None:
        self.grid = record.shape  # channels, height and width, for searches by frequency
        self.origin = record.reshape(-1)

    def to_unit(self, row: Array) -> Array:
        return row.reshape(-1)

    def to_inputs(self, points: Array) -> Array:
        return points

    def moving(self, gradients: Array) -> Array:
        return gradients


class RangeSpace(UnitSpace):
    """A search space of features scaled by their range. Text, gaps and constants never move."""

    def __init__(self, record: Array, spec: "ModelSpec") -> None:
        self._record, self._values = record.reshape(-1), _values(record)
        # A record outside the stated range stretches it, so that it is still its own origin.
        low, high = np.minimum(spec.low, self._values), np.maximum(spec.high, self._values)
        self._free = high > low
        self._low, self._high = low[self._free], high[self._free]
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
