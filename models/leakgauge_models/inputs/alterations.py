"""The ways in which a disguise that is aimed at the monitor can move a record of each kind.

Each takes inputs as they travel, and a share [rows] from 0 to 1 that says how far to move each.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.inputs.column_types import is_missing
from leakgauge_models.inputs.disguises import MAX_CODES, nearest_level
from leakgauge_models.inputs.embeddings import ImageEmbedding

# The steps that a share of 0 and of 1 stand for, in a column's deviations. The monitor takes the
# arcsinh of a number, so a value that is already far out needs a very long one.
_SHORTEST_STEP, _LONGEST_STEP = 0.1, 1000
_LEVELS_TRIED = 3
_MAX_COLUMNS_TRIED = 100


class Change(NamedTuple):
    """One way to alter records."""

    apply: Callable[[Array, Array], Array]  # to inputs, by shares
    is_gradual: bool = True  # whether the share makes a difference


class Alterations(ABC):
    """Alters records like those of one data set."""

    margin: float  # how many radii to go, since an attacker can only guess the monitor's

    @abstractmethod
    def blended(self, inputs: Array, others: Array, shares: Array) -> Array:
        """Moves each record a share of the way to another."""

    def blended_for_monitor(self, inputs: Array, others: Array, shares: Array) -> Array:
        """The same, but leaves alone what the monitor does not look at."""
        return self.blended(inputs, others, shares)

    def column_changes(self) -> list[Change]:
        """Changes to one value of a record, which may move it far for the monitor."""
        return []

    def stored(self, inputs: Array) -> Array:
        """Altered inputs as the data set holds them."""
        return inputs


class ImageAlterations(Alterations):
    """Alters images. Those of 8 bits stay so, as a client's files would."""

    margin = 1.2

    def __init__(self, embedding: ImageEmbedding, has_8_bits: bool) -> None:
        self._embedding = embedding
        self._has_8_bits = has_8_bits

    def blended(self, inputs: Array, others: Array, shares: Array) -> Array:
        return self._moved(inputs, others - inputs, shares)

    def blended_for_monitor(self, inputs: Array, others: Array, shares: Array) -> Array:
        return self._moved(inputs, self._embedding.seen_part(others - inputs), shares)

    def stored(self, inputs: Array) -> Array:
        return np.asarray(inputs * 255 + 0.5, np.uint8) if self._has_8_bits else inputs

    def _moved(self, images: Array, differences: Array, shares: Array) -> Array:
        moved: Array = images + shares.astype(np.float32)[:, None, None, None] * differences
        return moved.clip(0, 1, out=moved)


class RowAlterations(Alterations):
    """Alters rows of numbers and categories. Whole numbers stay whole, and missing cells stay."""

    # In few dimensions a radius is harder to guess, and more so if persons have several rows.
    margin = 2.2

    def __init__(self, x: Array, is_category: Array | None = None) -> None:
        """`is_category` [columns] marks the columns of text or of categories."""
        self._rows = _flat(x)
        self._is_category = np.zeros(self._rows.shape[1], bool)
        if is_category is not None:
            self._is_category = is_category
        self._varying: list[int] = []  # the columns of numbers that are not all the same
        self._whole: set[int] = set()
        self._codes: dict[int, Array] = {}  # the values, in order, of those that have few
        for column in np.flatnonzero(~self._is_category).tolist():
            values = self._rows[:, column].astype(np.float64)
            levels = np.unique(values[~np.isnan(values)])
            if len(levels) < 2:
                continue
            self._varying.append(column)
            if not (levels % 1).any():
                self._whole.add(column)
            if len(levels) <= MAX_CODES:
                self._codes[column] = levels

    def blended(self, inputs: Array, others: Array, shares: Array) -> Array:
        """Numbers go a share of the way, and that share of the differing categories is taken."""
        rows, others = _flat(inputs).copy(), _flat(others)
        own = rows[:, self._varying].astype(np.float64)
        other = others[:, self._varying].astype(np.float64)
        moved = own + shares[:, None] * np.nan_to_num(other - own)
        for place, column in enumerate(self._varying):
            values = moved[:, place]
            if column in self._codes:
                nearest = self._codes[column][nearest_level(self._codes[column], values)]
                moved[:, place] = np.where(np.isnan(values), values, nearest)
            elif column in self._whole:
                moved[:, place] = values.round()
        rows[:, self._varying] = moved

        own, other = rows[:, self._is_category], others[:, self._is_category]
        differs = (own != other) & _are_present(own) & _are_present(other)
        taken = np.floor(shares * differs.sum(axis=1) + 0.5)
        is_taken = differs & (differs.cumsum(axis=1) <= taken[:, None])
        rows[:, self._is_category] = np.where(is_taken, other, own)
        return rows.reshape(inputs.shape)

    def column_changes(self) -> list[Change]:
        """Raises or lowers a number, even past its range, or gives a category a common value.

        A tree ignores how far a number lies past its last split, and the monitor does not.
        """
        changes = []
        width = self._rows.shape[1]
        for column in range(0, width, math.ceil(width / _MAX_COLUMNS_TRIED)):
            values = self._rows[:, column]
            if column in self._varying:
                deviation = float(np.nanstd(values.astype(np.float64)))
                changes.append(Change(partial(self._shifted, column, deviation)))
                changes.append(Change(partial(self._shifted, column, -deviation)))
            if self._is_category[column] or column in self._codes:
                counts = Counter(value for value in values.tolist() if not is_missing(value))
                for level, _ in counts.most_common(_LEVELS_TRIED):
                    changes.append(Change(partial(_replaced, column, level), is_gradual=False))
        return changes

    def _shifted(self, column: int, deviation: float, inputs: Array, shares: Array) -> Array:
        rows = _flat(inputs).copy()
        steps = deviation * _SHORTEST_STEP * (_LONGEST_STEP / _SHORTEST_STEP) ** shares
        if column in self._whole:
            steps = steps.round()
        rows[:, column] = rows[:, column].astype(np.float64) + steps
        return rows.reshape(inputs.shape)


def _replaced(column: int, level: str | float, inputs: Array, shares: Array) -> Array:
    rows = _flat(inputs).copy()
    rows[_are_present(rows[:, column]), column] = level
    return rows.reshape(inputs.shape)


def _are_present(values: Array) -> Array:
    """A mask of the cells that are neither None nor NaN, which differs from itself."""
    return np.asarray((values == values) & (values != np.array(None)))


def _flat(inputs: Array) -> Array:
    return inputs.reshape(len(inputs), -1)
