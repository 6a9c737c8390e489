"""A guarantee of differential privacy, as a training claims it."""

import math
from typing import Annotated, Any

from pydantic import Field

from leakgauge_models.common import Settings

USUAL_DELTA = 1e-5
USUAL_NORM = 1.0
Epsilon = Annotated[float, Field(gt=0, le=1000)]
Delta = Annotated[float, Field(ge=0, lt=1)]


class Privacy(Settings):
    """(ε, δ) for adding or removing one record."""

    epsilon: Epsilon
    delta: Delta = USUAL_DELTA
    max_grad_norm: float = Field(default=USUAL_NORM, gt=0)  # to which DP-SGD clips each gradient

    @classmethod
    def of(cls, epsilon: float | None, delta: float | None) -> "Privacy | None":
        """Reads --epsilon and --delta. None where neither was given."""
        if epsilon is None and delta is None:
            return None
        values = {"epsilon": epsilon, "delta": delta}
        return cls.checked({name: value for name, value in values.items() if value is not None})

    def __str__(self) -> str:
        return f"ε = {self.epsilon:g}, δ = {self.delta:g}"


def private_settings(epsilon: float, records: int = 5000) -> dict[str, Any]:
    """Returns usual settings for DP-SGD by plain SGD along a cosine: fifteen batches an epoch.

    They were tuned on the `mlp` at ε = 8, with 5,000 images. The rate falls as the noise grows.
    """
    rate = 4 * min(1, epsilon * records / (8 * 5000)) ** 0.8
    batch_size = min(4096, max(16, math.ceil(records / 15)))
    return {"epochs": 12, "batch_size": batch_size, "learning_rate": float(f"{rate:.2g}")}
