"""What the new model lost of each measure of quality, against its limit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from leakgauge.comparisons.comparison import Comparison
from leakgauge.comparisons.figure_change import FigureChange
from leakgauge.evaluation.rounding import Rounding
from leakgauge.remedies.limits import is_past
from leakgauge_models.tasks.traits import LOWER_IS_BETTER


@dataclass(frozen=True)
class Cost:
    """One measure of both models, on the same non-members."""

    measure: str
    limit: float | None  # None for a measure that is only reported
    change: FigureChange | None  # None where it could not be measured in both

    @property
    def drop(self) -> float | None:
        """By how much it got worse. It is negative for a gain."""
        if self.change is None or self.change.change.value is None:
            return None
        return self._as_drop(self.change.change.value)

    @property
    def drop_range(self) -> tuple[float, float] | None:
        """The smallest and the largest drop that chance leaves possible."""
        if self.change is None:
            return None
        low, high = self.change.change.low, self.change.change.high
        if low is None or high is None:
            return None
        smallest, largest = sorted((self._as_drop(low), self._as_drop(high)))
        return smallest, largest

    @property
    def is_kept(self) -> bool | None:
        """Whether it is within its limit. It is None with no limit, or with no measurement."""
        if self.limit is None or self.drop is None:
            return None
        return not is_past(self.drop, self.limit)

    def document(self, rounding: Rounding) -> dict[str, Any]:
        measure, change = self.measure, self.change
        return {
            "before": rounding.of(measure, change.before.value) if change else None,
            "after": rounding.of(measure, change.after.value) if change else None,
            "drop": rounding.of(measure, self.drop),
            "limit": self.limit,
            "kept": self.is_kept,
        }

    def _as_drop(self, change: float) -> float:
        # Unlike -change, this gives no -0.0.
        return change if self.measure in LOWER_IS_BETTER else 0.0 - change


def costs_of(comparison: Comparison, limits: Mapping[str, float]) -> list[Cost]:
    """Gives each of the task's measures, with the main one first."""
    changes = {change.measure: change for change in comparison.accuracy if change.group is None}
    return [
        Cost(measure, limits.get(measure), changes.get(measure))
        for measure in comparison.before.task.measures
    ]
