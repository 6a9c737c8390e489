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
            point = origin + count * step
            if (yield point).wrong[0]:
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
        outcomes = SearchOutcomes.blank(len(rows), 0)
        size = max(1, _VALUES_AT_ONCE // math.prod(records.x.shape[1:]))
        for start in range(0, len(rows), size):
            part = slice(start, start + size)
            steps, lengths = self._steps_taken(records, rows[part], is_right, min(batch, size))
            capped = steps == self.iterations
            endings = np.where(steps == 0, Ending.MISCLASSIFIED, Ending.SUCCEEDED)
            outcomes.endings[part] = np.where(capped, Ending.CAPPED, endings)
            outcomes.counts[part] = np.where(capped, self.iterations + 1, steps)
            outcomes.distances[part] = lengths * steps / self.iterations
        return outcomes

    def _steps_taken(
        self, records: Dataset, rows: Array, is_right: Callable[[Array, Array], Array], batch: int
    ) -> tuple[Array, Array]:
        """The step at which each record's label changes, and its whole way's length. Both [rows].

        A label that never changes takes all `iterations` steps.
        """
        spaces = records.spec.kind.search_spaces(records.inputs(rows))
        stuck = ~spaces.free.any(axis=1)
        if stuck.any():
            raise nowhere_to_go(records.ids[rows][stuck.argmax()])
        ways = 1 - spaces.origins
        taken = np.full(len(rows), self.iterations)
        going = np.arange(len(rows))
        first = 0
        while len(going) and first < self.iterations:
            steps = np.arange(first, min(first + math.ceil(batch / len(going)), self.iterations))
            # One probe for each of these steps of each record that is still going.
            probed = np.repeat(going, len(steps))
            shares = np.tile(steps, len(going))[:, None] / self.iterations
            inputs = spaces.to_inputs(ways[probed] * shares.astype(np.float32), probed)
            wrong = ~is_right(rows[probed], inputs).reshape(len(going), len(steps))
            ended = wrong.any(axis=1)
            taken[going[ended]] = first + wrong[ended].argmax(axis=1)
            going = going[~ended]
            first += len(steps)
        return taken, np.linalg.norm(ways, axis=1)
