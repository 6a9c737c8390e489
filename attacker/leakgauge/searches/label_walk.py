"""A straight walk towards one far point, from labels alone. After DHAttack (Li et al.)."""

import numpy as np
from pydantic import Field

from leakgauge.searches.base import Record, Search, Walk, distance
from leakgauge.searches.outcomes import MISCLASSIFIED, Ending, Outcome


class LabelWalk(Search):
    """Steps towards the top corner of the search space, until the label changes.

    That corner is never queried: its label is the same for every record. So `iterations` steps cost
    at most as many queries, the record's own included.
    """

    endpoint = "label"
    iterations: int = Field(default=30, ge=1, le=100_000)

    def max_queries(self, dimensions: int) -> int:
        return self.iterations

    def walk(self, record: Record) -> Walk:
        origin = record.origin[None]
        if (yield origin).wrong[0]:
            return MISCLASSIFIED
        step = (1 - origin) / self.iterations
        for steps in range(1, self.iterations):
            point = origin + steps * step
            if (yield point).wrong[0]:
                return Outcome(steps, Ending.SUCCEEDED, distance(point, origin))
        return Outcome(self.iterations + 1, Ending.CAPPED, distance(np.ones_like(origin), origin))
