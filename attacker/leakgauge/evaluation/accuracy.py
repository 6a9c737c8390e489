"""Accuracy, balanced accuracy and R², with what each record adds to their sampling error.

Arguments are [records]. An error is 1 for a wrong class and 0 for the right one, or a regressor's
squared residual; or the mean of those over several models.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import beta, norm

from leakgauge.evaluation.intervals import TAIL, Measured
from leakgauge_models.common import Array

ACCURACY, BALANCED, R_SQUARED = "accuracy", "balanced accuracy", "R²"


@dataclass(frozen=True)
class Mean:
    """An estimate whose error is, to first order, a sum of independent parts."""

    value: float
    units: Array  # names of the persons or records
    parts: Array  # [units]
    is_share: bool = True

    @classmethod
    def of(cls, value: float, units: Array, parts: Array, is_share: bool = True) -> "Mean":
        """Adds up the parts of each unit's records."""
        names, place = np.unique(units, return_inverse=True)
        return cls(float(value), names, np.bincount(place, parts), is_share)

    def measured(self, tail: float = TAIL) -> Measured:
        """With a normal interval, or for a share Clopper-Pearson's at its effective sample size."""
        value, variance = self.value, float(self.parts @ self.parts)
        if not self.is_share:
            reach = norm.isf(tail) * variance**0.5
            return Measured(value=value, low=value - reach, high=value + reach)
        size = float(len(self.units))
        size = min(size, value * (1 - value) / variance) if variance > 1e-20 else size
        hits, misses = value * size, (1 - value) * size
        low = beta.ppf(tail, hits, misses + 1) if hits > 1e-9 else 0.0
        high = beta.isf(tail, hits + 1, misses) if misses > 1e-9 else 1.0
        return Measured(value=value, low=low, high=high)


def errors_of(outputs: Array, labels: Array, has_classes: bool) -> Array:
    """From outputs or replies [records, width]."""
    wrong = outputs.argmax(axis=1) != labels if has_classes else (outputs[:, 0] - labels) ** 2
    return np.asarray(wrong, float)


def accuracies(errors: Array, labels: Array, units: Array, has_classes: bool) -> dict[str, Mean]:
    """The measures that a task is held to, with its main one first."""
    if not has_classes:
        spreads = (labels - labels.mean()) ** 2
        left = errors.sum() / (total := spreads.sum() or len(labels))
        return {R_SQUARED: Mean.of(1 - left, units, (left * spreads - errors) / total, False)}
    _, place, counts = np.unique(labels, return_inverse=True, return_counts=True)
    missed = np.bincount(place, errors) / counts
    parts = (missed[place] - errors) / (counts[place] * len(counts))
    return {
        ACCURACY: _share_right(errors, units),
        BALANCED: Mean.of(1 - missed.mean(), units, parts),
    }


def by_class(errors: Array, labels: Array, units: Array, classes: Sequence[str]) -> dict[str, Mean]:
    """The share of each class's records that get their class."""
    rows = {classes[int(label)]: labels == label for label in np.unique(labels)}
    return {name: _share_right(errors[own], units[own]) for name, own in rows.items()}


def _share_right(errors: Array, units: Array) -> Mean:
    return Mean.of(1 - errors.mean(), units, (errors.mean() - errors) / len(errors))
