"""How a model's measures of quality are rounded before they are shared."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from leakgauge.evaluation.intervals import Measured
from leakgauge_models.tasks.traits import BALANCED


@dataclass(frozen=True)
class Rounding:
    """Keeps the figures exact, unless they would show the size of a pooled class.

    Balanced accuracy is a mean of fractions whose denominators are the classes' sizes, and so is
    ROC AUC. Even at three decimals, balanced accuracy less the named classes' accuracy shows how
    much of a pool its largest class is. So it gets only two.
    """

    has_pooled_class: bool = False

    def is_coarse(self, measure: str) -> bool:
        """Whether the measure is given only in whole percentage points."""
        return self.has_pooled_class and measure == BALANCED

    def of(self, measure: str, value: float | None) -> float | None:
        if value is None or not self.has_pooled_class:
            return value
        return round(value, self._decimals(measure)) + 0.0  # the sum turns -0.0 into 0.0

    def of_each(self, values: Mapping[str, float]) -> dict[str, float | None]:
        """Rounds values that are given by their measures' names."""
        return {measure: self.of(measure, value) for measure, value in values.items()}

    def with_range(self, measure: str, measured: Measured) -> Measured:
        """Rounds a value, and its range outwards."""
        if not self.has_pooled_class:
            return measured
        scale, low, high = 10 ** self._decimals(measure), measured.low, measured.high
        return measured.changed(
            value=self.of(measure, measured.value),
            low=None if low is None else math.floor(low * scale) / scale,
            high=None if high is None else math.ceil(high * scale) / scale,
        )

    def _decimals(self, measure: str) -> int:
        return 2 if self.is_coarse(measure) else 3


EXACT = Rounding()
