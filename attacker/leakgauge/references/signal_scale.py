"""A scale on which the signals of models of different kinds can be compared."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.tasks import Disclosure, Task

_TINY = 1e-3


@dataclass(frozen=True)
class SignalScale:
    """It is linear for a model's usual signals, and logarithmic for its extreme ones."""

    limit: float  # past which the model's replies tell no signals apart
    unit: float

    @classmethod
    def of(cls, signals: Array, task: Task, policy: Disclosure) -> Self:
        """Fits the scale to the model that others are to be compared with."""
        limit = task.signal_limit(signals, policy)
        sizes = np.abs(signals).clip(max=limit)
        # A model that fits its members exactly has a median residual near 0.
        unit = max(float(np.median(sizes)), float(sizes.mean()) / 2, _TINY) / 2
        return cls(min(limit, max(2 * float(sizes.max()), _TINY)), unit)

    def __call__(self, signals: Array) -> Array:
        return np.asarray(np.arcsinh(signals.clip(-self.limit, self.limit) / self.unit))
