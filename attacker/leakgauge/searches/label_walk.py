"""A straight walk towards one far point, from labels alone. After DHAttack (Li et al.)."""

import math
from collections.abc import Callable

import numpy as np
from pydantic import Field

from leakgauge.searches.base import Record, Search, Walk, distance, nowhere_to_go
from leakgauge.searches.outcomes import MISCLASSIFIED, Ending, SearchOutcome, SearchOutcomes
from leakgauge_models.common import Array
from leakgauge_models.data import Dataset

_VALUES_AT_ONCE = 2**20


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
        for count in range(1, self.iterations):
            if (yield (point := origin + count * step)).wrong[0]:
                return SearchOutcome(count, Ending.SUCCEEDED, distance(point, origin))
        return SearchOutcome(
            self.iterations + 1, Ending.CAPPED, distance(np.ones_like(origin), origin)
        )

    def offline(
        self, records: Dataset, rows: Array, is_right: Callable[[Array, Array], Array], batch: int
    ) -> SearchOutcomes:
        """The outcomes of `walk`, for a model whose queries are free, with all rows in step.

        Each call of `is_right(rows, inputs)` gets enough steps to fill `batch` rows.
        """
        outcomes, width = SearchOutcomes.blank(len(rows), 0), math.prod(records.x.shape[1:])
        size = max(1, _VALUES_AT_ONCE // width)
        for part in (slice(at, at + size) for at in range(0, len(rows), size)):
            spaces = records.spec.kind.search_spaces(records.inputs(rows[part]))
            if (stuck := ~spaces.free.any(axis=1)).any():
                raise nowhere_to_go(records.ids[rows[part]][stuck.argmax()])
            way, counts = 1 - spaces.origins, np.full(len(spaces.free), self.iterations)
            going, first = np.arange(len(way)), 0
            while len(going) and first < self.iterations:
                steps = np.arange(
                    first, min(first - min(batch, size) // -len(going), self.iterations)
                )
                each, shares = np.repeat(going, len(steps)), np.tile(steps, len(going))[:, None]
                offsets = way[each] * (shares / self.iterations).astype(np.float32)
                right = is_right(rows[part][each], spaces.to_inputs(offsets, each))
                wrong = ~right.reshape(len(going), -1)
                ended = wrong.any(axis=1)
                counts[going[ended]] = first + wrong[ended].argmax(axis=1)
                going, first = going[~ended], first + len(steps)
            outcomes.distances[part] = np.linalg.norm(way, axis=1) * counts / self.iterations
            outcomes.endings[part] = np.where(counts, Ending.SUCCEEDED, Ending.MISCLASSIFIED)
            counts[going], outcomes.endings[part][going] = self.iterations + 1, Ending.CAPPED
            outcomes.counts[part] = counts
        return outcomes
