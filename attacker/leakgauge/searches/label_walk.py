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

    def in_few_calls(self) -> Search:
        return _InBlocks(iterations=self.iterations)

    def walk(self, record: Record) -> Walk:
        origin = record.origin[None]
        if (yield origin).wrong[0]:
            return MISCLASSIFIED
        step = (1 - origin) / self.iterations
        for first in range(1, self.iterations, self.widest_block):
            steps = np.arange(first, min(first + self.widest_block, self.iterations), dtype="f4")
            points = origin + steps[:, None] * step
            if (wrong := (yield points).wrong).any():
                at = int(wrong.argmax())
                return Outcome(first + at, Ending.SUCCEEDED, distance(points[at], origin[0]))
        return Outcome(self.iterations + 1, Ending.CAPPED, distance(np.ones_like(origin), origin))


class _InBlocks(LabelWalk):
    @property
    def widest_block(self) -> int:
        return 10
