"""Projected gradient descent (Madry et al.) in an L∞ ball, from gradients."""

import math

import numpy as np
from pydantic import Field

from leakgauge.searches.base import Record, Search, Walk, clipped, distance
from leakgauge.searches.outcomes import MISCLASSIFIED, Ending, SearchOutcome


class PGD(Search):
    """Steps by α · sign(gradient), within ε of the record, until the label changes."""

    endpoint = "gradient"
    iterations: int = Field(default=50, ge=1, le=1_000_000)
    epsilon: float = Field(default=3 / 255, gt=0, le=1)
    alpha: float = Field(default=0.001, gt=0, le=1)
    random_start: bool = True

    def max_queries(self, dimensions: int) -> int:
        at_start = 2 if self.random_start else 1
        return at_start + self.iterations

    def walk(self, record: Record) -> Walk:
        origin = point = record.origin[None]
        low, high = clipped(origin - self.epsilon), clipped(origin + self.epsilon)
        seen = yield origin
        if seen.wrong[0]:
            return MISCLASSIFIED
        if self.random_start:
            offset = record.random.uniform(-self.epsilon, self.epsilon, origin.shape)
            point = clipped(origin + offset.astype(np.float32))
            seen = yield point
        steps = 0
        while not seen.wrong[0]:
            if steps == self.iterations:
                reach = self.epsilon * math.sqrt(origin.size)
                return SearchOutcome(steps + 1, Ending.CAPPED, reach, margin=seen.confidence[0])
            assert seen.gradient is not None
            point = np.minimum(np.maximum(point + self.alpha * np.sign(seen.gradient), low), high)
            seen = yield point
            steps += 1
        return SearchOutcome(steps, Ending.SUCCEEDED, distance(point, origin))
