"""How well a model predicts, with what each person or record adds to the sampling error.

Arguments are [records]. Errors are those of `Task.errors`, or their mean over several models.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.stats import beta, norm

from leakgauge.evaluation.intervals import TAIL, Measured
from leakgauge_models.common import Array
from leakgauge_models.tasks import Task
from leakgauge_models.tasks.traits import Quality


@dataclass(frozen=True)
class Mean:
    """An estimate whose error is, to first order, a sum of independent parts."""

    value: float
    units: Array  # names of the persons or records
    parts: Array  # [units]
    is_share: bool = True

    @classmethod
    def of(cls, value: float, units: Array, parts: Array, is_share: bool = True) -> Self:
        """Makes one from a part for each record, by adding up those of each unit's records."""
        names, unit_of_record = np.unique(units, return_inverse=True)
        return cls(float(value), names, np.bincount(unit_of_record, parts), is_share)

    def measured(self, tail: float = TAIL) -> Measured:
        """Adds an interval: Clopper and Pearson's for a share, and otherwise a normal one."""
        value = self.value
        variance = float(self.parts @ self.parts)
        if not self.is_share:
            margin = norm.isf(tail) * variance**0.5
            return Measured(value=value, low=value - margin, high=value + margin)
        # A person's records are alike, so they count for fewer independent ones.
        effective_size = float(len(self.units))
        if variance > 1e-20:
            effective_size = min(effective_size, value * (1 - value) / variance)
        hits = value * effective_size
        misses = (1 - value) * effective_size
        low = beta.ppf(tail, hits, misses + 1) if hits > 1e-9 else 0.0
        high = beta.isf(tail, hits + 1, misses) if misses > 1e-9 else 1.0
        return Measured(value=value, low=low, high=high)


def accuracies(
    errors: Array, labels: Array, units: Array, task: Task | type[Task]
) -> dict[str, Mean]:
    """Gives the measures that the task holds a model to, with its main one first."""
    return _by_unit(task.qualities(errors, labels), units)


def of_scores(
    outputs: Array, labels: Array, units: Array, task: Task | type[Task]
) -> dict[str, Mean]:
    """Gives the task's measures of the outputs [records, width] themselves, such as ROC AUC."""
    return _by_unit(task.score_qualities(outputs, labels), units)


def _by_unit(qualities: Mapping[str, Quality], units: Array) -> dict[str, Mean]:
    return {
        name: Mean.of(quality.value, units, quality.parts, quality.is_share)
        for name, quality in qualities.items()
    }


def by_class(errors: Array, labels: Array, units: Array, classes: Sequence[str]) -> dict[str, Mean]:
    """Gives the share of each class's records that the model puts in their class."""
    shares = {}
    for label in np.unique(labels):
        rows = labels == label
        wrong = errors[rows]
        parts = (wrong.mean() - wrong) / len(wrong)
        shares[classes[int(label)]] = Mean.of(1 - wrong.mean(), units[rows], parts)
    return shares
